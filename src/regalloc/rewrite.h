#pragma once

#include "regalloc/assign.h"

namespace ptxng::regalloc {

/// Replaces values by their registers, and phis, tied sources and scattered runs by the copies that they still need.
/// Sets the stage, the register count, the frame size and the spill statistics.
void writeRegisters(ori::Function& fn, const analysis::Loops& loops, const Webs& webs, const Assignment& assignment);

}  // namespace ptxng::regalloc
