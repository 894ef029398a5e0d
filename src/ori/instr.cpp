#include "ori/instr.h"

#include "ori/handles.h"

namespace ptxng::ori {

Effects adjustedEffects(const Instr& instr) {
  const Effects usual = traits(instr.opcode).effects;
  const bool staged = instr.isStaged();
  // Other lanes wait for this one at a masked operation, whether or not it needs the result.
  const bool isVolatile = usual.isVolatile || instr.flags.isVolatile || instr.form == Form::Masked;
  return {.reads = usual.mayFault && instr.mods.has(Mod::CONSTANT) ? uint8_t{kNoMemory} : usual.reads,
          .writes = usual.writes,
          .orders = usual.orders || instr.flags.awaited || (staged && !takesHandle(instr.opcode)),
          .convergent = usual.convergent || staged,
          .isVolatile = isVolatile || (usual.mayFault && instr.mods.has(Mod::STRONG)),
          .control = usual.control || instr.flags.anchored,
          .mayFault = usual.mayFault || (instr.opcode == Opcode::LDC && !instr.use(1).is(0))};
}

}  // namespace ptxng::ori
