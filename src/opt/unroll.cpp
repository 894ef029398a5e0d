// A loop with a small constant trip count becomes straight code. Another gets a copy before it that runs several
// iterations between tests for as long as that many are left, so that their loads can overlap.
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <bit>

#include "analysis/block_uniformity.h"
#include "analysis/frequencies.h"
#include "opt/counted_loops.h"
#include "opt/passes.h"
#include "ori/cfg.h"
#include "ori/knobs.h"

namespace ptxng::opt {
namespace {

using ori::Block;
using ori::BlockId;
using ori::imm;
using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::Sign;
using ori::Vec;

constexpr uint32_t kMostUnrolledNesting = 3;
/// Without loads to overlap, only the test is saved, which matters in a body up to this size.
constexpr size_t kTinyBody = 10;
/// With fewer iterations than this, testing for the fast copy costs more than it saves.
constexpr uint32_t kFewestTrips = 4;

struct UnrollPlan {
  CountedLoop loop;
  uint32_t copies = 0;
  bool complete = false;
  bool exact = false;  ///< `copies` divides a constant trip count, so nothing remains.
  bool halvesRemainder = false;
  BlockId exit;                  ///< A new block that only the loop and its copies lead to.
  std::vector<Operand> leaving;  ///< The values that are read after the loop, each with a phi in `exit`.
};

class Unroller {
 public:
  explicit Unroller(ori::Function& fn) : fn_(fn) {
    for (const Block& block : fn.blocks) allowance_ += block.instrs.size();
  }

  /// Returns whether a loop vanished, which may have made the one around it innermost.
  bool runOnInnermost() {
    plans_.clear();
    uniformity_.reset();
    for (CountedLoop& loop : findCountedLoops(fn_)) {
      UnrollPlan plan = {std::move(loop)};
      decide(plan);
      if (plan.copies == 0 || plan.copies * plan.loop.size > allowance_) continue;
      allowance_ -= plan.copies * plan.loop.size;
      plans_.push_back(std::move(plan));
    }
    if (plans_.empty()) return false;
    closeLoops();
    latest_.assign(fn_.values.size(), Operand());
    for (UnrollPlan& plan : plans_) {
      splitEdge(fn_, fn_.blocks[plan.loop.header()].preds[plan.loop.entryEdge(fn_)], plan.loop.header());
      if (plan.complete) {
        unrollCompletely(plan);
        continue;
      }
      addFastLoop(plan, plan.copies);
      if (plan.halvesRemainder) addFastLoop(plan, plan.copies / 2);
      Block& remainder = fn_.blocks[plan.loop.header()];
      remainder.keepRolled = true;
      remainder.trips = plan.halvesRemainder ? plan.copies / 4 : plan.copies / 2;
    }
    sortBlocks(fn_);
    simplify(fn_);
    simplifyBranches(fn_);
    foldAddresses(fn_);
    return std::ranges::any_of(plans_, &UnrollPlan::complete);
  }

 private:
  uint32_t expectedTrips(const CountedLoop& loop) const {
    const uint32_t trips = fn_.blocks[loop.header()].trips;
    return trips != 0 ? trips : UINT32_MAX;
  }

  bool isRunByAll(const CountedLoop& loop) {
    if (!uniformity_) uniformity_.emplace(fn_);
    // Threads that exit from the loop at different times leave the others together, but would not take the same copies.
    return uniformity_->isRunByAll(loop.header()) &&
           uniformity_->isUniform(fn_.blocks[loop.latch()].terminator().guard());
  }

