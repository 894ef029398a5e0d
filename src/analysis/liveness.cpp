#include "analysis/liveness.h"

#include <llvm/ADT/STLExtras.h>

#include <bit>
#include <numeric>
#include <utility>

namespace ptxng::analysis {

using ori::BlockId;
using ori::Instr;
using ori::Operand;
using ori::ValueId;

IdMap<ValueId, BlockId> findHomes(const ori::Function& fn) {
  IdMap<ValueId, BlockId> homes(fn.values.size());
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    for (const Instr* instr : fn.blocks[BlockId(index)].instrs) {
      for (const Operand def : instr->defs()) {
        if (def.isValue()) homes[def.value()] = BlockId(index);
      }
    }
  }
  return homes;
}

IdMap<ValueId, uint32_t> countUses(const ori::Function& fn) {
  IdMap<ValueId, uint32_t> counts(fn.values.size());
  for (const ori::Block& block : fn.blocks) {
    for (const Instr* instr : block.instrs) {
      for (const Operand input : instr->inputs()) {
        if (input.isValue()) ++counts[input.value()];
      }
    }
  }
  return counts;
}

namespace {

/// Finds where values are live, 64 of them at a time. Each climbs from its uses to its definition.
class Climber {
 public:
  /// The values of one group that are in one list. Block `b` has the lists `2 * b`, at its start, and `2 * b + 1`.
  struct Members {
    uint32_t list;
    uint32_t group;
    uint64_t mask;
  };

  explicit Climber(const ori::Function& fn) : fn_(fn), blocks_(fn.blocks.size()), pending_(fn.blocks.size() / 64 + 1) {}

  void define(BlockId block, uint64_t mask) { touch(block).defined |= mask; }

  /// All definitions of the group come first.
  void add(uint32_t list, uint64_t mask) {
    const BlockId block(list / 2);
    State& state = touch(block);
    if (list % 2 != 0) state.out |= mask;
    mask &= ~(state.defined | state.in);
    if (mask == 0) return;
    state.in |= mask;
    uint64_t& word = pending_[block.index() / 64];
    pendingWords_ += word == 0 ? 1 : 0;
    word |= uint64_t{1} << block.index() % 64;
    lastPending_ = std::max<size_t>(lastPending_, block.index() / 64);
  }

  void finishGroup(uint32_t group, bool atStarts, std::vector<Members>& found) {
    // Later blocks go first, so that one is visited again only for a loop.
    while (pendingWords_ != 0) {
      const BlockId block = takeLastPending();
      for (const BlockId pred : fn_.blocks[block].preds) add(2 * pred.index() + 1, blocks_[block].in);
    }
    for (const BlockId block : touched_) {
      const State state = std::exchange(blocks_[block], {});
      if (state.in != 0 && atStarts) found.push_back({2 * block.index(), group, state.in});
      if (state.out != 0) found.push_back({2 * block.index() + 1, group, state.out});
    }
    touched_.clear();
    lastPending_ = 0;
  }

 private:
  struct State {
    uint64_t defined = 0;
    uint64_t in = 0;
    uint64_t out = 0;
    bool touched = false;
  };

  BlockId takeLastPending() {
    while (pending_[lastPending_] == 0) --lastPending_;
    uint64_t& word = pending_[lastPending_];
    const size_t bit = std::bit_width(word) - 1;
    word ^= uint64_t{1} << bit;
    pendingWords_ -= word == 0 ? 1 : 0;
    return BlockId(64 * lastPending_ + bit);
  }

  State& touch(BlockId block) {
    if (!std::exchange(blocks_[block].touched, true)) touched_.push_back(block);
    return blocks_[block];
  }

  const ori::Function& fn_;
  IdMap<BlockId, State> blocks_;
  std::vector<BlockId> touched_;
  std::vector<uint64_t> pending_;  ///< A bit for each block that has news for its predecessors.
  size_t pendingWords_ = 0;
  size_t lastPending_ = 0;  ///< No later word has a bit.
};

}  // namespace

std::shared_ptr<const Liveness> takeLiveness(const ori::Function& fn) {
  std::shared_ptr<const Liveness> kept = std::move(fn.keptLiveness);
  return kept && kept->valueCount() == fn.values.size() ? kept : std::make_shared<const Liveness>(fn);
}

Liveness::Liveness(const ori::Function& fn, Question question)
    : home_(fn.values.size()), starts_(2 * fn.blocks.size() + 2) {
  // The uses of a value outside its block form a chain, which index 0 ends.
  struct Use {
    uint32_t list = 0;
    uint32_t next = 0;
  };
  std::vector<Use> uses(1);
  uses.reserve(fn.values.size() / 2);
  IdMap<ValueId, uint32_t> firstUse(fn.values.size());
  const auto addUse = [&](ValueId value, uint32_t list) {
    if (uses[firstUse[value]].list == list && firstUse[value] != 0) return;
    uses.push_back({list, firstUse[value]});
    firstUse[value] = uses.size() - 1;
  };
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId block(index);
    for (const Instr* instr : fn.blocks[block].instrs) {
      if (instr->isPhi()) {
        for (const auto [source, pred] : llvm::zip(instr->uses(), fn.blocks[block].preds)) {
          if (source.isValue()) addUse(source.value(), 2 * pred.index() + 1);
        }
      } else {
        for (const Operand input : instr->inputs()) {
          if (input.isValue() && home_[input.value()] != block) addUse(input.value(), 2 * block.index());
        }
      }
      for (const Operand def : instr->defs()) {
        if (def.isValue()) home_[def.value()] = block;
      }
    }
  }

  std::vector<ValueId> leaving(uses.size());
  size_t leavingCount = 0;
  for (size_t index = 0; index < firstUse.size(); ++index) {
    leaving[leavingCount] = ValueId(index);
    leavingCount += firstUse[ValueId(index)] != 0 ? 1 : 0;
  }
  leaving.resize(leavingCount);
  if (question.onlyFile)
    std::erase_if(leaving, [&](ValueId value) { return fn.values[value].file != question.onlyFile; });
  constexpr size_t kGroupSize = 64;
  Climber climber(fn);
  std::vector<Climber::Members> found;
  for (size_t first = 0; first < leaving.size(); first += kGroupSize) {
    const std::span<const ValueId> group(&leaving[first], std::min(kGroupSize, leaving.size() - first));
    for (size_t bit = 0; bit < group.size(); ++bit) {
      if (home_[group[bit]].valid()) climber.define(home_[group[bit]], uint64_t{1} << bit);
    }
    for (size_t bit = 0; bit < group.size(); ++bit) {
      for (uint32_t use = firstUse[group[bit]]; use != 0; use = uses[use].next)
        climber.add(uses[use].list, uint64_t{1} << bit);
    }
    climber.finishGroup(first / kGroupSize, question.atStarts, found);
  }

  // While the lists are filled, the start of the next one serves as the end of each.
  for (const Climber::Members& members : found) starts_[members.list + 2] += std::popcount(members.mask);
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  values_.resize(starts_.back());
  for (const Climber::Members& members : found) {
    const ValueId* group = &leaving[members.group * kGroupSize];
    ValueId* end = values_.data() + starts_[members.list + 1];
    for (uint64_t rest = members.mask; rest != 0; rest &= rest - 1) *end++ = group[std::countr_zero(rest)];
    starts_[members.list + 1] = end - values_.data();
  }
}

}  // namespace ptxng::analysis
