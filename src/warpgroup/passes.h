// The phases for wgmma and setmaxnreg; docs/wgmma.md explains how they fit together.
#pragma once

#include "ori/function.h"

namespace ptxng::warpgroup {

/// Ties each product's sums to its results, and gives it its descriptors and its predicate in uniform registers.
/// Does the latter for tensor memory too.
void bindOperands(ori::Function& fn);

/// Lets each setmaxnreg take effect between two blocks, or removes them all if the code cannot keep to their counts.
void planRegisterChanges(ori::Function& fn);

/// On allocated code in its final order: forms the machine's groups of products, and adds a wait wherever a register
/// of an unfinished one would be touched. Also makes each request for registers repeat until it is granted.
void finishWarpgroupCode(ori::Function& fn);

/// The last of these jobs alone.
void repeatRegisterRequests(ori::Function& fn);

}  // namespace ptxng::warpgroup
