// Proves an allocation right, after regalloc2's checker. It shares no reasoning with the allocator.
#pragma once

#include "analysis/liveness.h"
#include "regalloc/snapshot.h"

namespace ptxng::regalloc {

/// Follows each value symbolically through copies, swaps, spills and recomputations, along all paths.
class AllocationChecker {
 public:
  /// Remembers the function before allocation.
  explicit AllocationChecker(const ori::Function& fn) : before_(fn), liveness_(fn), resources_(fn.resources) {}

  /// Throws CompileError unless, in the same function after allocation:
  ///  - the blocks, edges and instructions are there in order, and all that was added only moves values;
  ///  - every source, tied source and guard finds its value in its register;
  ///  - runs are adjacent and aligned, and registers are unreserved and within the declared count and the limit;
  ///  - spills stay between the local variables and the end of the frame, and the statistics count them;
  ///  - no result overwrites its instruction's lane mask, and nothing new writes a uniform register in a split warp.
  void check(const ori::Function& fn) const;

 private:
  Snapshot before_;
  analysis::Liveness liveness_;
  ori::Resources resources_;
};

}  // namespace ptxng::regalloc
