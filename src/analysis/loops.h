#pragma once

#include "analysis/dominators.h"

namespace ptxng::analysis {

/// The natural loops, each named by its header. A cycle with several entries is no loop here.
class Loops {
 public:
  Loops(const ori::Function& fn, const Dominators& dominators);

  /// The header of the innermost loop that holds `block`; invalid outside loops. A header is in its own loop.
  ori::BlockId innermost(ori::BlockId block) const { return nodes_[block].innermost; }
  /// The header of the loop around this header's loop.
  ori::BlockId enclosing(ori::BlockId header) const { return nodes_[header].enclosing; }
  bool isHeader(ori::BlockId block) const { return innermost(block) == block; }
  uint32_t depth(ori::BlockId block) const { return nodes_[block].depth; }
  bool contains(ori::BlockId header, ori::BlockId block) const;
  bool hasIrreducibleCycle() const { return irreducible_; }

 private:
  struct Node {
    ori::BlockId innermost;
    ori::BlockId enclosing;
    uint32_t depth = 0;
  };

  IdMap<ori::BlockId, Node> nodes_;
  bool irreducible_ = false;
};

}  // namespace ptxng::analysis
