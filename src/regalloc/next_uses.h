// How soon each live value of one file is read again.
#pragma once

#include <vector>

#include "analysis/loops.h"
#include "ori/function.h"

namespace ptxng::regalloc {

/// Distances in instructions along the shortest path. A phi reads nothing: it passes on the next use of its result.
class NextUses {
 public:
  /// Added for each loop that a path leaves, and for entering cold code.
  static constexpr uint32_t kLoopExit = 1U << 20;
  static constexpr uint32_t kFar = 1U << 30;
  /// The distance of a dead value.
  static constexpr uint32_t kNever = ~0U;

  struct Use {
    ori::ValueId value;
    uint32_t distance;
  };

  NextUses(const ori::Function& fn, const analysis::Loops& loops, ori::RegFile file);

  /// The results of the block's phis, then the values that are live into it.
  std::span<const Use> atEntry(ori::BlockId block) const { return blocks_[block].entry; }
  std::span<const Use> atExit(ori::BlockId block) const { return blocks_[block].exit; }
  /// The most values live at once in the block or, if it is a header, in its loop.
  uint32_t pressure(ori::BlockId block) const { return blocks_[block].pressure; }
  uint32_t peakPressure() const { return peakPressure_; }
  /// The block that defines `value`.
  ori::BlockId home(ori::ValueId value) const { return homes_[value]; }

 private:
  struct BlockUses {
    std::vector<Use> entry;
    std::vector<Use> exit;
    uint32_t pressure = 0;
  };

  void measureBlock(const ori::Block& block, ori::RegFile file, BlockUses& uses);
  bool pullFromSuccessors(const ori::Function& fn, const analysis::Loops& loops, ori::BlockId id);

  IdMap<ori::BlockId, BlockUses> blocks_;
  IdMap<ori::ValueId, ori::BlockId> homes_;
  IdMap<ori::ValueId, uint32_t> scratch_;  ///< `kNever` between uses.
  uint32_t peakPressure_ = 0;
};

}  // namespace ptxng::regalloc
