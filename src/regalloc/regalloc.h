// Register allocation; docs/register-allocation.md has the design.
#pragma once

#include "ori/function.h"

namespace ptxng::regalloc {

/// Takes `fn` from Stage::Legal to Stage::Allocated within `resources.registerLimit`, and records what it used.
void allocateRegisters(ori::Function& fn);

/// The allocator's last step: drops each copy whose register already holds what it would get.
void dropRedundantCopies(ori::Function& fn);

/// Turns the two copies that zero an aligned pair of registers into one CS2R.
void zeroPairsAtOnce(ori::Function& fn);

}  // namespace ptxng::regalloc
