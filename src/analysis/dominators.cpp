#include "analysis/dominators.h"

#include <algorithm>
#include <numeric>

namespace ptxng::analysis {

using ori::BlockId;

namespace {

/// The simple method of Lengauer and Tarjan. Its nodes are the blocks' numbers in a depth-first search.
class SemiDominators {
 public:
  explicit SemiDominators(const ori::Function& fn) : fn_(fn), numbers_(fn.blocks.size(), kNone) { search(); }

  IdMap<BlockId, BlockId> findParents() && {
    for (uint32_t node = nodes_.size(); node-- > 1;) {
      Node& own = nodes_[node];
      for (const BlockId pred : fn_.blocks[own.block].preds)
        own.semi = std::min(own.semi, nodes_[leastAbove(numbers_[pred])].semi);
      own.nextWaiting = std::exchange(nodes_[own.semi].firstWaiting, node);
      own.linked = own.parent;
      for (uint32_t waiting = std::exchange(nodes_[own.parent].firstWaiting, kNone); waiting != kNone;
           waiting = nodes_[waiting].nextWaiting) {
        const uint32_t least = leastAbove(waiting);
        nodes_[waiting].dominator = nodes_[least].semi < nodes_[waiting].semi ? least : own.parent;
      }
    }
    IdMap<BlockId, BlockId> parents(nodes_.size());
    for (Node& node : std::span(nodes_).subspan(1)) {
      if (node.dominator != node.semi) node.dominator = nodes_[node.dominator].dominator;
      parents[node.block] = nodes_[node.dominator].block;
    }
    return parents;
  }

 private:
  static constexpr uint32_t kNone = ~0U;

  struct Node {
    BlockId block;
    uint32_t parent;
    uint32_t semi;
    uint32_t least;  ///< The node with the least `semi` on the way up to `linked`.
    uint32_t linked = kNone;
    uint32_t dominator = 0;
    uint32_t firstWaiting = kNone;
    uint32_t nextWaiting = kNone;
  };

  void search() {
    std::vector<std::pair<BlockId, uint32_t>> pending = {{BlockId(0), 0}};
    while (!pending.empty()) {
      const auto [block, parent] = pending.back();
      pending.pop_back();
      if (numbers_[block] != kNone) continue;
      const uint32_t number = numbers_[block] = nodes_.size();
      nodes_.push_back({block, parent, number, number});
      for (const BlockId succ : fn_.blocks[block].succs) pending.emplace_back(succ, number);
    }
  }

  uint32_t leastAbove(uint32_t start) {
    for (uint32_t node = start; nodes_[node].linked != kNone; node = nodes_[node].linked) path_.push_back(node);
    for (; !path_.empty(); path_.pop_back()) {
      Node& own = nodes_[path_.back()];
      const Node& above = nodes_[own.linked];
      if (above.linked == kNone) continue;
      if (nodes_[above.least].semi < nodes_[own.least].semi) own.least = above.least;
      own.linked = above.linked;
    }
    return nodes_[start].least;
  }

  const ori::Function& fn_;
  IdMap<BlockId, uint32_t> numbers_;
  std::vector<Node> nodes_;
  std::vector<uint32_t> path_;
};

}  // namespace

Dominators::Dominators(const ori::Function& fn) : tree_(fn.blocks.size()), preorder_(fn.blocks.size()) {
  const size_t count = fn.blocks.size();
  llvm::SmallVector<std::pair<BlockId, BlockId>> backEdges;
  for (size_t index = 1; index < count; ++index) {
    const BlockId block(index);
    BlockId common;
    for (const BlockId pred : fn.blocks[block].preds) {
      if (pred >= block) {
        backEdges.emplace_back(pred, block);
      } else {
        common = common.valid() ? meetWhileBuilding(common, pred) : pred;
      }
    }
    tree_.attach(block, common);
  }
  numberInPreorder();
  // Only the back edge of an irreducible cycle can lead past a dominator.
  if (std::ranges::all_of(backEdges, [&](auto edge) { return dominates(parent(edge.second), edge.first); })) return;
  const IdMap<BlockId, BlockId> parents = SemiDominators(fn).findParents();
  for (size_t index = 1; index < count; ++index) tree_.attach(BlockId(index), parents[BlockId(index)]);
  numberInPreorder();
}

void Dominators::numberInPreorder() {
  const size_t count = preorder_.size();
  nodes_.assign(count);
  for (size_t index = count; index-- > 1;) nodes_[parent(BlockId(index))].size += nodes_[BlockId(index)].size;
  IdMap<BlockId, uint32_t> nextChild(count, 1);
  preorder_[0] = BlockId(0);
  for (size_t index = 1; index < count; ++index) {
    const BlockId block(index);
    Node& node = nodes_[block];
    node.first = nodes_[parent(block)].first + nextChild[parent(block)];
    nextChild[parent(block)] += node.size;
    preorder_[node.first] = block;
  }
}

BlockId Dominators::meetWhileBuilding(BlockId a, BlockId b) const {
  while (a != b) {
    if (a < b) std::swap(a, b);
    a = parent(tree_.climbWhile(a, [&](BlockId above) { return above > b; }));
  }
  return a;
}

BlockId Dominators::nearestCommon(BlockId a, BlockId b) const {
  return dominates(a, b) ? a : parent(tree_.climbWhile(a, [&](BlockId above) { return !dominates(above, b); }));
}

}  // namespace ptxng::analysis
