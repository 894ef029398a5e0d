// Alignment of SASS, and what counts as a change in it.
#include <algorithm>
#include <catch2/catch.hpp>
#include <random>

#include "common/environment.h"
#include "diff/alignment.h"
#include "diff/cubins.h"

namespace ptxng::test {
namespace {

using namespace diff;
using mercury::Mnemonic;
using mercury::OperandKind;
using Counts = std::array<uint32_t, kChangeCount>;

/// Without the equal rows.
Counts changesBetween(const Code& before, const Code& after, const Options& options = {}) {
  Counts counts = compare(cubinWith(before), cubinWith(after), options).kernels.at(0).code.counts;
  counts[kEqual] = 0;
  return counts;
}

Counts only(Change change, uint32_t count) {
  Counts counts{};
  counts[change] = count;
  return counts;
}

mercury::Instruction& firstOf(Code& code, Mnemonic mnemonic) {
  return *std::ranges::find(code, mnemonic, &mercury::Instruction::mnemonic);
}

Code divisionCode() { return codeOf(storedCubin("division"), "ieee_f64"); }

TEST_CASE("An inserted instruction changes no branch") {
  const Code before = divisionCode();
  REQUIRE(std::ranges::count(before, Mnemonic::BRA, &mercury::Instruction::mnemonic) > 15);
  for (size_t index = 0; index < before.size(); index += 37) {
    Code after = before;
    insertInstruction(after, index, {.mnemonic = Mnemonic::NOP});
    CAPTURE(index);
    CHECK(changesBetween(before, after) == only(kAdded, 1));
    CHECK(changesBetween(after, before) == only(kRemoved, 1));
  }
}

TEST_CASE("A branch to another place is a change") {
  Code after = divisionCode();
  firstOf(after, Mnemonic::BRA).uses().back().value += 16;
  CHECK(changesBetween(divisionCode(), after, {.ignoreRegisters = true, .ignoreControl = true}) == only(kChanged, 1));
}

TEST_CASE("Return addresses move with their calls") {
  const std::string ptx = R"(.version 8.5
    .target sm_90
    .address_size 64
    .func (.reg .b32 y) f(.reg .b32 x) { .reg .pred p; setp.ne.u32 p, x, 0; shr.u32 y, x, 1; @p call (y), f, (y); ret; }
    .visible .entry k(.param .u64 out) {
      .reg .b64 p; .reg .b32 x;
      ld.param.u64 p, [out]; /**/ ld.global.u32 x, [p]; call (x), f, (x); call (x), f, (x); st.global.u32 [p], x; ret;
    })";
  for (const std::string_view option : {"-O3", "-c"}) {
    const FileDiff file = compare(compiled(ptx, {"-arch=sm_90", option}),
                                  compiled(replaced(ptx, "/**/", "pmevent 1;"), {"-arch=sm_90", option}),
                                  {.ignoreControl = true, .context = 1000});
    INFO(textOf(file));
    int moved = 0;
    for (const Row& row : file.kernels.back().code.hunks.at(0).rows) {
      if (!row.before || !row.after || !row.before->text.starts_with("MOV R20")) continue;
      moved += row.before->text != row.after->text ? 1 : 0;
      CHECK(row.change == kEqual);
    }
    CHECK(moved > 0);
  }
}

TEST_CASE("Renamed registers and control fields can each be ignored") {
  const Code before = divisionCode();
  Code renamed = before;
  for (mercury::Instruction& instruction : renamed) {
    for (mercury::Operand& operand : instruction.operands) {
      const bool general =
          operand.kind == OperandKind::Gpr || operand.kind == OperandKind::Mem || operand.kind == OperandKind::Const;
      if (general && operand.reg != mercury::kRZ) operand.reg ^= 4;
    }
  }
  const Counts counts = changesBetween(before, renamed);
  CHECK(counts == only(kRenamed, counts[kRenamed]));
  CHECK(counts[kRenamed] > before.size() / 2);
  CHECK(compare(cubinWith(before), cubinWith(renamed), {.ignoreRegisters = true}).verdict == Verdict::Same);
  CHECK(compare(cubinWith(before), cubinWith(renamed), {.ignoreControl = true}).verdict == Verdict::Differs);

  Code slower = before;
  slower[5].control.waitMask ^= 0x20;
  CHECK(changesBetween(before, slower, {.ignoreRegisters = true}) == only(kControl, 1));
  CHECK(compare(cubinWith(before), cubinWith(slower), {.ignoreControl = true}).verdict == Verdict::Same);
}

TEST_CASE("Reading another value is no renaming") {
  const Code before = codeOf(storedCubin("saxpy"), "saxpy");
  Code swapped = before;
  std::swap(firstOf(swapped, Mnemonic::FFMA).uses()[0], firstOf(swapped, Mnemonic::FFMA).uses()[2]);
  CHECK(changesBetween(before, swapped, {.ignoreRegisters = true}) == only(kChanged, 1));
  // The store keeps its text, and no longer gets the result.
  Code lost = before;
  firstOf(lost, Mnemonic::FFMA).defs()[0].reg = 12;
  CHECK(changesBetween(before, lost, {.ignoreRegisters = true}) == only(kChanged, 1));
}

TEST_CASE("Alignment finds few edits in a long listing, repetitive or not") {
  const uint32_t alphabet = GENERATE(2U, 40U, 100000U);
  std::mt19937 random(alphabet);
  const auto fresh = [&] {
    const uint64_t value = random() % alphabet;
    return Keys{value * 0x9e3779b97f4a7c15, value / 2 * 0xc2b2ae3d27d4eb4f, static_cast<uint32_t>(value / 4)};
  };
  std::vector<Keys> before(20000);
  std::ranges::generate(before, fresh);
  std::vector<Keys> after;
  size_t kept = 0;
  for (const Keys& keys : before) {
    if (random() % 200 == 0) after.push_back(fresh());
    if (random() % 200 == 0) continue;
    after.push_back(keys);
    ++kept;
  }
  Pairing next = {0, 0};
  size_t equal = 0;
  bool inOrder = true;
  for (const Pairing& pairing : align(before, after)) {
    inOrder &= pairing.before == kUnpaired || pairing.before == next.before++;
    inOrder &= pairing.after == kUnpaired || pairing.after == next.after++;
    equal += pairing.complete() && before[pairing.before].exact == after[pairing.after].exact ? 1 : 0;
  }
  CHECK(inOrder);
  CHECK(next.before == before.size());
  CHECK(next.after == after.size());
  CHECK(equal >= kept - kept / 100);
}

TEST_CASE("Code that we cannot decode is compared as words, and its figures still are") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string ptx = replaced(readFile(sourcePath("examples/saxpy.ptx")), "sm_90", "sm_75");
  for (const auto& [architecture, warps] : {std::pair("-arch=sm_75", 32), {"-arch=sm_120", 48}}) {
    const std::string before = referenceCubin(ptx, {architecture});
    const FileDiff file = compare(before, referenceCubin(replaced(ptx, "fma.rn", "fma.rz"), {architecture}));
    INFO(textOf(file));
    const KernelDiff& kernel = file.kernels.at(0);
    CHECK(kernel.code.counts[kChanged] == 1);
    CHECK(kernel.code.counts[kEqual] + 1 == kernel.after->values[kInstructions]);
    CHECK(kernel.after->values[kOccupancy] == warps);
    CHECK(kernel.after->values[kRegisters] > 4);
    CHECK(compare(before, before, {.abi = true}).verdict == Verdict::Same);
  }
}

}  // namespace
}  // namespace ptxng::test
