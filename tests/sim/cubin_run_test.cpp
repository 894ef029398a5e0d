// cubin-run as a user runs it.
#include <llvm/Support/JSON.h>

#include <catch2/catch.hpp>

#include "common/environment.h"
#include "sim/specimen.h"

namespace ptxng::test {
namespace {

using Catch::Contains;

constexpr std::string_view kAddSeven = "ld.global.u32 a, [own]; add.u32 a, a, 7; st.global.u32 [own], a;";
constexpr const char* kLaunchLine = "k grid=(1,1,1) block=(8,1,1) smem=0 args: u32[8]=1 u32:8";

ProgramResult cubinRun(std::vector<std::string> arguments, std::vector<std::string> environment = {}) {
  environment.insert(environment.begin(), "env");
  environment.push_back(programPath("cubin-run"));
  environment.insert(environment.end(), arguments.begin(), arguments.end());
  return runProgram(environment);
}

llvm::json::Object firstReport(const ProgramResult& result) {
  INFO(result.err);
  llvm::Expected<llvm::json::Value> parsed = llvm::json::parse(result.out);
  REQUIRE(static_cast<bool>(parsed));
  return *parsed->getAsArray()->front().getAsObject();
}

std::string field(const ProgramResult& result, llvm::StringRef name) {
  return firstReport(result).getString(name).value_or("").str();
}

std::string changedOperand() {
  return Specimen(kAddSeven)
      .edit("0x7", [](mercury::Instruction& add) { add.uses()[1].value = 9; })
      .save("changed.cubin");
}

}  // namespace

TEST_CASE("cubin-run runs a launch and dumps its buffers") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string cubin = Specimen(kAddSeven).save("a.cubin");
  const ProgramResult result =
      cubinRun({cubin, "--launch", kLaunchLine, "--json", "--dump", scratchPath("dump"), "--trace=3"});
  CHECK(result.status == 0);
  CHECK(field(result, "kernel") == "k");
  CHECK(field(result, "verdict") == "ran");
  CHECK(firstReport(result).getInteger("cycles") > firstReport(result).getInteger("instructions"));
  CHECK(readFile(scratchPath("dump/arg0.bin")).substr(28) == std::string("\10\0\0\0", 4));
  CHECK_THAT(result.err, Contains("SR_TID.X") && Contains("=0x3\n") && Contains("=0x8\n"));
}

TEST_CASE("cubin-run tells same from differs") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string reference = Specimen(kAddSeven).save("reference-o3.cubin");
  const std::string file = scratchPath("launches.ptx");
  writeFile(file, std::string("// launch: ") + kLaunchLine + "\n" + specimenPtx(kAddSeven));
  const ProgramResult same =
      cubinRun({Specimen(kAddSeven, "-O0").save("o0.cubin"), "--launches", file, "--against", reference, "--json"});
  CHECK(same.status == 0);
  CHECK(field(same, "verdict") == "same");
  CHECK(firstReport(same).getInteger("instructions") > firstReport(same).getInteger("against_instructions"));
  CHECK(firstReport(same).getInteger("against_cycles") > 0);

  const ProgramResult differs = cubinRun({changedOperand(), "--launches", file, "--against", reference});
  CHECK(differs.status == 1);
  CHECK_THAT(differs.out, Contains("k: differs") && Contains("argument 0, element 0: 10 (0x0000000a) against 8"));

  const ProgramResult variable = cubinRun({Specimen("st.global.u32 [counter], 6;").save("six.cubin"), "--launch",
                                           kLaunchLine, "--against", Specimen("").save("empty.cubin")});
  CHECK_THAT(variable.out, Contains("variable counter, element 0: 6 (0x00000006) against 5"));
}

TEST_CASE("cubin-run separates findings from trouble") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string cubin = Specimen(kAddSeven).save("a.cubin");
  const ProgramResult overrun =
      cubinRun({cubin, "--launch", "k grid=(1,1,1) block=(9,1,1) smem=0 args: u32[8] u32:0", "--json"});
  CHECK(overrun.status == 1);
  CHECK(field(overrun, "verdict") == "fault");
  CHECK(cubinRun({cubin, "--launch", "k grid=(1,1,1) block=(1,1,1) smem=0 args: u32[8] u64:0"}).status == 2);
  CHECK(cubinRun({cubin, "--launch", "other grid=(1,1,1) block=(1,1,1) smem=0 args:"}).status == 2);
  CHECK(cubinRun({unmodelledSpecimen().save("ticket.cubin"), "--launch", kLaunchLine}).status == 2);
  CHECK(cubinRun({cubin}).status == 2);
  CHECK(cubinRun({cubin, "--auto", "--unknown"}).status == 2);
  writeFile(scratchPath("text.cubin"), "not a cubin");
  const ProgramResult text = cubinRun({scratchPath("text.cubin"), "--auto"});
  CHECK(text.status == 2);
  CHECK_THAT(text.err, Contains("text.cubin"));
}

