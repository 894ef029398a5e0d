#include "ori/instr.h"

#include "ori/handles.h"

namespace ptxng::ori {

Effects adjustedEffects(const Instr& instr) {
  Effects effects = traits(instr.opcode).effects;
  if (effects.mayFault) {
    if (instr.mods.has(Mod::CONSTANT)) effects.reads = kNoMemory;
    if (instr.mods.has(Mod::STRONG)) effects.isVolatile = true;
  }
  if (instr.opcode == Opcode::LDC && !instr.use(1).is(0)) effects.mayFault = true;
  if (instr.flags.isVolatile) effects.isVolatile = true;
  if (instr.flags.awaited) effects.orders = true;
  if (instr.flags.anchored) effects.control = true;
  // Other lanes wait for this one there, whether or not it needs the result.
  if (instr.form == Form::Masked) effects.isVolatile = true;
  if (instr.isStaged()) effects.convergent = true;
  if (instr.isStaged() && !takesHandle(instr.opcode)) effects.orders = true;
  return effects;
}

}  // namespace ptxng::ori
