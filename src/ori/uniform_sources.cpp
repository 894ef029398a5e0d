#include "ori/uniform_sources.h"

#include <algorithm>
#include <array>

#include "ori/operand_rules.h"

namespace ptxng::ori {
namespace {

/// Those that ptxas gives a uniform source, and how many of their sources may be one.
constexpr auto kUniformReaders = [] {
  using enum Opcode;
  std::array<uint8_t, kOpcodeCount> counts{};
  for (const Opcode opcode : {MOV, I2FP, LDS, STS}) counts[static_cast<size_t>(opcode)] = 1;
  for (const Opcode opcode : {IADD3, LEA, LOP3, SHF, SEL, ISETP, VIMNMX, VIADD, FADD, FMUL, FSETP, DADD, DMUL, DSETP})
    counts[static_cast<size_t>(opcode)] = 2;
  for (const Opcode opcode : {IMAD, IMAD_WIDE, FFMA, DFMA}) counts[static_cast<size_t>(opcode)] = 3;
  return counts;
}();

}  // namespace

bool takesUniformSources(Instr& trial) {
  const size_t limit =
      std::min<size_t>(kUniformReaders[static_cast<size_t>(trial.opcode)], trial.mods.has(Mod::HI) ? 2 : 3);
  const auto inUniformFile = [](Operand slot) { return !slot.isImm() && isUniform(slot.file); };
  if (limit == 0 || trial.form != Form::Machine ||
      std::ranges::any_of(trial.inputs().subspan(trial.useCount), inUniformFile))
    return false;
  arrangeSources(trial);
  size_t source = 0;
  bool allowed = true;
  forEachOperand(trial.uses(), [&](std::span<Operand> operand) {
    allowed &= (source++ < limit && !isPredicate(operand[0].file)) || !inUniformFile(operand[0]);
  });
  return allowed && !findIllegalSource(trial);
}

bool couldReadUniform(const Instr& instr, Operand value, Operand uniform) {
  if (instr.defCount + instr.inputs().size() > kMostTrialSlots) return false;
  std::array<Operand, kMostTrialSlots> slots;
  std::copy(instr.slots, &instr.guard() + 1, slots.begin());
  Instr trial = instr;
  trial.slots = slots.data();
  for (Operand& input : trial.inputs()) {
    if (input.plain() != value.plain()) continue;
    if (input.width != 1) return false;
    input.retarget(uniform);
  }
  return takesUniformSources(trial);
}

int32_t usableUniforms(const Function& fn) {
  const bool stages = fn.resources.stagesUniforms || fn.mayContain(Opcode::GMMA);
  return static_cast<int32_t>((stages ? kFirstStagingRegister : fn.target->uniformRegisters - 1) - kDescriptorRegister -
                              2);
}

}  // namespace ptxng::ori
