// Register allocation; docs/register-allocation.md has the design.
#pragma once

#include "ori/function.h"

namespace ptxng::regalloc {

/// Takes `fn` from Stage::Legal to Stage::Allocated within `resources.registerLimit`, and records what it used.
void allocateRegisters(ori::Function& fn);

}  // namespace ptxng::regalloc
