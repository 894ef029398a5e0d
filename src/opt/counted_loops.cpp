#include "opt/counted_loops.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "analysis/liveness.h"
#include "analysis/loops.h"
#include "opt/evaluate.h"
#include "opt/passes.h"
#include "ori/cfg.h"

namespace ptxng::opt {
namespace {

using ori::BlockId;
using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::Vec;

struct RelationRow {
  Mod relation;
  Mod mirrored;
  Mod opposite;
};
constexpr auto kRelationRows = std::to_array<RelationRow>({{Mod::LT, Mod::GT, Mod::GE},
                                                           {Mod::LE, Mod::GE, Mod::GT},
                                                           {Mod::GT, Mod::LT, Mod::LE},
                                                           {Mod::GE, Mod::LE, Mod::LT},
                                                           {Mod::EQ, Mod::EQ, Mod::NE},
                                                           {Mod::NE, Mod::NE, Mod::EQ}});

const RelationRow* relationIn(const ori::Mods& mods) {
  const auto* row = std::ranges::find_if(kRelationRows, [&](const RelationRow& one) { return mods.has(one.relation); });
  return row == kRelationRows.end() ? nullptr : row;
}

bool isPlainComparison(const Instr* instr) {
  return instr != nullptr && instr->is(Opcode::ISETP) && !instr->isGuarded() && instr->defCount == 1 &&
         instr->mods.has(Mod::AND) && instr->use(2).is(1) && relationIn(instr->mods) != nullptr;
}

/// A number as another plus a constant.
struct Displaced {
  Vec base;
  int64_t by = 0;
};

Displaced withoutConstant(const ori::Function& fn, const Vec& number) {
  const Instr* sum = fn.defOf(number.low());
  if (sum == nullptr || sum->opcode != Opcode::IADD3 || sum->def().plain() != number.low()) return {number};
  if (sum->form == ori::Form::Int64 && number.size() == 2 && sum->def(1).plain() == number.high()) {
    const std::optional<uint64_t> addend = constant64(&sum->use(2));
    if (addend) return {{sum->use(0).plain(), sum->use(1).plain()}, static_cast<int64_t>(*addend)};
  } else if (number.size() == 1 && isPlainAdd(*sum) && sum->use(1).isImm() && sum->use(2).is(0) &&
             !sum->use(0).hasModifiers() && !sum->use(1).hasModifiers()) {
    return {sum->use(0), static_cast<int32_t>(sum->use(1).bits)};
  }
  return {number};
}

class CounterFinder {
 public:
  CounterFinder(const ori::Function& fn, llvm::function_ref<bool(Operand)> isInside) : fn_(fn), isInside_(isInside) {}

  bool describe(CountedLoop& loop) const {
    const ori::Block& latch = fn_.blocks[loop.latch()];
    const Operand guard = latch.terminator().guard();
    const Instr* test = fn_.defOf(guard);
    if (!isPlainComparison(test)) return false;
    const RelationRow* row = relationIn(test->mods);
    std::array<Vec, 2> sides = {test->use(0), test->use(1)};
    if (test->mods.has(Mod::EX)) {
      const Instr* low = fn_.defOf(test->use(3));
      if (!isPlainComparison(low) || test->use(3).invert || low->mods != ori::Mods{row->relation, Mod::U32, Mod::AND})
        return false;
      sides = {Vec(low->use(0), test->use(0)), Vec(low->use(1), test->use(1))};
    }
    if (guard.invert == (latch.succs[0] == loop.header())) row = relationIn({row->opposite});
    loop.sign = test->mods.has(Mod::U32) ? ori::Sign::Unsigned : ori::Sign::Signed;
    for (const size_t side : {0, 1}) {
      loop.relation = side == 0 ? row->relation : row->mirrored;
      loop.bound = sides[1 - side];
      if (isInvariant(loop.bound) && findCounter(loop, sides[side])) return headsForBound(loop);
    }
    return false;
  }

 private:
  bool isInvariant(const Vec& number) const {
    return std::ranges::all_of(number,
                               [&](Operand slot) { return slot.isImm() || (slot.isValue() && !isInside_(slot)); });
  }

  bool findCounter(CountedLoop& loop, const Vec& tested) const {
    const auto [counter, bias] = withoutConstant(fn_, tested);
    const std::span<Instr* const> phis = fn_.blocks[loop.header()].phis();
    Vec next;
    for (size_t half = 0; half < counter.size(); ++half) {
      const size_t place = std::ranges::find(phis, fn_.defOf(counter[half])) - phis.begin();
      if (place == phis.size() || phis[place]->use(loop.entryEdge(fn_)).isUndef()) return false;
      (half == 0 ? loop.counter : loop.counterHigh) = place;
      next.push(phis[place]->use(1 - loop.entryEdge(fn_)));
    }
    const auto [stepped, step] = withoutConstant(fn_, next);
    loop.step = step;
    loop.bias = bias;
    return std::ranges::equal(stepped, counter);
  }

  static bool headsForBound(const CountedLoop& loop) {
    constexpr unsigned kStepBits = 24;
    if (loop.step == 0 || !llvm::isInt<kStepBits>(loop.step)) return false;
    return loop.relation == Mod::NE || (loop.step > 0 ? loop.relation == Mod::LT || loop.relation == Mod::LE
                                                      : loop.relation == Mod::GT || loop.relation == Mod::GE);
  }