TEST_CASE("cubin-run makes up arguments, and says why a launch proves nothing") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string reference = Specimen(kAddSeven).save("reference-o3.cubin");
  CHECK(field(cubinRun({Specimen(kAddSeven, "-O0").save("o0.cubin"), "--auto", "--against", reference, "--json"}),
              "verdict") == "same");
  CHECK(field(cubinRun({changedOperand(), "--auto", "--against", reference, "--json"}), "verdict") == "differs");

  const auto [body, cause] = GENERATE(table<std::string, std::string>({
      {"atom.global.exch.b32 a, [base], tid; st.global.u32 [own+4], a;", "thread order"},
      {".shared .u32 s; ld.volatile.shared.u32 a, [s]; st.global.u32 [own], a;", "uninitialised state"},
      {".local .u32 s; cvta.local.u64 w, s; st.global.u64 [base], w;", "stack address"},
      {"mov.u32 a, 0x100000; st.volatile.shared.u32 [a], 1;", "outside shared memory"},
      {"st.volatile.global.u32 [base], tid;", "data race"},
      {"", "no effect"},
  }));
  const std::string cubin = Specimen(body).save("doubtful.cubin");
  const ProgramResult result = cubinRun({cubin, "--auto", "--against", cubin, "--json"});
  CHECK(result.status == 0);
  CHECK(field(result, "verdict") == "inconclusive");
  CHECK(field(result, "cause") == cause);
}

// This shows that the calls are made and answered as the driver's manual says. It is no run on hardware.
TEST_CASE("cubin-run --gpu talks to a stand-in for the driver") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string cubin = Specimen(kAddSeven).save("a.cubin");
  const std::string library = "LD_LIBRARY_PATH=" + programPath("stand-in");
  const std::string geometry = "k grid=(1,2,3) block=(4,5,6) smem=7 args: u32[7]=10 ";
  const ProgramResult ran = cubinRun(
      {cubin, "--gpu", "--launch", geometry + "u32:7", "--against", cubin, "--json", "--dump", scratchPath("gpu")},
      {library});
  CHECK(ran.status == 0);
  CHECK(field(ran, "verdict") == "same");
  CHECK(field(ran, "device") == "a stand-in (NOT HARDWARE: the library opened no GPU)");
  CHECK_FALSE(firstReport(ran).getInteger("cycles"));
  const std::string bytes = readFile(scratchPath("gpu/arg0.bin"));
  CHECK(sim::Argument{.bytes = {bytes.begin(), bytes.end()}}.as<uint32_t>() ==
        std::vector<uint32_t>{11, 12, 13, 14, 15, 16, 17});

  const std::string clustered = "k grid=(1,2,3) block=(4,5,6) cluster=(7,8,9) smem=7 args: {u32[7]=10} u32:7";
  CHECK(cubinRun({cubin, "--gpu", "--launch", clustered, "--dump", scratchPath("gpu")}, {library}).status == 0);
  const std::string member = readFile(scratchPath("gpu/arg0@0.bin"));
  CHECK(sim::Argument{.bytes = {member.begin(), member.end()}}.as<uint32_t>() ==
        std::vector<uint32_t>{11, 12, 13, 17, 18, 19, 17});

  const ProgramResult fault = cubinRun({cubin, "--gpu", "--launch", geometry + "u32:8"}, {library});
  CHECK(fault.status == 1);
  CHECK_THAT(fault.out, Contains("CUDA_ERROR_ILLEGAL_ADDRESS"));
  CHECK(cubinRun({cubin, "--gpu", "--launch", geometry}, {library}).status == 2);

  const ProgramResult none = cubinRun({cubin, "--gpu", "--launch", kLaunchLine}, {library, "STAND_IN_NO_DEVICE=1"});
  CHECK(none.status == 2);
  CHECK(none.out.empty());
  CHECK_THAT(none.err, Contains("no GPU") && Contains("CUDA_ERROR_NO_DEVICE"));
}

}  // namespace ptxng::test
