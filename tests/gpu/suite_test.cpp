// Follows the GPU suite's logic against the stand-in for the driver. Nothing here runs on a GPU.
#include <fmt/format.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/JSON.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <map>

#include "common/environment.h"

namespace ptxng::test {
namespace {

namespace json = llvm::json;
using Catch::Matchers::Contains;
using Catch::Matchers::EndsWith;

/// With one thread, the stand-in adds 1 to the first word, whatever the code.
constexpr std::string_view kAddOne = "ld.global.u32 t, [p]; add.u32 t, t, 1; st.global.u32 [p], t;";
constexpr std::string_view kAddTwo = "ld.global.u32 t, [p]; add.u32 t, t, 2; st.global.u32 [p], t;";
constexpr std::string_view kUnwritten = ".shared .u32 word; ld.volatile.shared.u32 t, [word]; st.global.u32 [p], t;";

struct Trial {
  std::string kernel;
  std::string ourMishap;
  std::string theirMishap;
  std::string_view ourCode = kAddOne;
  std::string_view theirCode = kAddOne;
};

/// Both cubins of a trial are from our compiler: they differ only in what they ask of the stand-in.
class TrialPack {
 public:
  explicit TrialPack(const std::vector<Trial>& trials) : folder_(scratchPath("pack")) {
    std::filesystem::remove_all(folder_);
    std::filesystem::create_directories(folder_);
    compile("ours", trials, &Trial::ourMishap, &Trial::ourCode);
    compile("theirs", trials, &Trial::theirMishap, &Trial::theirCode);
    json::Array launches;
    for (const Trial& trial : trials)
      launches.push_back(trial.kernel + " grid=(1,1,1) block=(1,1,1) smem=0 args: u32[2]=10 u32:1");
    const json::Value module = json::Object{{"group", "trials"},
                                            {"name", "module"},
                                            {"reference", "theirs"},
                                            {"ours", json::Array{json::Object{{"setting", "O3"}, {"path", "ours"}}}},
                                            {"launches", std::move(launches)}};
    const json::Value manifest = json::Object{
        {"version", 1}, {"origin", "a test"}, {"checks", json::Array{module}}, {"timings", json::Array{module}}};
    writeFile(folder_ + "/manifest.json", llvm::formatv("{0}", manifest).str());
  }

  const std::string& folder() const { return folder_; }

 private:
  void compile(const std::string& name, const std::vector<Trial>& trials, std::string Trial::* mishap,
               std::string_view Trial::* code) const {
    std::string ptx = ".version 8.8\n.target sm_90\n.address_size 64\n";
    for (const Trial& trial : trials) {
      if (!(trial.*mishap).empty())
        ptx += fmt::format(".visible .global .u32 standIn_{}_{};\n", trial.kernel, trial.*mishap);
      ptx += fmt::format(
          ".entry {}(.param .u64 a, .param .u32 n) {{ .reg .b64 p; .reg .b32 t; ld.param.u64 p, [a]; {} }}\n",
          trial.kernel, trial.*code);
    }
    writeFile(scratchPath("trials.ptx"), ptx);
    REQUIRE(runProgram({programPath("ptxas-ng"), "-arch=sm_90", scratchPath("trials.ptx"), "-o", folder_ + "/" + name})
                .err.empty());
  }

  std::string folder_;
};

struct SuiteRun {
  ProgramResult result;
  json::Object report;

