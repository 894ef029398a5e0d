#include "ori/function.h"

#include <algorithm>
#include <memory>

namespace ptxng::ori {

size_t Block::predIndex(BlockId pred) const {
  const size_t count = preds.size();
  const size_t start = lastFoundPred < count ? lastFoundPred : 0;
  for (size_t step = 0; 2 * step <= count && step < count; ++step) {
    const size_t ahead = start + step - (start + step < count ? 0 : count);
    const size_t behind = start - step + (start >= step ? 0 : count);
    if (preds[ahead] == pred) return lastFoundPred = ahead;
    if (preds[behind] == pred) return lastFoundPred = behind;
  }
  return count;
}

Instr* Function::newInstr(Opcode opcode, size_t defCount, size_t useCount, size_t tiedCount) {
  const size_t slotCount = defCount + useCount + tiedCount + 1;
  auto* instr = new (arena_.Allocate(sizeof(Instr) + slotCount * sizeof(Operand), alignof(Instr))) Instr;
  instr->slots = reinterpret_cast<Operand*>(instr + 1);
  std::uninitialized_default_construct_n(instr->slots, slotCount);
  instr->defCount = static_cast<uint8_t>(defCount);
  instr->useCount = static_cast<uint32_t>(useCount);
  instr->tiedCount = static_cast<uint8_t>(tiedCount);
  instr->guard() = kTrue;
  setOpcode(*instr, opcode);
  return instr;
}

void Function::recordDefs(Instr& instr) {
  for (const Operand def : instr.defs()) {
    if (def.isValue()) values[def.value()].def = &instr;
  }
}

Instr* Function::newPhi(RegFile file, size_t sourceCount) {
  Instr* phi = newInstr(Opcode::MOV, 1, sourceCount);
  phi->form = Form::Phi;
  phi->def() = newValue(file);
  recordDefs(*phi);
  return phi;
}

Instr* Function::clone(const Instr& instr) {
  Instr* copy = newInstr(instr.opcode, instr.defCount, instr.useCount, instr.tiedCount);
  Operand* const slots = copy->slots;
  std::copy(instr.slots, &instr.guard() + 1, slots);
  *copy = instr;
  copy->slots = slots;
  for (Operand& def : copy->defs()) {
    if (def.isValue()) def.bits = values.add({copy, def.file, values[def.value()].uniform}).index();
  }
  return copy;
}

void Function::reshape(Instr& instr, size_t defCount, size_t useCount, size_t tiedCount) {
  const Instr old = instr;
  const Operand guard = old.guard();
  if (defCount > old.defCount || useCount > old.useCount || tiedCount > old.tiedCount) {
    const size_t slotCount = defCount + useCount + tiedCount + 1;
    instr.slots = arena_.Allocate<Operand>(slotCount);
    std::uninitialized_default_construct_n(instr.slots, slotCount);
  }
  instr.defCount = static_cast<uint8_t>(defCount);
  instr.useCount = static_cast<uint32_t>(useCount);
  instr.tiedCount = static_cast<uint8_t>(tiedCount);
  // Shrinking in place only ever moves slots down, so a forward copy is safe.
  const auto keep = [](std::span<Operand> from, std::span<Operand> to) {
    for (size_t slot = 0; slot < std::min(from.size(), to.size()); ++slot) to[slot] = from[slot];
  };
  keep(old.defs(), instr.defs());
  keep(old.uses(), instr.uses());
  keep(old.tied(), instr.tied());
  instr.guard() = guard;
}

}  // namespace ptxng::ori
