#include "lower/flow_builder.h"

#include <llvm/ADT/DenseMap.h>

#include "analysis/dominators.h"
#include "ori/cfg.h"
#include "support/diagnostics.h"

#include "cubin/format.h"

namespace ptxng::lower {

using ori::Instr;
using ori::Opcode;

/// Resolves the placeholders of one variable at a time.
class PhiPlacer {
 public:
  PhiPlacer(FlowBuilder& builder, std::span<const BlockId> oldIds, size_t oldCount)
      : builder_(builder),
        fn_(builder.fn()),
        dominators_(fn_),
        renamed_(oldCount),
        facts_(fn_.blocks.size()),
        replacements_(fn_.values.size(), kUnreplaced) {
    for (size_t index = 0; index < oldIds.size(); ++index) renamed_[oldIds[index]] = BlockId(index);
    findFrontiers();
  }

  void run() {
    for (const FlowBuilder::VariableState& variable : builder_.variables_) {
      if (variable.placeholders != FlowBuilder::kEndOfList) resolve(variable);
    }
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      std::vector<Instr*>& instrs = fn_.blocks[BlockId(index)].instrs;
      const std::vector<Instr*>& phis = facts_[BlockId(index)].phis;
      instrs.insert(instrs.begin(), phis.begin(), phis.end());
      for (Instr* instr : instrs) replaceInputs(*instr);
    }
  }

