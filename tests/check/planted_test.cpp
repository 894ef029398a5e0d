// Plants one fault at a time in ptxas's code.
#include <fmt/format.h>
#include <llvm/Support/JSON.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <cstring>
#include <functional>

#include "check/check.h"
#include "check/measure.h"
#include "check/removed_waits.h"
#include "common/environment.h"
#include "mercury/codec.h"

namespace ptxng::check {
namespace {

using mercury::Instruction;
using mercury::kInstructionBytes;
using mercury::Operand;
using mercury::OperandKind;

const target::Target& hopper() { return *target::findTarget("sm_90"); }

std::string referenceAt(const std::string& level) {
  return test::referenceCubin(test::readFile(test::sourcePath("tests/check/kernels.ptx")), {"-arch=sm_90", level});
}

const cubin::File& victim() {
  static const cubin::File file(referenceAt("-O3"));
  return file;
}

Instruction instructionAt(cubin::Bytes code, uint32_t address) {
  return mercury::decode(hopper().isa(), mercury::wordAt(code, address), address).value();
}

bool overlaps(const Operand& result, const Operand& source) {
  const bool indexes = source.kind == OperandKind::Mem || source.kind == OperandKind::Const;
  const bool constant = result.reg == (result.kind == OperandKind::Gpr    ? mercury::kRZ
                                       : result.kind == OperandKind::UGpr ? mercury::kURZ
                                                                          : mercury::kPT);
  return result.kind == (indexes ? OperandKind::Gpr : source.kind) && result.kind != OperandKind::PredFile &&
         result.kind != OperandKind::Barrier && !constant && result.reg < source.reg + source.width &&
         source.reg < result.reg + result.width;
}

bool feeds(const Instruction& first, const Instruction& second) {
  return std::ranges::any_of(first.defs(), [&](const Operand& result) {
    return overlaps(result, second.guard) ||
           std::ranges::any_of(second.uses(), [&](const Operand& source) { return overlaps(result, source); });
  });
}

/// Changes an instruction, given the next one, and says whether it did.
using Mutation = std::function<bool(Instruction&, const Instruction&)>;

/// The share of the mutants in which the checker finds something. Large kernels are sampled.
double shareCaught(std::string_view name, const Mutation& mutate) {
  constexpr size_t kMutantsPerKernel = 64;
  size_t planted = 0;
  size_t caught = 0;
  for (const cubin::Kernel& kernel : victim().kernels()) {
    std::vector<std::pair<uint32_t, mercury::Word>> mutants;
    for (uint32_t address = 0; address + kInstructionBytes < kernel.code.size(); address += kInstructionBytes) {
      Instruction instruction = instructionAt(kernel.code, address);
      if (!mutate(instruction, instructionAt(kernel.code, address + kInstructionBytes))) continue;
      if (const auto word = mercury::encode(hopper().isa(), instruction, address)) mutants.emplace_back(address, *word);
    }
    for (size_t index = 0; index < mutants.size(); index += 1 + mutants.size() / kMutantsPerKernel) {
      const auto [address, word] = mutants[index];
      std::vector<uint8_t> bytes(kernel.code.begin(), kernel.code.end());
      std::memcpy(bytes.data() + address, &word, sizeof word);
      Code code = codeOf(kernel);
      code.bytes = bytes;
      ++planted;
      if (checkCode(hopper(), code).empty()) {
        UNSCOPED_INFO(fmt::format("missed {} at {}+{:#x}", name, kernel.name, address));
      } else {
        ++caught;
      }
    }
  }
  REQUIRE(planted >= 10);
  return static_cast<double>(caught) / static_cast<double>(planted);
}

TEST_CASE("ptxas's own code has no findings") {
  if (!test::haveNvidiaTool("ptxas")) return;
  for (const char* level : {"-O0", "-O1", "-O3"}) {
    for (const Finding& finding : checkCubin(cubin::File(referenceAt(level)))) FAIL_CHECK(describe(finding));
  }
  CHECK(cubin::File(referenceAt("-O3")).kernels().size() == 2);
}

TEST_CASE("a removed wait is caught") {
  if (!test::haveNvidiaTool("ptxas")) return;
  // Some of ptxas's waits protect nothing, or nothing that a later wait does not.
  RemovalTallies tallies;
  removeWaits(victim(), 1, 1, tallies);
  CHECK(countWaits(victim()) >= 10);
  CHECK(10 * tallies[static_cast<size_t>(Removal::Caught)].count >= 9 * countWaits(victim()));
}

TEST_CASE("a stall that is one too short for the next instruction is caught") {
  if (!test::haveNvidiaTool("ptxas")) return;
  // Some are longer than they need be, for the sake of a later instruction or of a busy pipe.
  CHECK(shareCaught("shortened stall", [](Instruction& instruction, const Instruction& next) {
          const bool fixed = !hopper().timing().of(instruction.mnemonic, instruction.mods).scoreboarded;
          if (!fixed || instruction.control.stall < 2 || !feeds(instruction, next)) return false;
          --instruction.control.stall;
          return true;
        }) >= 0.9);
}

TEST_CASE("a misaligned vector is caught") {
  if (!test::haveNvidiaTool("ptxas")) return;
  for (const cubin::Kernel& kernel : victim().kernels()) {
    for (uint32_t address = 0; address < kernel.code.size(); address += kInstructionBytes) {
      const Instruction instruction = instructionAt(kernel.code, address);
      const Operand& result = instruction.def(0);
      if (instruction.mnemonic != mercury::Mnemonic::LDG || result.width == 1) continue;
      std::vector<uint8_t> bytes(kernel.code.begin(), kernel.code.end());
      bytes[address + 2] += result.width / 2;
      Code code = codeOf(kernel);
      code.bytes = bytes;
      CHECK(std::ranges::any_of(checkCode(hopper(), code), [address](const Finding& finding) {
        return finding.fault == Fault::Alignment && finding.address == address;
      }));
      break;
    }
  }
}

TEST_CASE("a register count that is one too low is caught") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const cubin::File file(referenceAt("-O3"));
  for (const cubin::Kernel& kernel : file.kernels()) {
    Code code = codeOf(kernel);
    --code.registerCount;
    const std::vector<Finding> findings = checkCode(hopper(), code);
    REQUIRE(findings.size() == 1);
    CHECK(findings[0].fault == Fault::RegisterCount);
  }
}

TEST_CASE("the survey finds the well-known distances, and none below the model") {
  if (!test::haveNvidiaTool("ptxas")) return;
  Survey survey;
  survey.add(cubin::File(referenceAt("-O3")));
  CHECK_THAT(survey.table(), Catch::Contains("seen(ReadAfterWrite, Gpr, Alu, {{Alu, 4}, {Fma, 5}"));
  for (const Measurement& cell : survey.measurements()) {
    INFO(describe(cell));
    CHECK(hopper().timing().required.between(cell.hazard, cell.file, cell.first, cell.second) <= cell.shortest);
  }
}

TEST_CASE("cubin-check exits with 0, 1 or 2") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const std::string program = test::programPath("cubin-check");
  const std::string path = test::scratchPath("checked.cubin");
  std::string bytes = referenceAt("-O3");
  test::writeFile(path, bytes);
  const test::ProgramResult clean = test::runProgram({program, path});
  CHECK(clean.status == 0);
  CHECK(clean.out.empty());

  const cubin::File file(bytes);
  --bytes[file.findKernel("stream")->registerCountFileOffset];
  test::writeFile(path, bytes);
  const test::ProgramResult faulty = test::runProgram({program, "--json", path});
  CHECK(faulty.status == 1);
  const llvm::json::Value report = llvm::cantFail(llvm::json::parse(faulty.out));
  const llvm::json::Object& finding = *report.getAsArray()->front().getAsObject();
  CHECK(finding.getString("function").value().str() == "stream");
  CHECK(finding.getString("fault").value().str() == "register-count");

  test::writeFile(path, bytes.substr(0, bytes.size() / 2));
  CHECK(test::runProgram({program, path}).status == 2);
  CHECK(test::runProgram({program, test::scratchPath("absent.cubin")}).status == 2);
  CHECK(test::runProgram({program, "--no-such-flag", path}).status == 2);
}

}  // namespace
}  // namespace ptxng::check
