// Builds control flow and SSA form from code that assigns to variables.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include "ori/builder.h"

namespace ptxng::lower {

using ori::BlockId;
using ori::Operand;
using ori::Vec;

/// One assignable slot.
using Variable = Id<struct SsaVariableTag>;

/// Reading a variable that the current block has not set gives a placeholder; `finish` places the phis (at iterated
/// dominance frontiers, only those that something reads) and replaces the placeholders.
class FlowBuilder : public ori::Builder {
 public:
  explicit FlowBuilder(ori::Function& fn);

  Variable newVariable(ori::RegFile file = ori::RegFile::Gpr);
  Operand get(Variable variable);
  /// Of all modifiers only a predicate's inversion is allowed.
  void set(Variable variable, Operand value);

  /// A block is filled once, between `start` and the call that ends it. Blocks keep the order of their starts.
  BlockId newBlock();
  void start(BlockId block);
  bool inBlock() const { return current_.valid(); }
  void keepRolled() { fn().blocks[current_].keepRolled = true; }
  void jump(BlockId target);
  void branch(Operand condition, BlockId ifTrue, BlockId ifFalse);
  void branchIndexed(Operand index, std::span<const BlockId> targets);
  void exit();
  /// What follows a MEMBAR that reaches beyond the block.
  void awaitErrors();

  using Code = llvm::function_ref<void()>;
  void ifThen(Operand condition, Code code);
  void ifElse(Operand condition, Code ifTrue, Code ifFalse);
  /// `usual`, except where `condition` holds: there it is what `code` computes, in blocks that are laid out last.
  Vec unlessRare(Operand condition, const Vec& usual, llvm::function_ref<Vec()> code);
  /// Runs `body` until the predicate that it returns is false.
  void doWhile(llvm::function_ref<Operand()> body);

  /// Emits straight-line code that reads no variable into the entry block.
  void atEntry(Code code);

  void finish();

 protected:
  /// Whether this block has read or set it.
  bool isKnownHere(Variable variable) const {
    return boundHere(variables_[variable].assignments) || boundHere(variables_[variable].placeholders);
  }
  void endBlock();
  /// Throws CompileError if the function has outgrown its limit.
  void checkSize() const;
  /// Promises that `variable` holds nothing else anywhere, so that other blocks see the constant at once.
  void fixConstant(Variable variable, Operand constant) { variables_[variable].constant = constant; }

 private:
  friend class Crowding;
  friend class PhiPlacer;

  void branchByHalves(Operand index, uint32_t first, std::span<const BlockId> targets);

  /// What a variable holds at one end of a block. Each variable has a list of these for each end.
  struct Binding {
    BlockId block;
    Operand value;
    uint32_t next;
    uint32_t position;  ///< Among the block's instructions: that of the first read, or of the last assignment.
  };
  /// The stretch of sorted blocks that overlapping back edges cover; without any, one block.
  struct Cycle {
    BlockId first;
    BlockId last;
  };
  static constexpr uint32_t kEndOfList = ~0U;

  struct VariableState {
    ori::RegFile file;
    Operand constant;
    uint32_t assignments = kEndOfList;
    uint32_t placeholders = kEndOfList;
  };

  bool boundHere(uint32_t list) const { return list != kEndOfList && bindings_[list].block == current_; }
  void bind(uint32_t& list, Operand value);
  [[noreturn]] void failAsTooLarge(uint32_t limit, std::string_view what) const;

  /// For `finish`, which has dropped the unreachable blocks.
  template <typename Visit>
  void forEachBinding(uint32_t list, Visit visit) const {
    for (; list != kEndOfList; list = bindings_[list].next) {
      if (bindings_[list].block.valid()) visit(bindings_[list]);
    }
  }
  void findCycles();
  /// Where each live variable will get a phi at every merge, fewer of them are tolerated.
  void relieveCrowding(bool phisEverywhere);
  void placePhis();

  std::vector<ori::Instr*> entryCode_;
  std::vector<ori::Instr*> blockCode_;
  IdMap<Variable, VariableState> variables_;
  std::vector<Binding> bindings_;
  IdMap<BlockId, Cycle> cycles_;
  BlockId current_;
  size_t finishedInstrs_ = 0;
  uint32_t started_ = 0;
  uint32_t jumpTableBytes_ = 0;
  bool cold_ = false;
};

}  // namespace ptxng::lower
