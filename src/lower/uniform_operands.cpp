#include "lower/uniform_operands.h"

namespace ptxng::lower {

ori::Instr& emitOnUniforms(Lowering& l, Opcode opcode, Mods mods, Repeat repeat, ori::Builder::Operands sources) {
  llvm::SmallVector<Operand, 16> slots;
  uint32_t starts = 0;
  for (const Vec& source : sources) {
    if (source.size() != 0) starts |= 1U << slots.size();
    slots.append(source.begin(), source.end());
  }
  slots.push_back(imm(starts));
  ori::Instr& instr = l.emit(opcode, mods, {}, {});
  l.fn().reshape(instr, 0, slots.size(), 0);
  std::ranges::copy(slots, instr.uses().begin());
  instr.form = repeat == Repeat::PerLane ? ori::Form::PerLane : ori::Form::PerValue;
  return instr;
}

Operand foldedShared(Lowering& l, const Address& address) {
  return address.offset == 0 ? address.base.low() : l.add(address.base.low(), imm(address.offset));
}

Address sharedAddress(Lowering& l, const ptx::Operand& operand) {
  Address address = l.address(operand, ptx::Space::Shared);
  if (l.instr().space() == ptx::Space::Generic) address.base = l.toShared(address.base.low());
  if (address.space != ptx::Space::Shared) throw CompileError(l.line(), "The operand must be in shared memory");
  return address;
}

}  // namespace ptxng::lower
