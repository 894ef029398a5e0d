// Edits that make room for the code that the allocator adds.
#pragma once

#include "analysis/dominators.h"
#include "ori/function.h"

namespace ptxng::regalloc {

/// `splitEdge`, and the new block is converged if the edge is.
ori::BlockId addEdgeBlock(ori::Function& fn, ori::BlockId from, ori::BlockId to);

/// Gives each edge from a branching block to a join or to phis a block of its own.
void isolateJoinEdges(ori::Function& fn);

/// Where the warp may be split, no copy can gather a uniform run. Such runs get copies in a converged dominator.
void gatherUniformRuns(ori::Function& fn, const analysis::Dominators& dominators);

}  // namespace ptxng::regalloc
