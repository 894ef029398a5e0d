#include "regalloc/checker.h"

#include <algorithm>
#include <catch2/catch.hpp>
#include <functional>

#include "ori/text.h"
#include "random_function.h"
#include "regalloc/regalloc.h"

namespace ptxng {
namespace {

using ori::Function;
using ori::Instr;
using ori::Opcode;

constexpr std::string_view kLoop = R"(
func loop legal frame=8
b0: to=b1 converged
  %ur20 = ULDC 0, 0
  {%r0 %r1} = LDS.64 0
  %r2 = LDS %r0
  BRA
b1: to=b1,b2
  %r3 = MOV.PHI %r2, %r7
  %r4 = MOV.PHI 5, %r3
  %p5 = ISETP.LT.AND %r3, %ur20, true
  %r6 = SHFL.MASKED.IDX %r3, %r4, 31, %r1
  %r7 = @%p5 IADD3 %r6, 1, 0 else %r3
  STS.64 %r4, {%r7 %r7}
  @%p5 BRA
b2:
  STS %r0, %r3
  EXIT
)";

Instr& first(Function& fn, const std::function<bool(const Instr&)>& matches) {
  for (const ori::Block& block : fn.blocks) {
    for (Instr* instr : block.instrs) {
      if (matches(*instr)) return *instr;
    }
  }
  throw std::logic_error("no such instruction");
}

Instr& first(Function& fn, Opcode opcode) {
  return first(fn, [&](const Instr& instr) { return instr.opcode == opcode; });
}

void drop(Function& fn, const Instr& instr) {
  for (ori::Block& block : fn.blocks) std::erase(block.instrs, &instr);
}

/// What the checker says once `plant` has damaged a correct allocation.
std::string verdictOn(Function fn, const std::function<void(Function&)>& plant) {
  const regalloc::AllocationChecker checker(fn);
  regalloc::allocateRegisters(fn);
  checker.check(fn);
  plant(fn);
  try {
    checker.check(fn);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "accepted";
}

TEST_CASE("the allocation checker finds planted faults") {
  const auto verdict = [](const std::function<void(Function&)>& plant) {
    return verdictOn(ori::parseFunction(kLoop, *target::findTarget("sm_90"), {}), plant);
  };
  using Catch::Contains;
  CHECK(verdict([](Function&) {}) == "accepted");
  CHECK_THAT(verdict([](Function& fn) { first(fn, Opcode::ISETP).use(0) = first(fn, Opcode::SHFL).use(1); }),
             Contains("may not hold value 3"));
  CHECK_THAT(verdict([](Function& fn) { first(fn, Opcode::ISETP).def().bits ^= 1; }), Contains("may not hold value 5"));
  CHECK_THAT(verdict([](Function& fn) { first(fn, Opcode::MOV).use(0) = ori::imm(6); }), Contains("may not hold"));
  CHECK_THAT(verdict([](Function& fn) { first(fn, Opcode::IADD3).use(1) = ori::imm(2); }), Contains("was changed"));
  CHECK_THAT(verdict([](Function& fn) { drop(fn, first(fn, Opcode::STS)); }), Contains("moved or dropped"));
  CHECK_THAT(verdict([](Function& fn) { first(fn, Opcode::STS).use(2).bits += 1; }), Contains("not adjacent"));
  CHECK_THAT(verdict([](Function& fn) {
               for (ori::Operand& def : first(fn, Opcode::LDS).defs()) --def.bits;
             }),
             Contains("not aligned"));
  CHECK_THAT(verdict([](Function& fn) { first(fn, Opcode::SHFL).def() = first(fn, Opcode::SHFL).use(3); }),
             Contains("lane mask"));
  CHECK_THAT(verdict([](Function& fn) { first(fn, Opcode::SHFL).def().bits = 1; }), Contains("reserved"));
  CHECK_THAT(verdict([](Function& fn) { --fn.resources.registerCount; }), Contains("out of range"));
  CHECK_THAT(verdict([](Function& fn) { std::ranges::reverse(fn.blocks[ori::BlockId(1)].succs); }),
             Contains("wrong allocation"));
  CHECK_THAT(verdict([](Function& fn) {
               Instr* copy = fn.newInstr(Opcode::MOV, 1, 1);
               copy->def() = ori::Operand::ofReg(9, ori::RegFile::UGpr);
               copy->use(0) = ori::kZero;
               std::vector<Instr*>& instrs = fn.blocks[ori::BlockId(1)].instrs;
               instrs.insert(instrs.begin(), copy);
             }),
             Contains("split warp"));
}

TEST_CASE("the allocation checker misses no copy of a small loop") {
  size_t copies = 0;
  for (bool found = true; found; copies += found ? 1 : 0) {
    const std::string verdict =
        verdictOn(ori::parseFunction(kLoop, *target::findTarget("sm_90"), {}), [&](Function& fn) {
          std::vector<Instr*> moves;
          for (const ori::Block& block : fn.blocks) {
            std::ranges::copy_if(block.instrs, std::back_inserter(moves), [](Instr* i) { return i->is(Opcode::MOV); });
          }
          found = copies < moves.size();
          if (found) drop(fn, *moves[copies]);
        });
    CHECK((verdict != "accepted") == found);
  }
  CHECK(copies >= 3);
}

TEST_CASE("the allocation checker follows spills") {
  const auto isReload = [](const Instr& instr) { return instr.flags.spill && instr.defCount == 1; };
  const auto verdict = [](const std::function<void(Function&)>& plant) {
    return verdictOn(test::randomFunction(76, 24), plant);
  };
  using Catch::Contains;
  CHECK_THAT(verdict([&](Function& fn) { first(fn, isReload).offset ^= 4; }), Contains("may not hold"));
  CHECK_THAT(verdict([&](Function& fn) { first(fn, isReload).offset = 0; }), Contains("misplaced"));
  CHECK_THAT(verdict([&](Function& fn) { drop(fn, first(fn, isReload)); }), Contains("statistics"));
  CHECK_THAT(verdict([](Function& fn) { fn.resources.frameBytes = 16; }), Contains("misplaced"));
}

}  // namespace
}  // namespace ptxng