  std::map<std::string, std::string> verdicts(llvm::StringRef list) const {
    std::map<std::string, std::string> found;
    for (const json::Value& entry : *report.getArray(list))
      found[entry.getAsObject()->getString("kernel").value_or("").str()] =
          entry.getAsObject()->getString("verdict").value_or("");
    return found;
  }
};

SuiteRun runSuite(const std::vector<std::string>& words,
                  const std::string& variable = "UNUSED=", const std::string& program = programPath("gpu-suite")) {
  const std::string output = scratchPath("report.json");
  std::vector<std::string> command = {"env", "LD_LIBRARY_PATH=" + programPath("stand-in"), variable, program, "--json",
                                      output};
  command.insert(command.end(), words.begin(), words.end());
  SuiteRun run = {runProgram(command)};
  if (std::filesystem::exists(output)) run.report = *llvm::cantFail(json::parse(readFile(output))).getAsObject();
  return run;
}

TEST_CASE("each way to go wrong gets its verdict, and stops no other launch") {
  const TrialPack pack({{"a"},
                        {"b", "fault"},
                        {"c"},
                        {"d", "hang"},
                        {"e", "crash"},
                        {"f", "wrong"},
                        {"g", "wrong", "wrong"},
                        {"h", "fault", "fault"},
                        {"i", "", "fault"},
                        {"j", "wrong", "fault"},
                        {"k", "", "", kUnwritten, kUnwritten},
                        {"l", "", "", kUnwritten},
                        {"m", "", "wrong", kAddOne, kAddTwo},
                        {"n", "slow"}});
  const SuiteRun run = runSuite({pack.folder(), "--patience=1", "--jobs=2"});
  CHECK(run.verdicts("checks") == std::map<std::string, std::string>{{"a", "same"},
                                                                     {"b", "fault"},
                                                                     {"c", "same"},
                                                                     {"d", "hang"},
                                                                     {"e", "fault"},
                                                                     {"f", "differs from ptxas"},
                                                                     {"g", "differs from emulator"},
                                                                     {"h", "both fail"},
                                                                     {"i", "same"},
                                                                     {"j", "differs from emulator"},
                                                                     {"k", "inconclusive"},
                                                                     {"l", "differs from emulator"},
                                                                     {"m", "same"},
                                                                     {"n", "same"}});
  CHECK_THAT(run.result.out,
             Contains("f at O3: differs from ptxas: argument 0, element 0: 12 (0x0000000c) against 11"));
  CHECK_THAT(run.result.out, Contains("CUDA_ERROR_ILLEGAL_ADDRESS"));
  std::map<std::string, std::string> timings = run.verdicts("timings");
  CHECK(timings["d"] == "hang");
  CHECK(timings["i"] == "inconclusive");
  CHECK(timings["n"] == "timed");
  CHECK_THAT(run.result.out, Contains("2000.0 us, ptxas     1000.0 us,  2.00  trials n\n"));
}

TEST_CASE("a stand-in never passes for hardware, whatever it calls itself") {
  const TrialPack pack(std::vector<Trial>{{"a"}});
  for (const char* flag : {"--jobs=1", "--rehearse"}) {
    const SuiteRun run = runSuite({pack.folder(), flag}, "STAND_IN_NAME=NVIDIA H100 80GB HBM3");
    CHECK(run.verdicts("checks")["a"] == "same");
    CHECK(run.result.status == 2);
    CHECK(run.report.getBoolean("hardware") == false);
    CHECK_THAT(run.report.getString("device").value_or("").str(), Contains("NOT HARDWARE"));
    CHECK_THAT(run.result.out, EndsWith("NOT A HARDWARE RUN: this says nothing about a GPU\n") && !Contains("PASSED"));
  }
}

TEST_CASE("without a fitting GPU the suite says so, fails and leaves no report") {
  const TrialPack pack(std::vector<Trial>{{"a"}});
  for (const char* variable : {"STAND_IN_NO_DEVICE=1", "STAND_IN_AMPERE=1"}) {
    writeFile(scratchPath("report.json"), R"({"hardware": true})");
    const SuiteRun run = runSuite({pack.folder()}, variable);
    CHECK(run.result.status == 2);
    CHECK_THAT(run.result.err, Contains("no GPU") && Contains("nothing was run"));
    CHECK(run.result.out.empty());
    CHECK(run.report.empty());
  }
}

TEST_CASE("the suite ends on time, and counts what it did not reach") {
  const TrialPack pack({{"a"}, {"b", "hang"}, {"c"}});
  const SuiteRun run = runSuite({pack.folder(), "--seconds=2", "--patience=600"});
  CHECK(run.verdicts("checks") ==
        std::map<std::string, std::string>{{"a", "same"}, {"b", "not run"}, {"c", "not run"}});
  CHECK_THAT(run.result.out, Contains("the time ran out"));
}

TEST_CASE("a damaged pack or a bad option is trouble") {
  const TrialPack pack(std::vector<Trial>{{"a"}});
  CHECK_THAT(runSuite({pack.folder(), "--filter=("}).result.err, Contains("--filter"));
  CHECK_THAT(runSuite({pack.folder(), "--filter=nothing"}).result.err, Contains("no launch matches"));
  std::filesystem::remove(pack.folder() + "/theirs");
  CHECK_THAT(runSuite({pack.folder()}).result.err, Contains("a file is missing"));
  writeFile(pack.folder() + "/manifest.json", R"({"version": 2})");
  CHECK_THAT(runSuite({pack.folder()}).result.err, Contains("an unknown version"));
}

TEST_CASE("a pack unpacks anywhere, and its launches agree in a rehearsal") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string archive = scratchPath("pack.tar.gz");
  const ProgramResult packed = runProgram(
      {"python3", "-B", sourcePath("tools/scripts/gpu_pack.py"), sourcePath("examples"), "--bin", programPath(""),
       "--cache", scratchPath("cache"), "--random=5", "--operations=carry chains", "-o", archive});
  INFO(packed.err);
  REQUIRE(packed.status == 0);
  REQUIRE(runProgram({"tar", "xf", archive, "-C", scratchPath("")}).status == 0);
  const SuiteRun run = runSuite({"--rehearse"}, "UNUSED=", scratchPath("gpu-pack/gpu-suite"));
  CHECK_THAT(run.result.out, Contains("launch lines: 3 same\n") && Contains("random programs: 15 same\n") &&
                                 Catch::Matchers::Matches(R"([^]*\noperations: \d+ same\n[^]*)") &&
                                 Contains("0 findings, 0 not run"));
}

}  // namespace
}  // namespace ptxng::test