 private:
  static constexpr Operand kUnreplaced = {.width = 0};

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
        }
      }
    }
  }

  template <typename Visit>
  void forEachBinding(uint32_t list, Visit visit) const {
    for (; list != FlowBuilder::kEndOfList; list = builder_.bindings_[list].next) {
      const FlowBuilder::Binding& binding = builder_.bindings_[list];
      if (renamed_[binding.block].valid()) visit(renamed_[binding.block], binding.value);
    }
  }

  void resolve(const FlowBuilder::VariableState& variable) {
    ++stamp_;
    file_ = variable.file;
    forEachBinding(variable.assignments, [&](BlockId block, Operand value) {
      facts_[block].assignedStamp = stamp_;
      facts_[block].atExit = value;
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
    while (!pending_.empty()) {
      const BlockId block = pending_.back();
      pending_.pop_back();
      for (const BlockId join : facts_[block].frontier) {
        if (std::exchange(facts_[join].joinStamp, stamp_) != stamp_) pending_.push_back(join);
      }
    }
  }

  /// Climbs the dominator tree to the nearest assignment or join, and remembers the answer along the way.
  Operand atEntry(BlockId start) {
    BlockId block = start;
    while (facts_[block].entryStamp != stamp_ && facts_[block].joinStamp != stamp_ && block.index() != 0 &&
           facts_[dominators_.parent(block)].assignedStamp != stamp_) {
      block = dominators_.parent(block);
    }
    const Operand value = facts_[block].entryStamp == stamp_  ? facts_[block].atEntry
                          : facts_[block].joinStamp == stamp_ ? addPhi(block)
                          : block.index() == 0                ? Operand::undefined(file_)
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

  bool isPlaceholder(Operand operand) const {
    return operand.isValue() && replacements_.contains(operand.value()) && replacements_[operand.value()].width != 0;
  }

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
  IdMap<ori::ValueId, Operand> replacements_;
  std::vector<BlockId> pending_;
  uint32_t stamp_ = 0;
  ori::RegFile file_ = ori::RegFile::Gpr;
};

FlowBuilder::FlowBuilder(ori::Function& fn) : Builder(fn, blockCode_) {
  const BlockId entry = newBlock();
  const BlockId first = newBlock();
  start(entry);
  jump(first);
  start(first);
}

Variable FlowBuilder::newVariable(ori::RegFile file) { return variables_.add(VariableState{.file = file}); }

void FlowBuilder::bind(uint32_t& list, Operand value) {
  bindings_.push_back({current_, value, list});
  list = static_cast<uint32_t>(bindings_.size() - 1);
}

Operand FlowBuilder::get(Variable variable) {
  VariableState& state = variables_[variable];
  if (state.constant.isImm()) return state.constant;
  if (boundHere(state.assignments)) return bindings_[state.assignments].value;
  if (!boundHere(state.placeholders)) bind(state.placeholders, fn().newValue(state.file));
  return bindings_[state.placeholders].value;
}

void FlowBuilder::set(Variable variable, Operand value) {
  if (value.hasModifiers() && !isPredicate(value.file)) {
    throw CompileError(line(), "Internal error: a source modifier was assigned to a variable");
  }
  if (value.hasModifiers() || value.isReg() || isUniform(value.file)) value = copy(value);
  VariableState& state = variables_[variable];
  if (boundHere(state.assignments)) {
    bindings_[state.assignments].value = value.plain();
  } else {
    bind(state.assignments, value.plain());
  }
}

BlockId FlowBuilder::newBlock() { return fn().blocks.add({}); }

void FlowBuilder::start(BlockId block) {
  current_ = block;
  fn().blocks[block].position = started_++;
  fn().blocks[block].cold = cold_;
}

void FlowBuilder::endBlock() {
  fn().blocks[current_].instrs = blockCode_;
  blockCode_.clear();
  current_ = {};
}

void FlowBuilder::jump(BlockId target) {
  emit(Opcode::BRA, {}, {}, {});
  addEdge(fn(), current_, target);
  endBlock();
}

void FlowBuilder::branch(Operand condition, BlockId ifTrue, BlockId ifFalse) {
  if (ifTrue == ifFalse || condition.isImm()) return jump(condition.is(1) ? ifTrue : ifFalse);
  emit(Opcode::BRA, {}, {}, {}).guard() = condition;
  addEdge(fn(), current_, ifTrue);
  addEdge(fn(), current_, ifFalse);
  endBlock();
}

/// `targets` start at index `first`. The depth is logarithmic.
void FlowBuilder::branchByHalves(Operand index, uint32_t first, std::span<const BlockId> targets) {
  if (targets.size() == 1) return jump(targets.front());
  const auto half = static_cast<uint32_t>(targets.size() / 2);
  const BlockId lower = newBlock();
  const BlockId upper = newBlock();
  branch(compare(ori::Mod::LT, ori::Sign::Unsigned, index, ori::imm(first + half)), lower, upper);
  start(lower);
  branchByHalves(index, first, targets.first(half));
  start(upper);
  branchByHalves(index, first + half, targets.subspan(half));
}

void FlowBuilder::branchIndexed(Operand index, std::span<const BlockId> targets) {
  if (fn().options.avoidsJumpTableBank) return branchByHalves(index, 0, targets);
  ori::JumpTable table = {.bankOffset = fn().resources.firstTableByte + jumpTableBytes_};
  jumpTableBytes_ += static_cast<uint32_t>(4 * targets.size());
  if (fn().resources.firstTableByte + jumpTableBytes_ > 0x10000)
    throw CompileError(line(), "The kernel's jump tables exceed 64 KB");
  llvm::SmallDenseMap<uint32_t, uint32_t> edges;
  for (const BlockId target : targets) {
    const auto [edge, added] = edges.try_emplace(target.index(), edges.size());
    if (added) addEdge(fn(), current_, target);
    table.successors.push_back(edge->second);
  }
  Operand place = add(shiftLeft(index, ori::imm(2)), ori::imm(table.bankOffset));
  if (fn().options.relocatable) {
    // The linker puts the tables of a kernel and of all its callees into one bank.
    place = add(place,
                relocated(static_cast<uint32_t>(cubin::RelocationType::Immediate16), {ori::Symbol::Kind::JumpTables}));
  }
  const Operand address = op(Opcode::LDC, {}, {ori::imm(target::kJumpTableBank), place});
  emit(Opcode::BRX, {}, {}, {Vec(address, ori::kZero)}).offset = static_cast<int32_t>(fn().jumpTables.size());
  fn().jumpTables.push_back(std::move(table));
  endBlock();
}

void FlowBuilder::exit() {
  if (fn().options.errorsVisibleAtExit) {
    emit(Opcode::MEMBAR, {ori::Mod::SC, ori::Mod::VC}, {}, {});
    emit(Opcode::ERRBAR, {}, {}, {});
    emit(Opcode::CGAERRBAR, {}, {}, {});
  }
  emit(Opcode::EXIT, {}, {}, {});
  endBlock();
}

void FlowBuilder::ifThen(Operand condition, Code code) {
  const BlockId then = newBlock();
  const BlockId join = newBlock();
  branch(inverted(condition), join, then);
  start(then);
  code();
  if (inBlock()) jump(join);
  start(join);
}

void FlowBuilder::ifElse(Operand condition, Code ifTrue, Code ifFalse) {
  const BlockId then = newBlock();
  const BlockId otherwise = newBlock();
  const BlockId join = newBlock();
  branch(inverted(condition), otherwise, then);
  for (const auto& [block, code] : {std::pair{then, ifTrue}, std::pair{otherwise, ifFalse}}) {
    start(block);
    code();
    if (inBlock()) jump(join);
  }
  start(join);
}

Vec FlowBuilder::unlessRare(Operand condition, const Vec& usual, llvm::function_ref<Vec()> code) {
  const size_t first = variables_.size();
  for (const Operand slot : usual) set(newVariable(slot.file), slot);
  const bool wasCold = cold_;
  const BlockId rare = newBlock();
  const BlockId join = newBlock();
  branch(condition, rare, join);
  cold_ = true;
  start(rare);
  const Vec unusual = code();
  for (size_t slot = 0; slot < usual.size(); ++slot) set(Variable(first + slot), unusual[slot]);
  jump(join);
  cold_ = wasCold;
  start(join);
  Vec result;
  while (result.size() < usual.size()) result.push(get(Variable(first + result.size())));
  return result;
}

void FlowBuilder::doWhile(llvm::function_ref<Operand()> body) {
  const BlockId header = newBlock();
  const BlockId after = newBlock();
  jump(header);
  start(header);
  const Operand again = body();
  branch(again, header, after);
  start(after);
}

void FlowBuilder::atEntry(Code code) {
  appendTo(entryCode_);
  code();
  appendTo(blockCode_);
}

void FlowBuilder::finish() {
  std::vector<Instr*>& entry = fn().blocks[BlockId(0)].instrs;
  entry.insert(entry.begin(), entryCode_.begin(), entryCode_.end());
  const size_t oldCount = fn().blocks.size();
  const std::vector<BlockId> oldIds = sortBlocks(fn());
  PhiPlacer(*this, oldIds, oldCount).run();
}

}  // namespace ptxng::lower
