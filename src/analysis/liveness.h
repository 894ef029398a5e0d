#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ori/function.h"

namespace ptxng::analysis {

/// The SSA values that are live at the ends of each block, in ascending order. A phi's sources are live out of its
/// predecessors, and its result is not live into its block. Time and memory follow the size of the answer.
class Liveness {
 public:
  /// What is not asked for costs nothing, and reads as not live.
  struct Question {
    bool atStarts = true;
    std::optional<ori::RegFile> onlyFile;
  };

  explicit Liveness(const ori::Function& fn) : Liveness(fn, Question()) {}
  Liveness(const ori::Function& fn, Question question);

  std::span<const ori::ValueId> liveIn(ori::BlockId block) const { return list(2 * block.index()); }
  std::span<const ori::ValueId> liveOut(ori::BlockId block) const { return list(2 * block.index() + 1); }
  /// The block that defines `value`; invalid if none does.
  ori::BlockId home(ori::ValueId value) const { return home_[value]; }
  size_t valueCount() const { return home_.size(); }

 private:
  std::span<const ori::ValueId> list(size_t index) const {
    return {values_.data() + starts_[index], values_.data() + starts_[index + 1]};
  }

  IdMap<ori::ValueId, ori::BlockId> home_;
  /// Two lists for each block, one after another.
  std::vector<ori::ValueId> values_;
  std::vector<uint32_t> starts_;
};

/// Takes `fn.keptLiveness` if that still holds, and otherwise computes it.
std::shared_ptr<const Liveness> takeLiveness(const ori::Function& fn);

/// The block that defines each value.
IdMap<ori::ValueId, ori::BlockId> findHomes(const ori::Function& fn);

/// How many slots read each value.
IdMap<ori::ValueId, uint32_t> countUses(const ori::Function& fn);

}  // namespace ptxng::analysis
