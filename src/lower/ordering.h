// The memory model: what surrounds a strong access.
#pragma once

#include "lower/lowering.h"

namespace ptxng::lower {

/// SM, GPU or SYS for the instruction's scope, which is `.gpu` if it names none. It goes with Mod::STRONG.
Mod strongScope(const Lowering& l);

/// `strength` is ALL or SC, and `scope` one of `strongScope`'s.
void emitMemoryBarrier(Lowering& l, Mod strength, Mod scope);

/// Call before the access. Does nothing unless the instruction is `.release` or `.acq_rel`.
void releaseBefore(Lowering& l);

/// Call once the access is the last instruction. Does nothing unless it is `.acquire` or `.acq_rel`.
void acquireAfter(Lowering& l);

}  // namespace ptxng::lower
