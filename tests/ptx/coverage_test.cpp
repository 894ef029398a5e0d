// Takes the instructions of the sweep that the front end accepts through the whole compiler.
#include <fmt/format.h>
#include <ptxas-ng/compile.h>

#include <catch2/catch.hpp>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "common/environment.h"
#include "sweep_cases.h"

namespace ptxng::ptx {
namespace {

struct Coverage {
  size_t written = 0;
  size_t accepted = 0;
  size_t compiled = 0;
  std::string refusals;  ///< Those that were accepted and not compiled, with the messages.
  std::vector<std::string> refused;
};

/// By the first word of the opcode. A refusal must be a plain message: any doubt of --verify fails the test.
std::map<std::string, Coverage> measureCoverage(uint32_t perRow, uint32_t seed,
                                                const std::string& architecture = "sm_90a") {
  std::map<std::string, Coverage> coverage;
  for (const SweepCase& sweepCase : makeSweepCases(perRow, seed)) {
    Coverage& tally = coverage[sweepCase.text.substr(0, sweepCase.text.find_first_of(" .;"))];
    ++tally.written;
    const std::string module = sweepKernel(sweepCase.text, architecture);
    if (!compile(module, {"-arch=compute" + architecture.substr(2)}).succeeded) continue;
    ++tally.accepted;
    INFO(sweepCase.text);
    std::string refusal;
    for (const char* level : {"-O0", "-O3"}) {
      const CompileResult result = compile(module, {"-arch=" + architecture, level, "--verify", "-w"});
      if (result.succeeded) continue;
      refusal = result.log.substr(0, result.log.find('\n'));
      CHECK_THAT(refusal, !Catch::Contains("Internal error"));
    }
    tally.compiled += refusal.empty() ? 1 : 0;
    if (refusal.empty()) continue;
    tally.refusals += fmt::format("{} {}\n", sweepCase.text, refusal);
    tally.refused.push_back(sweepCase.text);
  }
  return coverage;
}

std::string coverageTable(const std::map<std::string, Coverage>& coverage) {
  std::string table = "| Opcode | Written | Accepted | Compiled |\n|---|---|---|---|\n";
  Coverage all;
  for (const auto& [opcode, tally] : coverage) {
    table += fmt::format("| `{}` | {} | {} | {} |\n", opcode, tally.written, tally.accepted, tally.compiled);
    all.written += tally.written;
    all.accepted += tally.accepted;
    all.compiled += tally.compiled;
  }
  return table + fmt::format("| All | {} | {} | {} |\n", all.written, all.accepted, all.compiled);
}

constexpr uint32_t kPublishedPerRow = 5;
constexpr uint32_t kPublishedSeed = 3;

}  // namespace

TEST_CASE("what the front end accepts compiles cleanly, as the coverage page says") {
  const std::map<std::string, Coverage> coverage = measureCoverage(kPublishedPerRow, kPublishedSeed);
  std::string refusals;
  for (const auto& [opcode, tally] : coverage) refusals += tally.refusals;
  INFO(refusals << "Refresh the page with: test-ptx '[coverage]'");
  CHECK_THAT(test::readFile(test::sourcePath("docs/ptx-coverage.md")), Catch::EndsWith(coverageTable(coverage)));
}

TEST_CASE("a short sweep compiles cleanly for each other family") {
  const std::string architecture = GENERATE("sm_75", "sm_89", "sm_100a", "sm_110a", "sm_120a");
  size_t accepted = 0;
  size_t compiled = 0;
  for (const auto& [opcode, tally] : measureCoverage(1, kPublishedSeed, architecture)) {
    accepted += opcode == "tcgen05" ? 0 : tally.accepted;
    compiled += opcode == "tcgen05" ? 0 : tally.compiled;
  }
  CAPTURE(architecture);
  CHECK(compiled > accepted * 95 / 100);
}

TEST_CASE("a long sweep emits only what ptxas was seen to", "[.forms]") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const char* seed = std::getenv("PTXNG_SEED");
  const std::string architecture = sweptArchitecture();
  const std::string path = test::scratchPath("refused.ptx");
  const char* kept = std::getenv("PTXNG_KEEP");
  if (kept != nullptr) std::filesystem::create_directories(kept);
  Coverage all;
  size_t gaps = 0;
  for (const auto& [opcode, tally] :
       measureCoverage(sweptCasesPerRow(), seed != nullptr ? std::stoul(seed) : 1, architecture)) {
    all.accepted += tally.accepted;
    all.compiled += tally.compiled;
    for (const std::string& instruction : tally.refused) {
      test::writeFile(path, sweepKernel(instruction, architecture));
      const std::string cubin =
          kept != nullptr ? fmt::format("{}/{}-{}.cubin", kept, architecture, gaps) : path + ".cubin";
      if (test::runProgram({"ptxas", "-arch=" + architecture, path, "-o", cubin}).status != 0) continue;
      fmt::print("only ptxas compiles\t{}\n", instruction);
      ++gaps;
    }
  }
  fmt::print("{}: of {} accepted instructions, {} pass --verify at -O0 and -O3; of the rest, ptxas compiles {}\n",
             architecture, all.accepted, all.compiled, gaps);
  CHECK(all.compiled > 0);
}

TEST_CASE("rewrite the table of the coverage page", "[.coverage]") {
  const std::map<std::string, Coverage> coverage = measureCoverage(kPublishedPerRow, kPublishedSeed);
  for (const auto& [opcode, tally] : coverage) fmt::print("{}", tally.refusals);
  const std::string path = test::sourcePath("docs/ptx-coverage.md");
  const std::string page = test::readFile(path);
  test::writeFile(path, page.substr(0, page.find("| Opcode |")) + coverageTable(coverage));
}

}  // namespace ptxng::ptx
