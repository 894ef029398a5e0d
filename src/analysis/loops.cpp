#include "analysis/loops.h"

namespace ptxng::analysis {

using ori::BlockId;

Loops::Loops(const ori::Function& fn, const Dominators& dominators) : nodes_(fn.blocks.size()) {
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
    if (!pending.empty()) nodes_[header].innermost = header;
    while (!pending.empty()) {
      BlockId block = pending.back();
      pending.pop_back();
      if (innermost(block).valid()) {
        block = innermost(block);
        while (enclosing(block).valid()) block = enclosing(block);
        if (block == header) continue;
        nodes_[block].enclosing = header;
      } else {
        nodes_[block].innermost = header;
      }
      pending.insert(pending.end(), fn.blocks[block].preds.begin(), fn.blocks[block].preds.end());
    }
  }
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    Node& node = nodes_[BlockId(index)];
    if (isHeader(BlockId(index))) {
      node.depth = 1 + (node.enclosing.valid() ? depth(node.enclosing) : 0);
    } else if (node.innermost.valid()) {
      node.depth = depth(node.innermost);
    }
  }
}

bool Loops::contains(BlockId header, BlockId block) const {
  BlockId loop = innermost(block);
  while (loop.valid() && loop > header) loop = enclosing(loop);
  return loop == header;
}

}  // namespace ptxng::analysis