  void decide(UnrollPlan& plan) {
    const CountedLoop& loop = plan.loop;
    bool overlaps = true;
    bool synchronizes = false;
    uint32_t loaded = ori::kNoMemory;
    for (const BlockId id : loop.blocks) {
      if (fn_.blocks[id].keepRolled || fn_.blocks[loop.header()].cold) return;
      // Loads overlap only if guards will replace the branches between them.
      const bool isArm = id != loop.header() && fn_.blocks[id].preds.size() == 1;
      overlaps &= !isArm || (!fn_.blocks[id].cold && fn_.blocks[id].instrs.size() <= fn_.knobs().predicateSize + 1);
      for (const Instr* instr : llvm::drop_end(fn_.blocks[id].instrs)) {
        const ori::Effects effects = effectsOf(*instr);
        if (effects.control || instr->opcode == Opcode::GMMA || std::ranges::any_of(instr->defs(), &Operand::isReg))
          return;
        synchronizes |= effects.convergent || effects.orders || effects.isVolatile;
        loaded |= traits(instr->opcode).effects.reads;
      }
    }
    const ori::Knobs& knobs = fn_.knobs();
    const std::optional<uint32_t> trips =
        loop.constantTrips(fn_, std::max<size_t>(knobs.fullUnrollSize / loop.size, kMostTripsCounted));
    if (trips && *trips <= knobs.fullUnrollSize / loop.size) {
      plan.copies = *trips;
      plan.complete = true;
      return;
    }
    if (!overlaps || expectedTrips(loop) < kFewestTrips || (loaded == ori::kNoMemory && loop.size > kTinyBody)) return;
    // Copies that no barrier keeps apart overlap, which costs registers.
    const size_t room = synchronizes ? knobs.unrollSize : knobs.unrollSize * 5 / 8;
    const uint32_t copies =
        std::bit_floor(std::min<size_t>({knobs.unrollFactor, room / loop.size, expectedTrips(loop)}));
    if (copies < 2) return;
    plan.exact = trips && *trips % copies == 0;
    // Lanes with different trip counts would run different copies.
    if (synchronizes && !plan.exact && !isRunByAll(loop)) return;
    plan.copies = copies;
    plan.halvesRemainder = copies > 2 && (loaded & ori::kGlobal) != 0 && !synchronizes && !plan.exact;
  }

  Instr* newPhi(Operand first) {
    Instr* phi = fn_.newPhi(first.file, 1);
    phi->use(0) = first;
    return phi;
  }

  void addSource(Instr& phi, Operand source) {
    fn_.reshape(phi, 1, phi.useCount + 1, 0);
    phi.uses().back() = source;
  }

  /// Makes all that is read after a loop pass through a phi at its exit.
  void closeLoops() {
    constexpr uint32_t kNoPlan = ~0U;
    IdMap<ori::ValueId, uint32_t> planOfValue(fn_.values.size(), kNoPlan);
    IdMap<BlockId, uint32_t> planOfBlock(fn_.blocks.size(), kNoPlan);
    for (auto [number, plan] : llvm::enumerate(plans_)) {
      for (const BlockId block : plan.loop.blocks) {
        planOfBlock[block] = number;
        for (const Instr* instr : fn_.blocks[block].instrs) {
          for (const Operand def : instr->defs()) {
            if (def.isValue()) planOfValue[def.value()] = number;
          }
        }
      }
      plan.exit = splitEdge(fn_, plan.loop.latch(), plan.loop.exit(fn_));
      fn_.blocks[plan.exit].position = fn_.blocks[plan.loop.latch()].position;
    }
    IdMap<ori::ValueId, Operand> outside(fn_.values.size());
    for (size_t index = 0; index < planOfBlock.size(); ++index) {
      for (const Instr* instr : fn_.blocks[BlockId(index)].instrs) {
        for (Operand& input : instr->inputs()) {
          const uint32_t number = input.isValue() ? planOfValue[input.value()] : kNoPlan;
          if (number == kNoPlan || number == planOfBlock[BlockId(index)]) continue;
          Operand& merged = outside[input.value()];
          if (merged.isUndef()) {
            std::vector<Instr*>& instrs = fn_.blocks[plans_[number].exit].instrs;
            merged = (*instrs.insert(instrs.end() - 1, newPhi(input.plain())))->def();
            plans_[number].leaving.push_back(input.plain());
          }
          input.retarget(merged);
        }
      }
    }
    // A bound may come from the loop before.
    for (UnrollPlan& plan : plans_) {
      for (size_t half = 0; half < plan.loop.bound.size(); ++half) {
        Operand& slot = plan.loop.bound[half];
        if (slot.isValue() && !outside[slot.value()].isUndef()) slot = outside[slot.value()];
      }
    }
  }