  const ori::Function& fn_;
  llvm::function_ref<bool(Operand)> isInside_;
};

/// One way in, one way out at the latch, and no cycle within.
bool hasSimpleShape(const ori::Function& fn, const analysis::Loops& loops, const CountedLoop& loop) {
  const ori::Block& latch = fn.blocks[loop.latch()];
  const auto& entries = fn.blocks[loop.header()].preds;
  if (entries.size() != 2 || latch.succs.size() != 2 || !llvm::is_contained(entries, loop.latch())) return false;
  return std::ranges::all_of(loop.blocks, [&](BlockId id) {
    const ori::Block& block = fn.blocks[id];
    const auto staysInside = [&](BlockId succ) { return succ > id && loops.innermost(succ) == loop.header(); };
    const auto leaves = [&](BlockId succ) { return !loops.contains(loop.header(), succ); };
    return block.terminator().opcode == Opcode::BRA && block.terminator().mods.empty() &&
           (id == loop.latch() ? std::ranges::any_of(block.succs, leaves)
                               : std::ranges::all_of(block.succs, staysInside));
  });
}

}  // namespace

Vec CountedLoop::start(const ori::Function& fn) const {
  const ori::Block& block = fn.blocks[header()];
  const Operand low = block.instrs[counter]->use(entryEdge(fn));
  return bound.size() == 1 ? Vec(low) : Vec(low, block.instrs[counterHigh]->use(entryEdge(fn)));
}

std::optional<uint32_t> CountedLoop::constantTrips(const ori::Function& fn, uint32_t most) const {
  const Vec first = start(fn);
  if (!std::ranges::all_of(first, &Operand::isImm) || !std::ranges::all_of(bound, &Operand::isImm)) return std::nullopt;
  // In the top bits and with the sign flipped, every comparison is one of unsigned 64-bit numbers.
  const unsigned shift = bound.size() == 1 ? 32 : 0;
  const auto ordered = [&](const Vec& number) {
    const uint64_t bits = number.low().bits | (number.size() == 2 ? uint64_t{number.high().bits} << 32 : 0);
    return bits << shift ^ (sign == ori::Sign::Signed ? uint64_t{1} << 63 : 0);
  };
  const uint64_t limit = ordered(bound);
  uint64_t tested = ordered(first) + (static_cast<uint64_t>(bias) << shift);
  for (uint32_t trips = 1; trips <= most; ++trips, tested += static_cast<uint64_t>(step) << shift) {
    if (!compareConstants({relation, Mod::U32}, tested > limit ? 1 : 0, tested < limit ? 1 : 0)) return trips;
  }
  return std::nullopt;
}

std::vector<CountedLoop> findCountedLoops(const ori::Function& fn) {
  if (!hasCycle(fn)) return {};
  const analysis::Dominators dominators(fn);
  const analysis::Loops loops(fn, dominators);
  std::vector<CountedLoop> found;
  IdMap<BlockId, uint32_t> numbers(fn.blocks.size());
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId block(index);
    if (loops.depth(block) == 0) continue;
    if (loops.isHeader(block)) {
      numbers[block] = found.size();
      found.emplace_back();
    }
    CountedLoop& loop = found[numbers[loops.innermost(block)]];
    loop.blocks.push_back(block);
    loop.size += fn.blocks[block].instrs.size() - fn.blocks[block].phis().size();
  }
  const ori::SlotMap<BlockId> homes = analysis::findHomes(fn);
  std::vector<CountedLoop> counted;
  for (CountedLoop& loop : found) {
    const auto isInside = [&](Operand value) { return loops.innermost(homes[value.value()]) == loop.header(); };
    if (hasSimpleShape(fn, loops, loop) && CounterFinder(fn, isInside).describe(loop))
      counted.push_back(std::move(loop));
  }
  return counted;
}

bool loopsByItself(const ori::Function& fn, BlockId id) {
  const ori::Block& block = fn.blocks[id];
  return block.preds.size() == 2 && block.succs.size() == 2 && llvm::is_contained(block.succs, id) &&
         block.terminator().opcode == Opcode::BRA && block.terminator().mods.empty();
}

std::optional<CountedLoop> asCountedLoop(const ori::Function& fn, BlockId id) {
  if (!loopsByItself(fn, id)) return std::nullopt;
  const ori::Block& block = fn.blocks[id];
  CountedLoop loop = {.blocks = {id}, .size = block.instrs.size() - block.phis().size()};
  const auto isInside = [&](Operand value) { return llvm::is_contained(block.instrs, fn.defOf(value)); };
  return CounterFinder(fn, isInside).describe(loop) ? std::optional(loop) : std::nullopt;
}

void countTrips(ori::Function& fn) {
  // Only the search weighs loops by their trips.
  if (fn.options.optLevel <= 3) return;
  for (const CountedLoop& loop : findCountedLoops(fn))
    fn.blocks[loop.header()].trips = loop.constantTrips(fn, kMostTripsCounted).value_or(0);
}

}  // namespace ptxng::opt
