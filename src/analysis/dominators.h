#pragma once

#include <span>
#include <vector>

#include "ori/function.h"
#include "support/ancestors.h"

namespace ptxng::analysis {

/// The dominator tree. The blocks must be sorted.
class Dominators {
 public:
  explicit Dominators(const ori::Function& fn);

  /// Invalid for the entry.
  ori::BlockId parent(ori::BlockId block) const { return tree_.parent(block); }
  /// Every block dominates itself.
  bool dominates(ori::BlockId above, ori::BlockId below) const {
    return nodes_[below].first - nodes_[above].first < nodes_[above].size;
  }
  ori::BlockId nearestCommon(ori::BlockId a, ori::BlockId b) const;
  /// Each block, followed at once by all that it dominates.
  std::span<const ori::BlockId> preorder() const { return preorder_; }

 private:
  struct Node {
    uint32_t first = 0;
    uint32_t size = 1;
  };

  ori::BlockId meetWhileBuilding(ori::BlockId a, ori::BlockId b) const;
  void numberInPreorder();

  Ancestors<ori::BlockId> tree_;
  IdMap<ori::BlockId, Node> nodes_;
  std::vector<ori::BlockId> preorder_;
};

}  // namespace ptxng::analysis
