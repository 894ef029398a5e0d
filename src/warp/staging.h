// Instructions whose sources pass through the reserved uniform registers (`Form::PerLane` and `Form::PerValue`).
#pragma once

#include "ori/function.h"

namespace ptxng::warp {

/// Once uniform values are known, and while elections still have their masks: gives each instruction that may have to
/// repeat two predicates as results, for its loop.
void planStaging(ori::Function& fn);

/// After allocation: writes the copies and the loops.
void expandStaging(ori::Function& fn);

}  // namespace ptxng::warp