  /// `operand` as the latest copy of the body has it.
  Operand inCopy(Operand operand) const {
    if (operand.isValue() && latest_.contains(operand.value()) && !latest_[operand.value()].isUndef()) {
      operand.retarget(latest_[operand.value()]);
    }
    return operand;
  }

  /// The last blocks of the code before the loop keep its position, so that they stay in front of it.
  BlockId appendBlock(const CountedLoop& loop) {
    return fn_.blocks.add({.instrs = {}, .position = std::max(fn_.blocks[loop.header()].position, 1U) - 1});
  }

  void endWithBranch(const CountedLoop& loop, BlockId from, Operand condition, std::initializer_list<BlockId> targets) {
    Instr* branch = fn_.newInstr(Opcode::BRA, 0, 0);
    branch->line = fn_.blocks[loop.latch()].terminator().line;
    branch->guard() = condition;
    fn_.blocks[from].instrs.push_back(branch);
    for (const BlockId target : targets) addEdge(fn_, from, target);
  }

  /// Appends one iteration to the open block `first`, and returns its open last block. `carried` has a value for each
  /// phi of the header, before and after.
  BlockId copyBody(const CountedLoop& loop, BlockId first, std::vector<Operand>& carried) {
    llvm::SmallDenseMap<uint32_t, BlockId> copies = {{loop.header().index(), first}};
    for (const BlockId block : llvm::drop_begin(loop.blocks)) copies[block.index()] = appendBlock(loop);
    for (const auto [phi, value] : llvm::zip(fn_.blocks[loop.header()].instrs, carried)) {
      latest_[phi->def().value()] = value.isUndef() ? zeroOf(value.file) : value;
    }
    for (const BlockId id : loop.blocks) {
      const Block& original = fn_.blocks[id];
      Block& copy = fn_.blocks[copies[id.index()]];
      const size_t skipped = id == loop.header() ? carried.size() : 0;
      for (const Instr* instr :
           llvm::drop_end(llvm::drop_begin(original.instrs, skipped), id == loop.latch() ? 1 : 0)) {
        Instr* twin = copy.instrs.emplace_back(fn_.clone(*instr));
        for (Operand& input : twin->inputs()) input = inCopy(input);
        for (const auto [def, fresh] : llvm::zip(instr->defs(), twin->defs())) {
          if (def.isValue()) latest_[def.value()] = fresh.plain();
        }
      }
      const auto copyOf = [&](BlockId block) { return copies[block.index()]; };
      if (id != loop.header()) std::ranges::transform(original.preds, std::back_inserter(copy.preds), copyOf);
      if (id != loop.latch()) std::ranges::transform(original.succs, std::back_inserter(copy.succs), copyOf);
      copy.cold = original.cold;
    }

    for (const auto [phi, value] : llvm::zip(fn_.blocks[loop.header()].instrs, carried))
      value = inCopy(phi->use(1 - loop.entryEdge(fn_)));
    return copies[loop.latch().index()];
  }

  /// Takes the branch off the block before the loop, and returns that block with the values that it brought.
  std::pair<BlockId, std::vector<Operand>> openEntry(const CountedLoop& loop) {
    const size_t edge = loop.entryEdge(fn_);

    const BlockId entry = fn_.blocks[loop.header()].preds[edge];
    fn_.blocks[entry].instrs.pop_back();
    fn_.blocks[entry].succs.clear();
    std::vector<Operand> carried;
    for (const Instr* phi : fn_.blocks[loop.header()].phis()) carried.push_back(phi->use(edge));
    return {entry, std::move(carried)};
  }

  void closeEntry(const CountedLoop& loop, BlockId entry, std::span<const Operand> carried) {
    endWithBranch(loop, entry, ori::kTrue, {});
    fn_.blocks[entry].succs = {loop.header()};
    const size_t edge = loop.entryEdge(fn_);
    fn_.blocks[loop.header()].preds[edge] = entry;
    for (const auto [phi, value] : llvm::zip(fn_.blocks[loop.header()].instrs, carried)) phi->use(edge) = value;
  }

