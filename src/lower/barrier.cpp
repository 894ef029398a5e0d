// The barriers of a block.
#include "lower/lowering.h"

namespace ptxng::lower {

/// The result is a Masked BAR with all lanes as its mask. A reduction has its results until src/warp adds the B2R.
void lowerBarrier(Lowering& l) {
  using enum ptx::Mod;
  const bool reduces = l.has(Red);
  const size_t first = reduces ? 1 : 0;
  const bool hasThreadCount = l.operandCount() == (reduces ? 4 : 2);
  const Operand number = l.read32(first);
  const Operand threads = hasThreadCount ? l.read32(first + 1) : kZero;
  const Operand allLanes = imm(~0U);
  const bool aligned = l.instr().opcode == ptx::Opcode::Bar || l.has(Aligned);
  // Without collective regions, ptxas defers only reductions, and where the whole warp arrives at one instruction.
  const bool defers =
      l.supports(Feature::DeferredBarriers) && (aligned || reduces || l.supports(Mnemonic::ENDCOLLECTIVE));
  const Mod deferral = defers ? Mod::DEFER_BLOCKING : Mod::None;

  if (reduces) {
    const Operand count = l.has(Popc) ? l.fn().newValue() : kZero;
    const Operand verdict = l.has(Popc) ? kTrue : l.newPredicate();
    const Mod operation = l.has(Popc) ? Mod::POPC : l.has(And) ? Mod::AND : Mod::OR;
    l.emit(Opcode::BAR, {Mod::RED, operation, deferral}, {count, verdict},
           {number, threads, l.read32(l.operandCount() - 1), allLanes});
  } else {
    l.emit(Opcode::BAR, l.has(Arrive) ? Mods{Mod::ARV} : Mods{Mod::SYNC, deferral}, {}, {number, threads, allLanes});
  }
  ori::Instr& barrier = l.last();
  barrier.form = ori::Form::Masked;
  barrier.flags.aligned = aligned;
  if (reduces) l.result(barrier.def(l.has(Popc) ? 0 : 1));
}

}  // namespace ptxng::lower
