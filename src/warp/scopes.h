// The places where lanes could wait for each other.
#pragma once

#include <span>
#include <vector>

#include "ori/function.h"

namespace ptxng::warp {

using ori::BlockId;

/// Gives each loop one back edge, and one entry from a block that leads nowhere else.
void normalizeLoops(ori::Function& fn);

/// For each block between the ends of a back edge, as every block of a cycle is: the last block of the stretch that
/// such edges cover. Invalid for the others.
IdMap<BlockId, BlockId> findCycleEnds(const ori::Function& fn);

/// Whether lanes that get there do nothing but exit.
bool onlyExits(const ori::Function& fn, BlockId block);

/// Lines the blocks up so that each is followed by those that it dominates, and each loop's exits come after the loop.
///
/// A scope is a stretch of that line, named by its join: a block where paths merge or a loop is left. It runs from the
/// end of the join's head, where a BSSY would stand, to the start of the join, where its BSYNC would. Scopes nest, and
/// no edge enters one except through its head. Loops must be normalized.
class Scopes {
 public:
  explicit Scopes(const ori::Function& fn);

  std::span<const BlockId> order() const { return order_; }
  /// In `order`, counting from 1.
  int32_t place(BlockId block) const { return nodes_[block].place; }
  /// Its nearest dominator that is in no loop that the block is outside of.
  BlockId head(BlockId block) const { return nodes_[block].head; }
  int32_t start(BlockId block) const { return place(head(block)); }
  bool isJoin(BlockId block) const { return nodes_[block].isJoin; }
  /// Whether the block's head had to be moved out of a cycle.
  bool followsLoop(BlockId block) const { return nodes_[block].followsLoop; }
  bool hasIrreducibleCycle() const { return irreducible_; }

  /// The innermost scope around a block's instructions, and so around the scope that ends there. May be invalid.
  BlockId around(BlockId block) const { return nodes_[block].around; }

  /// Calls `visit` with each scope that the edge leaves without passing its join, innermost first.
  template <typename Visit>
  void forEachEscaped(BlockId from, BlockId to, Visit visit) const {
    for (BlockId scope = nodes_[from].aroundBranch; scope.valid() && !receives(scope, to); scope = around(scope)) {
      visit(scope);
    }
  }

 private:
  struct Node {
    BlockId head;
    BlockId around;
    BlockId aroundBranch;
    int32_t place = 0;
    bool isJoin = false;
    bool followsLoop = false;
  };

  bool receives(BlockId scope, BlockId block) const {
    return start(scope) < place(block) && place(block) <= place(scope);
  }
  void findHeads(const ori::Function& fn);
  void lineUp();
  void dropScopesEnteredSideways(const ori::Function& fn);

  IdMap<BlockId, Node> nodes_;
  std::vector<BlockId> order_;
  bool irreducible_ = false;
};

}  // namespace ptxng::warp
