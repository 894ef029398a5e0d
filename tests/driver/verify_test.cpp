// Plants a fault that only one of the checkers can see, and compiles with and without --verify.
#include <algorithm>
#include <catch2/catch.hpp>

#include "common/environment.h"
#include "driver/compile.h"
#include "ori/function.h"

namespace ptxng::driver {
namespace {

using Planter = void (*)(ori::Function&, std::string_view);

CompileResult compileSaxpy(Planter plant, bool verify) {
  Options options;
  options.architecture = "sm_90";
  options.verify = verify;
  options.plantFault = plant;
  return compileModule(test::readFile(test::sourcePath("examples/saxpy.ptx")), "saxpy.ptx", options);
}

ori::Instr& firstInstr(ori::Function& fn, ori::Opcode opcode) {
  for (const ori::Block& block : fn.blocks) {
    const auto found = std::ranges::find(block.instrs, opcode, &ori::Instr::opcode);
    if (found != block.instrs.end()) return **found;
  }
  throw std::logic_error("saxpy has no such instruction");
}

void checkRefused(Planter plant, const std::string& complaint) {
  const CompileResult result = compileSaxpy(plant, true);
  CHECK(!result.succeeded);
  CHECK(result.cubin.empty());
  CHECK_THAT(result.log, Catch::StartsWith("ptxas saxpy.ptx, line ") && Catch::Contains(complaint));
}

TEST_CASE("--verify changes nothing in a sound cubin", "[verify]") {
  const std::string source = test::sourcePath("examples/saxpy.ptx");
  const std::string output = test::scratchPath("verified.cubin");
  const test::ProgramResult result =
      test::runProgram({test::programPath("ptxas-ng"), "-arch=sm_90", "--verify", source, "-o", output});
  CHECK(result.status == 0);
  CHECK(result.err.empty());
  CHECK(test::readFile(output) == compileSaxpy(nullptr, false).cubin);
}

TEST_CASE("--verify refuses IR that reads a value before it is made", "[verify]") {
  checkRefused(
      [](ori::Function& fn, std::string_view phase) {
        if (phase != "LateEnforceArgumentRestrictions") return;
        const ori::Instr& product = firstInstr(fn, ori::Opcode::FFMA);
        product.use(2).retarget(product.def());
      },
      "Internal error after LateEnforceArgumentRestrictions");
}

TEST_CASE("--verify refuses a source in the wrong register", "[verify]") {
  const Planter plant = [](ori::Function& fn, std::string_view phase) {
    if (phase != "AllocateRegisters") return;
    const ori::Instr& product = firstInstr(fn, ori::Opcode::FFMA);
    product.use(2).retarget(product.use(0).isReg() && !isUniform(product.use(0).file) ? product.use(0)
                                                                                      : product.use(1));
  };
  CHECK(compileSaxpy(plant, false).succeeded);
  checkRefused(plant, "allocation");
}

TEST_CASE("--verify refuses a missing wait", "[verify]") {
  const Planter plant = [](ori::Function& fn, std::string_view phase) {
    if (phase == "AdvancedScoreboardsAndOpexes") firstInstr(fn, ori::Opcode::FFMA).control.waitMask = 0;
  };
  CHECK(compileSaxpy(plant, false).succeeded);
  checkRefused(plant, "missing-wait");
}

TEST_CASE("--verify refuses modifiers that ptxas was never seen to emit", "[verify]") {
  const Planter plant = [](ori::Function& fn, std::string_view phase) {
    if (phase == "AdvancedScoreboardsAndOpexes") firstInstr(fn, ori::Opcode::FFMA).mods = {ori::Mod::FMZ, ori::Mod::RP};
  };
  CHECK(compileSaxpy(plant, false).succeeded);
  checkRefused(plant, "unseen-form");
}

}  // namespace
}  // namespace ptxng::driver
