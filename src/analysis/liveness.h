#pragma once

#include <span>
#include <vector>

#include "ori/function.h"

namespace ptxng::analysis {

/// The SSA values that are live at the ends of each block, in ascending order. A phi's sources are live out of its
/// predecessors, and its result is not live into its block. Time and memory follow the size of the answer.
class Liveness {
 public:
  explicit Liveness(const ori::Function& fn);

  std::span<const ori::ValueId> liveIn(ori::BlockId block) const { return list(2 * block.index()); }
  std::span<const ori::ValueId> liveOut(ori::BlockId block) const { return list(2 * block.index() + 1); }
  /// The block that defines `value`; invalid if none does.
  ori::BlockId home(ori::ValueId value) const { return home_[value]; }

 private:
  std::span<const ori::ValueId> list(size_t index) const {
    return {values_.data() + starts_[index], values_.data() + starts_[index + 1]};
  }

  IdMap<ori::ValueId, ori::BlockId> home_;
  /// Two lists for each block, one after another.
  std::vector<ori::ValueId> values_;
  std::vector<uint32_t> starts_;
};

/// The block that defines each value.
IdMap<ori::ValueId, ori::BlockId> findHomes(const ori::Function& fn);

/// How many slots read each value.
IdMap<ori::ValueId, uint32_t> countUses(const ori::Function& fn);

}  // namespace ptxng::analysis
