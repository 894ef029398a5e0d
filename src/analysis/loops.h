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
  bool contains(ori::BlockId header, ori::BlockId block) const {
    return innermost(block).valid() && isHeader(header) &&
           nodes_[innermost(block)].first - nodes_[header].first < nodes_[header].size;
  }
  /// The header of the largest loop that holds `from` and not `to`; invalid if there is none.
  ori::BlockId outermostLeft(ori::BlockId from, ori::BlockId to) const;
  bool hasIrreducibleCycle() const { return irreducible_; }

 private:
  struct Node {
    ori::BlockId innermost;
    ori::BlockId enclosing;
    ori::BlockId outer;  ///< While loops are being found: the header itself, or that of some loop around it.
    uint32_t depth = 0;
    /// A header's loop and those within it have the `size` numbers from `first`.
    uint32_t first = 0;
    uint32_t size = 1;
    uint32_t nextInner = 0;
  };

  ori::BlockId outermostSoFar(ori::BlockId header);
  void numberLoops();

  IdMap<ori::BlockId, Node> nodes_;
  Ancestors<ori::BlockId> nest_;
  bool irreducible_ = false;
};

}  // namespace ptxng::analysis
