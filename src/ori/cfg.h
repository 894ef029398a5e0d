// Edits to the control-flow graph that keep edges and phis in step.
#pragma once

#include "ori/function.h"

namespace ptxng::ori {

void addEdge(Function& fn, BlockId from, BlockId to);

/// Forgets that `pred` leads to `block`, in its predecessors and its phis. The caller mends `pred`'s successors.
void removePredecessor(Function& fn, BlockId block, BlockId pred);

/// Puts a new block, holding only a BRA, on the edge. Call `sortBlocks` before the phase ends.
BlockId splitEdge(Function& fn, BlockId from, BlockId to);

bool hasCycle(const Function& fn);

/// Drops unreachable blocks and renumbers the rest, so that only the back edges of loops lead to a block that is not
/// later. Among such orders it stays closest to the blocks' `position`. Returns their old ids, in the new order.
std::vector<BlockId> sortBlocks(Function& fn);

/// Keeps the blocks of `order`, in that order. No kept block may have an edge to or from a dropped one.
void renumberBlocks(Function& fn, std::span<const BlockId> order);

}  // namespace ptxng::ori
