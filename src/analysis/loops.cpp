#include "analysis/loops.h"

namespace ptxng::analysis {

using ori::BlockId;

Loops::Loops(const ori::Function& fn, const Dominators& dominators)
    : nodes_(fn.blocks.size()), nest_(fn.blocks.size()) {
  // Inner headers come later, so walking backwards finds inner loops first, and outer walks hop over them.
  std::vector<BlockId> pending;
  for (size_t index = fn.blocks.size(); index-- > 0;) {
    const BlockId header(index);
    for (const BlockId pred : fn.blocks[header].preds) {
      if (pred < header) continue;
      if (dominators.dominates(header, pred)) {
        pending.push_back(pred);
      } else {
        irreducible_ = true;
      }
    }
    if (!pending.empty()) nodes_[header].innermost = nodes_[header].outer = header;
    while (!pending.empty()) {
      BlockId block = pending.back();
      pending.pop_back();
      if (innermost(block).valid()) {
        block = outermostSoFar(innermost(block));
        if (block == header) continue;
        nodes_[block].enclosing = nodes_[block].outer = header;
        nodes_[header].size += nodes_[block].size;
      } else {
        nodes_[block].innermost = header;
      }
      pending.insert(pending.end(), fn.blocks[block].preds.begin(), fn.blocks[block].preds.end());
    }
  }
  numberLoops();
}

BlockId Loops::outermostSoFar(BlockId header) {
  while (nodes_[header].outer != header) header = nodes_[header].outer = nodes_[nodes_[header].outer].outer;
  return header;
}

void Loops::numberLoops() {
  uint32_t nextOutermost = 0;
  for (size_t index = 0; index < nodes_.size(); ++index) {
    const BlockId block(index);
    Node& node = nodes_[block];
    if (isHeader(block)) {
      if (node.enclosing.valid()) nest_.attach(block, node.enclosing);
      uint32_t& next = node.enclosing.valid() ? nodes_[node.enclosing].nextInner : nextOutermost;
      node.first = std::exchange(next, next + node.size);
      node.nextInner = node.first + 1;
    }
    if (node.innermost.valid()) node.depth = 1 + nest_.depth(node.innermost);
  }
}

BlockId Loops::outermostLeft(BlockId from, BlockId to) const {
  const auto isLeft = [&](BlockId header) { return !contains(header, to); };
  return innermost(from).valid() && isLeft(innermost(from)) ? nest_.climbWhile(innermost(from), isLeft) : BlockId();
}

}  // namespace ptxng::analysis
