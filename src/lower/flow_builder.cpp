#include "lower/flow_builder.h"

#include <llvm/ADT/DenseMap.h>

#include "ori/cfg.h"
#include "support/diagnostics.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include "cubin/format.h"
#include "support/limits.h"

namespace ptxng::lower {

using ori::Instr;
using ori::Opcode;

FlowBuilder::FlowBuilder(ori::Function& fn) : Builder(fn, blockCode_) {
  const BlockId entry = newBlock();
  const BlockId first = newBlock();
  start(entry);
  jump(first);
  start(first);
}

Variable FlowBuilder::newVariable(ori::RegFile file) {
  if (variables_.size() >= limits::kLoweredWords)
    failAsTooLarge(limits::kLoweredWords, "words of registers and parameters");
  return variables_.add(VariableState{.file = file});
}

void FlowBuilder::checkSize() const {
  if (finishedInstrs_ + blockCode_.size() > limits::kLoweredInstructions)
    failAsTooLarge(limits::kLoweredInstructions, "machine instructions");
}

void FlowBuilder::failAsTooLarge(uint32_t limit, std::string_view what) const {
  throw CompileError(line(), fmt::format("Function '{}' exceeds the limit of {} {}", fn().name, limit, what));
}

void FlowBuilder::bind(uint32_t& list, Operand value) {
  append(bindings_, {current_, value, list, static_cast<uint32_t>(blockCode_.size())});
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
    bindings_[state.assignments].position = blockCode_.size();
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
  finishedInstrs_ += blockCode_.size();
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
  // Nothing could tell that the lanes of such a BRX stay together.
  if (llvm::all_equal(targets)) return jump(targets.front());
  ori::JumpTable table = {.bankOffset = fn().resources.firstTableByte + jumpTableBytes_};
  constexpr uint64_t kBankBytes = 0x10000;
  constexpr size_t kMostListedTargets = 0x3ffb;  // In one record of the cubin.
  if (fn().options.avoidsJumpTableBank || targets.size() > kMostListedTargets ||
      table.bankOffset + 4 * targets.size() > kBankBytes)
    return branchByHalves(index, 0, targets);
  jumpTableBytes_ += static_cast<uint32_t>(4 * targets.size());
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

void FlowBuilder::awaitErrors() {
  emit(Opcode::ERRBAR, {}, {}, {});
  if (fn().target->has(target::Feature::Clusters)) emit(Opcode::CGAERRBAR, {}, {}, {});
}

void FlowBuilder::exit() {
  if (fn().options.errorsVisibleAtExit) {
    emit(Opcode::MEMBAR, {ori::Mod::SC, ori::Mod::VC}, {}, {});
    awaitErrors();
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
  IdMap<BlockId, BlockId> renamed(fn().blocks.size());
  for (const auto [index, old] : llvm::enumerate(sortBlocks(fn()))) renamed[old] = BlockId(index);
  for (Binding& binding : bindings_) binding.block = renamed[binding.block];
  findCycles();
  placePhis();
}

void FlowBuilder::findCycles() {
  cycles_.assign(fn().blocks.size());
  BlockId reached;
  for (size_t index = cycles_.size(), end = index; index-- > 0;) {
    for (const BlockId succ : fn().blocks[BlockId(index)].succs) reached = std::min(reached, succ);
    if (reached < BlockId(index)) continue;
    for (size_t member = index; member < end; ++member) cycles_[BlockId(member)] = {BlockId(index), BlockId(end - 1)};
    end = index;
  }
}

}  // namespace ptxng::lower
