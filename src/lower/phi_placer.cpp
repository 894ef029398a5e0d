#include <algorithm>

#include "analysis/dominators.h"
#include "lower/flow_builder.h"
#include "ori/slot_map.h"

namespace ptxng::lower {

using ori::Instr;
using ori::Opcode;

/// Resolves the placeholders of one variable at a time.
class PhiPlacer {
 public:
  explicit PhiPlacer(FlowBuilder& builder)
      : builder_(builder),
        fn_(builder.fn()),
        dominators_(fn_),
        facts_(fn_.blocks.size()),
        replacements_(fn_.values.size(), kUnreplaced),
        budget_(kFrontierWork * static_cast<int64_t>(fn_.blocks.size() + builder.bindings_.size()) + kFreeWork) {
    findFrontiers();
  }

  void run() {
    builder_.relieveCrowding(budget_ < 0);
    for (const FlowBuilder::VariableState& variable : builder_.variables_) {
      if (variable.placeholders != FlowBuilder::kEndOfList) resolve(variable);
    }
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      std::vector<Instr*>& instrs = fn_.blocks[BlockId(index)].instrs;
      const std::vector<Instr*>& phis = facts_[BlockId(index)].phis;
      instrs.insert(instrs.begin(), phis.begin(), phis.end());
      for (Instr* instr : instrs) replaceInputs(*instr);
      keepBranchGuarded(fn_.blocks[BlockId(index)]);
    }
  }

 private:
  static constexpr Operand kUnreplaced = {.width = 0};
  /// The frontiers of a deep nest of loops are quadratic. Once they have cost this much for each block and binding,
  /// a variable gets a phi at every merge where it is live.
  static constexpr int64_t kFrontierWork = 16;
  static constexpr int64_t kFreeWork = 100'000;

  /// The stamps say for which variable the values hold.
  struct BlockFacts {
    llvm::SmallVector<BlockId, 2> frontier;
    std::vector<Instr*> phis;
    uint32_t assignedStamp = 0;
    uint32_t joinStamp = 0;
    uint32_t entryStamp = 0;
    Operand atExit;
    Operand atEntry;
  };

  void findFrontiers() {
    for (size_t index = 1; index < fn_.blocks.size(); ++index) {
      const BlockId join(index);
      for (BlockId block : fn_.blocks[join].preds) {
        for (; block != dominators_.parent(join); block = dominators_.parent(block)) {
          auto& frontier = facts_[block].frontier;
          if (!frontier.empty() && frontier.back() == join) break;
          frontier.push_back(join);
          if ((budget_ -= 4) < 0) return;
        }
      }
    }
  }

  template <typename Visit>
  void forEachBinding(uint32_t list, Visit visit) const {
    builder_.forEachBinding(list, [&](const FlowBuilder::Binding& binding) { visit(binding.block, binding.value); });
  }

  void resolve(const FlowBuilder::VariableState& variable) {
    ++stamp_;
    file_ = variable.file;
    firstReached_ = {};
    forEachBinding(variable.assignments, [&](BlockId block, Operand value) {
      facts_[block].assignedStamp = stamp_;
      facts_[block].atExit = value;
      firstReached_ = std::min(firstReached_, builder_.cycles_[block].first);
      pending_.push_back(block);
    });
    if (pending_.size() == 1 && resolveFromOnlyAssignment(variable, pending_.front())) {
      pending_.clear();
      return;
    }
    markJoins();
    forEachBinding(variable.placeholders,
                   [&](BlockId block, Operand placeholder) { replacements_[placeholder.value()] = atEntry(block); });
    while (!pending_.empty()) {
      const BlockId join = pending_.back();
      pending_.pop_back();
      const Instr& phi = *facts_[join].phis.back();
      for (size_t edge = 0; edge < phi.useCount; ++edge) {
        const BlockId pred = fn_.blocks[join].preds[edge];
        phi.use(edge) = facts_[pred].assignedStamp == stamp_ ? facts_[pred].atExit : atEntry(pred);
      }
    }
  }

