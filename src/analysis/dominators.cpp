#include "analysis/dominators.h"

namespace ptxng::analysis {

using ori::BlockId;

Dominators::Dominators(const ori::Function& fn) : nodes_(fn.blocks.size()), preorder_(fn.blocks.size()) {
  const size_t count = fn.blocks.size();
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t index = 1; index < count; ++index) {
      const BlockId block(index);
      BlockId common;
      // Latest first: a ladder of early exits is then climbed once, not once for each rung.
      const auto& preds = fn.blocks[block].preds;
      for (size_t edge = preds.size(); edge-- > 0;) {
        const BlockId pred = preds[edge];
        if (pred.index() != 0 && !parent(pred).valid()) continue;
        common = common.valid() ? nearestCommon(common, pred) : pred;
      }
      changed |= std::exchange(nodes_[block].parent, common) != common;
    }
  }

  for (size_t index = count; index-- > 1;) nodes_[parent(BlockId(index))].size += nodes_[BlockId(index)].size;
  IdMap<BlockId, uint32_t> nextChild(count, 1);
  preorder_[0] = BlockId(0);
  for (size_t index = 1; index < count; ++index) {
    Node& node = nodes_[BlockId(index)];
    node.first = nodes_[node.parent].first + nextChild[node.parent];
    nextChild[node.parent] += node.size;
    preorder_[node.first] = BlockId(index);
  }
}

BlockId Dominators::nearestCommon(BlockId a, BlockId b) const {
  while (a != b) {
    if (a < b) std::swap(a, b);
    a = parent(a);
  }
  return a;
}

}  // namespace ptxng::analysis
