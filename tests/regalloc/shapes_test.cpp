#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch.hpp>

#include "ori/text.h"
#include "regalloc/checker.h"
#include "regalloc/regalloc.h"

namespace ptxng {
namespace {

ori::Function allocateText(const std::string& text) {
  ori::Function fn = ori::parseFunction(text, *target::findTarget("sm_90"), {});
  const regalloc::AllocationChecker checker(fn);
  regalloc::allocateRegisters(fn);
  checker.check(fn);
  return fn;
}

std::string runOfValues(int first, int count) {
  std::string text;
  for (int index = first; index < first + count; ++index) text += fmt::format(" %r{}", index);
  return "{" + text + " }";
}

TEST_CASE("runs wider than a page of registers stay in place") {
  const std::string wide = runOfValues(0, 128);
  const std::string narrow = runOfValues(128, 72);
  const ori::Function fn = allocateText(
      fmt::format("func wide legal\nb0:\n{0} = LDS 0\n{1} = LDS 0\nSTS 0, {1}\nSTS 0, {0}\nEXIT\n", wide, narrow));
  CHECK(fn.blocks[ori::BlockId(0)].instrs.size() == 5);
  CHECK(fn.resources.registerCount == 210);
}

TEST_CASE("a long web still sees each of its conflicts") {
  // One tied source lives on, which takes a copy there and another on the back edge.
  constexpr int kLength = 2000;
  std::string text = "func chain legal\nb0: to=b1\n%r0 = LDS 0\n%p1 = ISETP.NE.AND %r0, 0, true\n%r2 = LDS 0\nBRA\n";
  text += fmt::format("b1: to=b1,b2\n%r3 = MOV.PHI %r2, %r{}\n", kLength + 3);
  for (int index = 3; index < kLength + 3; ++index) {
    text += fmt::format("%r{} = @%p1 LDS 0 else %r{}\n", index + 1, index);
    if (index == kLength) text += fmt::format("STS 0, %r{}\n", index);
  }
  const ori::Function fn = allocateText(text + "@%p1 BRA\nb2:\nEXIT\n");
  const auto isCopy = [](const ori::Instr* instr) { return instr->is(ori::Opcode::MOV); };
  CHECK(std::ranges::count_if(fn.blocks[ori::BlockId(1)].instrs, isCopy) == 2);
}

}  // namespace
}  // namespace ptxng