  /// The original body stays as the last iteration.
  void unrollCompletely(const UnrollPlan& plan) {
    const CountedLoop& loop = plan.loop;
    auto [open, carried] = openEntry(loop);
    for (uint32_t copy = 1; copy < plan.copies; ++copy) open = copyBody(loop, open, carried);
    closeEntry(loop, open, carried);
    Block& latch = fn_.blocks[loop.latch()];
    removePredecessor(fn_, loop.header(), loop.latch());
    latch.succs = {plan.exit};
    latch.terminator().guard() = ori::kTrue;
  }

  ori::Builder builderAtEndOf(const CountedLoop& loop, BlockId block) {
    ori::Builder builder(fn_, fn_.blocks[block].instrs);
    builder.setLine(fn_.blocks[loop.latch()].terminator().line);
    return builder;
  }

  /// Whether the tests of `iterations` more steps from a counter that is `distance` from its bound will all pass.
  static Operand lastsFor(ori::Builder& builder, const CountedLoop& loop, Operand distance, uint32_t iterations) {
    const bool inclusive = loop.relation == Mod::LE || loop.relation == Mod::GE;
    return builder.compare(inclusive ? Mod::GE : Mod::GT, Sign::Unsigned, distance,
                           imm(iterations * std::abs(loop.step)));
  }

  /// How far the first value to be tested is from the bound, at most 2^32 - 1; and whether `copies` iterations will
  /// run.
  static std::pair<Operand, Operand> measureDistance(ori::Builder& builder, const CountedLoop& loop, const Vec& start,
                                                     uint32_t copies) {
    const bool wide = loop.bound.size() == 2;
    const Vec tested = wide ? builder.add64(start, ori::imm64(loop.bias)) : builder.add(start.low(), imm(loop.bias));
    const Vec& upper = loop.step > 0 ? loop.bound : tested;
    const Vec& lower = loop.step > 0 ? tested : loop.bound;
    const Vec apart = wide ? builder.subtract64(upper, lower) : builder.subtract(upper.low(), lower.low());
    const Operand distance =
        wide ? builder.select(builder.compare(Mod::EQ, Sign::Unsigned, apart.high(), ori::kZero), apart.low(), imm(~0U))
             : apart.low();
    const Operand farEnough = lastsFor(builder, loop, distance, copies - 2);
    if (loop.relation == Mod::NE) return {distance, farEnough};
    const Operand before = builder.compare(loop.relation, loop.sign, tested, loop.bound);
    return {distance, builder.predicateLogic(ori::kLutA & ori::kLutB, before, farEnough)};
  }

  /// How far the counter moves in the fast loop, if that costs no division.
  static Operand measureTravel(ori::Builder& builder, const CountedLoop& loop, Operand distance, uint32_t copies) {
    const auto step = static_cast<uint32_t>(std::abs(loop.step));
    if (!std::has_single_bit<uint64_t>(std::abs(loop.step))) return Operand();
    const uint32_t margin = (copies - 2) * step + (loop.relation == Mod::LE || loop.relation == Mod::GE ? 0 : 1);
    return builder.bitAnd(builder.add(distance, imm(copies * step - margin)), imm(0 - copies * step));
  }

  /// Whether nothing in the loop reads its counter but its step and its test, and only its branch reads that.
  bool onlyCounts(const CountedLoop& loop) const {
    const Instr* phi = fn_.blocks[loop.header()].instrs[loop.counter];
    const Instr* branch = &fn_.blocks[loop.latch()].terminator();
    const std::array<const Instr*, 3> own = {phi, fn_.defOf(phi->use(1 - loop.entryEdge(fn_))),
                                             fn_.defOf(branch->guard())};
    const auto isOwn = [&](Operand input) { return input.isValue() && llvm::is_contained(own, fn_.defOf(input)); };
    return loop.bound.size() == 1 && llvm::all_of(loop.blocks, [&](BlockId block) {
             return llvm::all_of(fn_.blocks[block].instrs, [&](const Instr* instr) {
               return instr == branch || llvm::is_contained(own, instr) || llvm::none_of(instr->inputs(), isOwn);
             });
           });
  }

