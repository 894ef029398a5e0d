#include <algorithm>

#include "opt/passes.h"
#include "ori/builder.h"

namespace ptxng::opt {
namespace {

using ori::imm;
using ori::Instr;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

void expandAddition(ori::Builder& builder, const Instr& instr) {
  const bool subtracts = instr.use(2).negate;
  const Operand carry = builder.newPredicate();
  builder.emit(Opcode::IADD3, {}, {instr.def(0), carry}, {instr.use(0), instr.use(2), kZero});
  const Operand high = subtracts ? inverted(instr.use(3)) : instr.use(3);
  builder.emit(Opcode::IADD3, {Mod::X}, {instr.def(1)}, {instr.use(1), high, kZero, carry, ori::kFalse});
}

void expandShift(ori::Builder& builder, const Instr& instr) {
  const Operand count = instr.use(2);
  if (count.bits >= 32) {
    builder.emit(Opcode::MOV, {}, {instr.def(0)}, {kZero});
    builder.emit(Opcode::SHF, {Mod::L, Mod::U32}, {instr.def(1)}, {instr.use(0), imm(count.bits - 32), kZero});
    return;
  }
  builder.emit(Opcode::SHF, {Mod::L, Mod::U64, Mod::HI}, {instr.def(1)}, {instr.use(0), count, instr.use(1)});
  builder.emit(Opcode::SHF, {Mod::L, Mod::U32}, {instr.def(0)}, {instr.use(0), count, kZero});
}

}  // namespace

void expandInt64(ori::Function& fn) {
  std::vector<Instr*> code;
  ori::Builder builder(fn, code);
  for (ori::Block& block : fn.blocks) {
    if (std::ranges::none_of(block.instrs, [](const Instr* instr) { return instr->form == ori::Form::Int64; }))
      continue;
    code.clear();
    for (Instr* instr : block.instrs) {
      builder.setLine(instr->line);
      if (instr->form != ori::Form::Int64) {
        code.push_back(instr);
      } else if (instr->opcode == Opcode::SHF) {
        expandShift(builder, *instr);
      } else {
        expandAddition(builder, *instr);
      }
    }
    block.instrs = code;
  }
}

}  // namespace ptxng::opt
