// multimem.ld_reduce. The address alone makes a store or a reduction reach all devices, so those are ordinary ones.
#include "lower/atomic.h"
#include "lower/packing.h"

namespace ptxng::lower {

void lowerMultimemLoad(Lowering& l) {
  const uint32_t bytes = bytesOf(l.type()) * l.instr().vectorSize;
  const bool widens = l.has(ptx::Mod::AccF32) || l.has(ptx::Mod::AccF16);
  Mods mods = {Mod::E, widens ? Mod::F32ADD : atomicOperation(l), Mod::STRONG, Mod::SYS};
  if (const Mod type = floatVectorType(l); type != Mod::None) {
    mods.add(type).add(Mod::RN);
  } else if (isSigned(l.type())) {
    mods.add(bytes == 8 ? Mod::S64 : Mod::S32);
  } else {
    mods.add(bytes == 8 ? Mod::N64 : Mod::N32);
  }
  const Address address = l.address(l.operand(1), ptx::Space::Global);
  if (address.space != ptx::Space::Global) throw CompileError(l.line(), "The operand must be in global memory");
  const Vec value = l.newValues(bytes / 4);
  ori::Instr& load = l.emit(Opcode::LDG, mods, {value}, {address.base});
  load.offset = address.offset;
  if (l.has(ptx::Mod::Acquire)) {
    load.flags.awaited = true;
    l.emit(Opcode::CCTL, {Mod::IVALL}, {}, {});
  }
  if (l.instr().vectorSize > 1) return writeUnpacked(l, l.elements(0), value, l.type());
  l.write(l.elements(0).front(), value, l.type());
}

}  // namespace ptxng::lower
