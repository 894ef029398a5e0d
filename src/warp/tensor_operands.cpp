// All lanes that run these instructions agree on the operand, so none needs a loop.
#include "warp/tensor_operands.h"

#include <algorithm>

#include "ori/tensor_memory.h"

namespace ptxng::warp {
namespace {

using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

/// Handles and policies may stay in the other staging registers meanwhile.
constexpr Operand kTensorOperand = Operand::ofReg(ori::kUniformScratchRegister, ori::RegFile::UGpr);

Instr* otherHalfOf(ori::Function& fn, const Instr& access) {
  Instr* other = fn.newInstr(access.opcode, access.defCount, access.useCount);
  std::copy(access.slots, &access.guard() + 1, other->slots);
  other->line = access.line;
  other->mods = access.mods.without(Mod::N16dp32bit_t0_t15).with(Mod::N16dp32bit_t16_t31);
  other->offset = static_cast<int32_t>(static_cast<uint32_t>(access.offset) + access.uses().back().bits);
  return other;
}

void emitSearch(ori::Builder& builder, std::vector<Instr*>& code, Instr& search) {
  // It takes several counts of its write scoreboard, which the scoreboard phase puts in here.
  constexpr uint32_t kRoomForSearch = 0x36;
  builder.emit(Opcode::DEPBAR, {Mod::LE}, {}, {ori::kZero, ori::imm(kRoomForSearch)});
  code.push_back(&search);
  const Operand found = Operand::ofReg(ori::kStagingPredicate, ori::RegFile::UPred);
  const Operand start = std::exchange(search.def(0), kTensorOperand);
  const Operand verdict = std::exchange(search.def(1), found);
  if (start.isReg()) builder.emit(Opcode::MOV, {}, {start}, {kTensorOperand});
  builder.emit(Opcode::PLOP3, {}, {verdict}, {ori::kTrue, ori::kTrue, found, ori::imm(0x80), ori::kZero});
}

}  // namespace

void emitWithTensorOperand(ori::Builder& builder, std::vector<Instr*>& code, Instr& instr) {
  const size_t first = code.size();
  if (instr.use(0).isImm()) {
    builder.emit(Opcode::UMOV, {}, {kTensorOperand}, {std::exchange(instr.use(0), kTensorOperand)});
  } else if (!isUniform(instr.use(0).file)) {
    builder.emit(Opcode::R2UR, {}, {kTensorOperand, ori::kTrue}, {std::exchange(instr.use(0), kTensorOperand)});
  }
  if (instr.mods.has(Mod::FIND_AND_SET)) {
    emitSearch(builder, code, instr);
  } else {
    code.push_back(&instr);
  }
  if (instr.mods.has(Mod::N16dp32bit_t0_t15)) code.push_back(otherHalfOf(builder.fn(), instr));
  // One lane runs it, beside others that may use the same register.
  if (instr.opcode != Opcode::TCATOMSWS) return;
  for (size_t index = first; index < code.size(); ++index) code[index]->flags.anchored = true;
}

}  // namespace ptxng::warp