  bool resolveFromOnlyAssignment(const FlowBuilder::VariableState& variable, BlockId home) {
    bool dominatesAll = true;
    forEachBinding(variable.placeholders, [&](BlockId block, Operand placeholder) {
      dominatesAll = dominatesAll && block != home && dominators_.dominates(home, block);
      replacements_[placeholder.value()] = facts_[home].atExit;
    });
    return dominatesAll;
  }

  void markJoins() {
    while (!pending_.empty() && budget_ >= 0) {
      const BlockId block = pending_.back();
      pending_.pop_back();
      budget_ -= std::ssize(facts_[block].frontier);
      for (const BlockId join : facts_[block].frontier) {
        if (std::exchange(facts_[join].joinStamp, stamp_) != stamp_) pending_.push_back(join);
      }
    }
    pending_.clear();
  }

  bool needsPhi(BlockId block) const {
    return budget_ >= 0 ? facts_[block].joinStamp == stamp_ : fn_.blocks[block].preds.size() > 1;
  }

  /// Climbs the dominator tree to the nearest assignment or join, and remembers the answer along the way.
  Operand atEntry(BlockId start) {
    BlockId block = start;
    const auto isUnreached = [&] { return block < firstReached_ || block.index() == 0; };
    while (facts_[block].entryStamp != stamp_ && !isUnreached() && !needsPhi(block) &&
           facts_[dominators_.parent(block)].assignedStamp != stamp_) {
      block = dominators_.parent(block);
    }
    const Operand value = facts_[block].entryStamp == stamp_ ? facts_[block].atEntry
                          : isUnreached()                    ? Operand::undefined(file_)
                          : needsPhi(block)                  ? addPhi(block)
                                                             : facts_[dominators_.parent(block)].atExit;
    for (BlockId passed = start;; passed = dominators_.parent(passed)) {
      facts_[passed].entryStamp = stamp_;
      facts_[passed].atEntry = value;
      if (passed == block) return value;
    }
  }

  Operand addPhi(BlockId join) {
    Instr& phi = *fn_.newInstr(Opcode::MOV, 1, fn_.blocks[join].preds.size());
    phi.form = ori::Form::Phi;
    phi.line = fn_.blocks[join].instrs.front()->line;
    phi.def() = fn_.newValue(file_);
    fn_.recordDefs(phi);
    facts_[join].phis.push_back(&phi);
    pending_.push_back(join);
    return phi.def();
  }

  /// A condition that another block has made constant must not make the branch look unconditional.
  void keepBranchGuarded(ori::Block& block) const {
    Instr& branch = block.terminator();
    if (branch.opcode != Opcode::BRA || block.succs.size() != 2 || branch.isGuarded()) return;
    block.instrs.pop_back();
    ori::Builder builder(fn_, block.instrs);
    builder.setLine(branch.line);
    branch.guard() = builder.copy(ori::kTrue);
    block.instrs.push_back(&branch);
  }

  bool isPlaceholder(Operand operand) const { return replacements_.lookUp(operand).width != 0; }

  void replaceInputs(const Instr& instr) {
    for (Operand& input : instr.inputs()) {
      if (isPlaceholder(input)) {
        Operand real = input;
        while (isPlaceholder(real)) real = replacements_[real.value()];
        for (Operand link = input; isPlaceholder(link);) link = std::exchange(replacements_[link.value()], real);
        input.retarget(real);
      }
      // Reading a register that was never written may give anything.
      if (input.isUndef() && !instr.isPhi()) input.retarget(zeroOf(input.file));
    }
  }

  FlowBuilder& builder_;
  ori::Function& fn_;
  analysis::Dominators dominators_;
  IdMap<BlockId, BlockId> renamed_;
  IdMap<BlockId, BlockFacts> facts_;
  ori::SlotMap<Operand> replacements_;
  std::vector<BlockId> pending_;
  int64_t budget_;
  BlockId firstReached_;  ///< No assignment of the variable leads to an earlier block.
  uint32_t stamp_ = 0;
  ori::RegFile file_ = ori::RegFile::Gpr;
};

void FlowBuilder::placePhis() { PhiPlacer(*this).run(); }

}  // namespace ptxng::lower
