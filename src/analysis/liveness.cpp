#include "analysis/liveness.h"

#include <llvm/ADT/STLExtras.h>

#include <bit>
#include <numeric>
#include <utility>

#include "support/counting_sort.h"

namespace ptxng::analysis {

using ori::BlockId;
using ori::Instr;
using ori::Operand;
using ori::SlotMap;
using ori::ValueId;

SlotMap<BlockId> findHomes(const ori::Function& fn) {
  SlotMap<BlockId> homes(fn.values.size());
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    for (const Instr* instr : fn.blocks[BlockId(index)].instrs) setResults(homes, *instr, BlockId(index));
  }
  homes.spare() = {};
  return homes;
}

SlotMap<uint32_t> countUses(const ori::Function& fn) {
  SlotMap<uint32_t> counts(fn.values.size());
  for (const ori::Block& block : fn.blocks) {
    for (const Instr* instr : block.instrs) {
      forEachInput(*instr, [&](const Operand& input) { ++counts[input]; });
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

  explicit Climber(const ori::Function& fn)
      : fn_(fn), blocks_(fn.blocks.size()), touched_(fn.blocks.size() + 1), pending_(fn.blocks.size() / 64 + 1) {}

  void define(BlockId block, uint64_t mask) { touch(block).defined |= mask; }

  /// All definitions of the group come first.
  void add(uint32_t list, uint64_t mask) {
    const BlockId block(list / 2);
    State& state = touch(block);
    state.out |= mask * (list % 2);
    mask &= ~(state.defined | state.in);
    state.in |= mask;
    const uint64_t news = mask != 0 ? 1 : 0;
    uint64_t& word = pending_[block.index() / 64];
    pendingWords_ += word == 0 ? news : 0;
    word |= news << block.index() % 64;
    lastPending_ = std::max<size_t>(lastPending_, news * (block.index() / 64));
  }

  void finishGroup(uint32_t group, bool atStarts, std::vector<Members>& found) {
    // Later blocks go first, so that one is visited again only for a loop.
    while (pendingWords_ != 0) {
      const BlockId block = takeLastPending();
      for (const BlockId pred : fn_.blocks[block].preds) add(2 * pred.index() + 1, blocks_[block].in);
    }
    for (const BlockId block : std::span(touched_).first(std::exchange(touchedCount_, 0))) {
      const State state = std::exchange(blocks_[block], {});
      if (state.in != 0 && atStarts) append(found, {2 * block.index(), group, state.in});
      if (state.out != 0) append(found, {2 * block.index() + 1, group, state.out});
    }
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
    touched_[touchedCount_] = block;
    touchedCount_ += std::exchange(blocks_[block].touched, true) ? 0 : 1;
    return blocks_[block];
  }

  const ori::Function& fn_;
  IdMap<BlockId, State> blocks_;
  std::vector<BlockId> touched_;
  size_t touchedCount_ = 0;
  std::vector<uint64_t> pending_;  ///< A bit for each block that has news for its predecessors.
  size_t pendingWords_ = 0;
  size_t lastPending_ = 0;  ///< No later word has a bit.
};

}  // namespace

std::vector<Liveness::Use> Liveness::findUsesFromAfar(const ori::Function& fn) {
  std::vector<Use> uses(fn.values.size() / 2);
  Use* next = uses.data();
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId block(index);
    places_.spare().latest = block;
    for (const Instr* instr : fn.blocks[block].instrs) {
      if (std::cmp_less(uses.data() + uses.size() - next, instr->inputs().size())) {
        const size_t count = next - uses.data();
        uses.resize(2 * (count + instr->inputs().size()));
        next = &uses[count];
      }
      // Each slot is written down, and stays only if it counts.
      if (instr->isPhi()) {
        for (const auto [source, pred] : llvm::zip(instr->uses(), fn.blocks[block].preds)) {
          *next = {source.bits, 2 * pred.index() + 1};
          next += source.isValue() ? 1 : 0;
        }
      } else {
        forEachInput(*instr, [&](const Operand input) {
          const bool isNew = std::exchange(places_[input].latest, block) != block;
          *next = {input.bits, 2 * block.index()};
          next += isNew ? 1 : 0;
        });
      }
      setResults(places_, *instr, {block, block});
    }
  }
  uses.resize(next - uses.data());
  return uses;
}

std::shared_ptr<const Liveness> takeLiveness(const ori::Function& fn) {
  std::shared_ptr<const Liveness> kept = std::move(fn.keptLiveness);
  return kept && kept->valueCount() == fn.values.size() ? kept : std::make_shared<const Liveness>(fn);
}

Liveness::Liveness(const ori::Function& fn, Question question)
    : places_(fn.values.size()), starts_(2 * fn.blocks.size() + 2) {
  std::vector<Use> uses = findUsesFromAfar(fn);
  if (question.onlyFile)
    std::erase_if(uses, [&](Use use) { return fn.values[ValueId(use.value)].file != question.onlyFile; });

  // The values that leave their blocks are numbered in ascending order, by counting the bits below theirs.
  constexpr size_t kGroupSize = 64;
  std::vector<uint64_t> leaves(fn.values.size() / 64 + 1);
  for (const Use use : uses) leaves[use.value / 64] |= uint64_t{1} << use.value % 64;
  std::vector<uint32_t> before(leaves.size() + 1);
  for (size_t word = 0; word < leaves.size(); ++word) before[word + 1] = before[word] + std::popcount(leaves[word]);
  std::vector<ValueId> leaving(before.back());
  for (Use& use : uses) {
    const uint64_t lower = leaves[use.value / 64] & ((uint64_t{1} << use.value % 64) - 1);
    const uint32_t number = before[use.value / 64] + std::popcount(lower);
    leaving[number] = ValueId(std::exchange(use.value, number));
  }
  if (leaving.size() > kGroupSize)
    sortByCounting(uses, leaving.size() / kGroupSize + 1, [](Use use) { return use.value / kGroupSize; });

  auto use = uses.begin();
  Climber climber(fn);
  std::vector<Climber::Members> found;
  for (size_t first = 0; first < leaving.size(); first += kGroupSize) {
    const std::span<const ValueId> group(&leaving[first], std::min(kGroupSize, leaving.size() - first));
    for (size_t bit = 0; bit < group.size(); ++bit) {
      if (home(group[bit]).valid()) climber.define(home(group[bit]), uint64_t{1} << bit);
    }
    while (use != uses.end() && use->value < first + kGroupSize) {
      const uint32_t list = use->list;
      uint64_t mask = 0;
      for (; use != uses.end() && use->list == list && use->value < first + kGroupSize; ++use)
        mask |= uint64_t{1} << use->value % kGroupSize;
      climber.add(list, mask);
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