  void addFastLoop(const UnrollPlan& plan, uint32_t copies) {
    const CountedLoop& loop = plan.loop;
    const Vec start = loop.start(fn_);
    // The second loop takes what is too little for the first, and so needs no second round.
    const bool repeats = copies == plan.copies;
    const bool counterIsIdle = repeats && onlyCounts(loop);
    auto [entry, initial] = openEntry(loop);
    const BlockId fast = appendBlock(loop);
    const BlockId slow = appendBlock(loop);

    ori::Builder atEntry = builderAtEndOf(loop, entry);
    const auto [distance, enters] = measureDistance(atEntry, loop, start, copies);
    const Operand travel = measureTravel(atEntry, loop, distance, copies);
    const Operand end = travel.isUndef() ? travel : atEntry.add(start.low(), loop.step > 0 ? travel : -travel);
    // A test for zero needs no second source. The counter then matters only in the last round, so it can stand still.
    const bool countsDown = counterIsIdle && !travel.isUndef();
    const Operand inLastRound = countsDown ? atEntry.add(end, imm(0 - copies * loop.step)) : Operand();
    endWithBranch(loop, entry, inverted(enters), {slow, fast});

    std::vector<Operand> carried;
    for (const Operand value : initial) carried.push_back(fn_.blocks[fast].instrs.emplace_back(newPhi(value))->def());
    Instr& left = *fn_.blocks[fast].instrs.emplace_back(newPhi(countsDown ? travel : distance));
    if (countsDown) carried[loop.counter] = inLastRound;
    BlockId last = fast;
    for (uint32_t copy = 0; copy < copies; ++copy) last = copyBody(loop, last, carried);
    const BlockId after = appendBlock(loop);
    ori::Builder atLatch = builderAtEndOf(loop, last);
    addSource(left, atLatch.add(left.def(), imm(0 - copies * std::abs(loop.step))));
    const Operand again = !repeats        ? ori::kFalse
                          : countsDown    ? atLatch.compare(Mod::NE, Sign::Signed, left.use(1), ori::kZero)
                          : end.isUndef() ? lastsFor(atLatch, loop, left.def(), 2 * copies - 2)
                                          : atLatch.compare(Mod::NE, Sign::Signed, carried[loop.counter], end);
    for (const auto [phi, value] : llvm::zip(fn_.blocks[fast].instrs, carried)) addSource(*phi, value);
    endWithBranch(loop, last, again, {fast, after});
    fn_.blocks[fast].keepRolled = true;
    const Block& header = fn_.blocks[loop.header()];
    fn_.blocks[fast].trips = std::max((header.trips != 0 ? header.trips : analysis::kUnknownTrips) / copies, 1U);
    if (repeats) fn_.blocks[fast].runs = (header.runs + copies - 1) / copies;

    const Block& latch = fn_.blocks[loop.latch()];
    const Operand taken = inCopy(latch.terminator().guard());
    endWithBranch(loop, after,
                  plan.exact                        ? ori::kTrue
                  : latch.succs[0] == loop.header() ? inverted(taken)
                                                    : taken,
                  {plan.exit, slow});
    for (const auto [phi, value] : llvm::zip(fn_.blocks[plan.exit].instrs, plan.leaving))
      addSource(*phi, inCopy(value));

    for (const auto [first, value] : llvm::zip(initial, carried)) {
      Instr& phi = *fn_.blocks[slow].instrs.emplace_back(newPhi(first));
      addSource(phi, std::exchange(value, phi.def()));
    }
    closeEntry(loop, slow, carried);
  }

  ori::Function& fn_;
  /// What unrolling may still add, so that the code stays linear in the input.
  size_t allowance_ = 8192;
  std::vector<UnrollPlan> plans_;
  IdMap<ori::ValueId, Operand> latest_;
  std::optional<analysis::BlockUniformity> uniformity_;
};

}  // namespace

void unrollLoops(ori::Function& fn) {
  Unroller unroller(fn);
  for (uint32_t round = 0; round < kMostUnrolledNesting && unroller.runOnInnermost(); ++round) {
  }
}

}  // namespace ptxng::opt
