// The integer unit takes an instruction every other cycle, and the multiplier can do its copies, sums and shifts.
#include <algorithm>

#include "ori/builder.h"
#include "sched/accesses.h"
#include "sched/sched.h"

namespace ptxng::sched {
namespace {

using ori::imm;
using ori::Instr;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

/// How far one pipe may count as being ahead of the other, in cycles.
constexpr int32_t kMostLead = 8;

bool isOrdinary(Operand source) {
  return (source.isReg() && source.file == ori::RegFile::Gpr) || (source.isImm() && source.bits == 0);
}

bool moveSum(ori::Builder& builder, Instr& instr) {
  Operand a = instr.use(0);
  Operand b = instr.use(1);
  if (a.hasModifiers()) std::swap(a, b);
  if (!instr.use(2).is(0) || !isOrdinary(a) || a.hasModifiers()) return false;
  if (instr.mods.has(Mod::X)) {
    if (!isOrdinary(b) || (instr.useCount > 4 && !instr.use(4).is(0))) return false;
    if (b.invert && !builder.fn().target->has(target::Feature::BankOperands) &&
        !builder.fn().target->has(target::Feature::MultiplierSums))
      return false;  // Never seen on sm_120.
    builder.rewrite(instr, Opcode::IMAD, {Mod::X}, {a, imm(1), b, instr.use(3)});
  } else if (isOrdinary(b)) {
    builder.rewrite(instr, Opcode::IMAD, {}, {a, imm(1), b});
  } else if (!b.hasModifiers() && builder.fn().target->has(target::Feature::MultiplierSums)) {
    builder.rewrite(instr, Opcode::VIADD, {}, {a, b});
  }
  return instr.opcode != Opcode::IADD3;
}

bool moveToMultiplier(ori::Builder& builder, Instr& instr) {
  if (instr.defCount != 1 || instr.form != ori::Form::Machine || !isOrdinary(instr.def()) ||
      instr.def() == ori::stackPointer())
    return false;
  if (instr.opcode == Opcode::IADD3) return moveSum(builder, instr);
  if (std::ranges::any_of(instr.uses(), &Operand::hasModifiers)) return false;
  // Two copies of zero may yet become one instruction.
  if (instr.opcode == Opcode::MOV && !instr.use(0).is(0)) {
    builder.rewrite(instr, Opcode::IMAD, {Mod::U32}, {kZero, kZero, instr.use(0)});
  } else if (instr.opcode == Opcode::LEA && instr.mods.empty() && isOrdinary(instr.use(1))) {
    builder.rewrite(instr, Opcode::IMAD, {}, {instr.use(0), imm(1U << instr.use(2).bits), instr.use(1)});
  } else if (instr.opcode == Opcode::SHF && instr.mods == ori::Mods{Mod::L, Mod::U32} && instr.use(1).isImm() &&
             instr.use(1).bits < 32) {
    builder.rewrite(instr, Opcode::IMAD, {Mod::U32}, {instr.use(0), imm(1U << instr.use(1).bits), kZero});
  } else {
    return false;
  }
  return true;
}

}  // namespace

void balancePipes(ori::Function& fn) {
  std::vector<Instr*> unused;
  ori::Builder builder(fn, unused);
  for (const ori::Block& block : fn.blocks) {
    int32_t integerLead = 0;
    for (Instr* instr : block.instrs) {
      const target::Timing timing = timingOf(fn.target->timing(), *instr);
      if (timing.pipe == target::Pipe::Alu) {
        integerLead += integerLead > 0 && moveToMultiplier(builder, *instr) ? -timing.issueCycles : timing.issueCycles;
      } else if (timing.pipe == target::Pipe::Fma) {
        integerLead -= timing.issueCycles;
      }
      integerLead = std::clamp(integerLead, -kMostLead, kMostLead);
    }
  }
}

}  // namespace ptxng::sched
