#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ori/function.h"
#include "ori/slot_map.h"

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
  ori::BlockId home(ori::ValueId value) const { return places_[value].home; }
  size_t valueCount() const { return places_.size(); }

 private:
  struct Places {
    ori::BlockId home;
    ori::BlockId latest;  ///< While searching: the latest block that has read or defined the value.
  };
  /// A value is in one of the lists because the block reads it, or a phi after it does.
  struct Use {
    uint32_t value;
    uint32_t list;
  };

  /// Also finds the homes.
  std::vector<Use> findUsesFromAfar(const ori::Function& fn);
  std::span<const ori::ValueId> list(size_t index) const {
    return {values_.data() + starts_[index], values_.data() + starts_[index + 1]};
  }

  ori::SlotMap<Places> places_;
  /// Two lists for each block, one after another.
  std::vector<ori::ValueId> values_;
  std::vector<uint32_t> starts_;
};

/// Takes `fn.keptLiveness` if that still holds, and otherwise computes it.
std::shared_ptr<const Liveness> takeLiveness(const ori::Function& fn);

/// The block that defines each value.
ori::SlotMap<ori::BlockId> findHomes(const ori::Function& fn);

/// How many slots read each value.
ori::SlotMap<uint32_t> countUses(const ori::Function& fn);

}  // namespace ptxng::analysis
