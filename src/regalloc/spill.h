#pragma once

#include "analysis/loops.h"
#include "ori/function.h"
#include "regalloc/next_uses.h"
#include "regalloc/spill_log.h"

namespace ptxng::regalloc {

/// Brings the number of live values of `file` down to `budget`, or to what a single instruction needs, and keeps the
/// function in SSA form. Predicates go to general registers, and those to values of `kSlotFile`.
/// With a budget of 0, no value stays in its register from one instruction to the next. Needs `isolateJoinEdges`.
/// With `wholeRuns`, the registers of a wide access to tensor memory are given up together.
void spill(ori::Function& fn, const analysis::Dominators& dominators, const analysis::Loops& loops, ori::RegFile file,
           uint32_t budget, const NextUses& uses, SpillLog* log = nullptr, bool wholeRuns = false);

}  // namespace ptxng::regalloc
