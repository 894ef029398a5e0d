// Scheduling under a register budget, in the spirit of Goodman and Hsu (Code Scheduling and Register Allocation in
// Large Basic Blocks). Where they switch between two heuristics, this starts from an order that fits the budget and
// allows only the moves that keep it fitting, so no order ever overflows it.
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <utility>

#include "analysis/frequencies.h"
#include "opt/passes.h"
#include "ori/knobs.h"
#include "ori/uniform_sources.h"
#include "ori/warpgroup.h"
#include "sched/list_scheduler.h"
#include "sched/load_clusters.h"
#include "sched/recomputation.h"
#include "sched/sched.h"
#include "sched/tensor_stores.h"

namespace ptxng::sched {
namespace {

using ori::BlockId;
using ori::Operand;
using ori::RegFile;
using ori::Strategy;

constexpr uint32_t kSsaWindow = 128;
/// A region that takes this much longer than its dependences demand has waited for loads one after another.
constexpr uint32_t kLostCycles = 150;
constexpr uint32_t kBlockCycles = 16;
constexpr uint32_t kMaxExtraSteps = 4;
/// A strategy that wants the fewest registers pays this many times as much to recompute values.
constexpr uint32_t kThriftFactor = 3;
constexpr int32_t kMostRoom = 12;
constexpr int32_t kSpareUniforms = 8;

/// The steps of occupancy, each as the number of values that may be live at once.
class Steps {
 public:
  explicit Steps(const ori::Function& fn)
      : fn_(fn),
        owned_(ownedRegisters(fn)),
        unavailable_(static_cast<int32_t>(target::kReservedRegisters + 1 + fn.knobs().spareRegisters)) {}

  uint32_t warpsWith(int32_t registers) const {
    return fn_.target->residentWarps(static_cast<uint32_t>(registers + unavailable_) +
                                     fn_.resources.collectiveRegisters);
  }

  /// The best step that has room for `needed` values, or the last.
  int32_t above(int32_t needed) const {
    const target::Target& target = *fn_.target;
    const uint32_t limit = fn_.resources.registerLimit;
    const uint32_t added = fn_.resources.collectiveRegisters;
    const uint32_t declared = std::min(static_cast<uint32_t>(needed + unavailable_), limit);
    const uint32_t step = target.registersForWarps(target.residentWarps(declared + added)) - added;
    return static_cast<int32_t>(std::min(std::max(step, declared), limit)) - unavailable_;
  }

  /// The step before this one. The first is its own.
  int32_t below(int32_t step) const {
    int32_t previous = above(0);
    while (previous < step && above(previous + 1) < step) previous = above(previous + 1);
    return previous;
  }

  /// Under `setmaxnreg`, occupancy is fixed and each block has a limit of its own.
  Pressure budgetIn(BlockId block, int32_t registers) const {
    Pressure budget = Pressure::all(target::kPredicateCount);
    budget.set(RegFile::Gpr, owned_.contains(block)
                                 ? static_cast<int32_t>(owned_[block] - fn_.resources.scratchRegisters) - unavailable_
                                 : registers);
    budget.set(RegFile::UGpr, usableUniforms(fn_) - kSpareUniforms);
    return budget;
  }

 private:
  const ori::Function& fn_;
  IdMap<BlockId, uint32_t> owned_;
  int32_t unavailable_;
};

/// The analyses that reordering a block needs. Reordering keeps them valid.
class RegionWalker {
 public:
  explicit RegionWalker(ori::Function& fn) : live(fn), graph(fn), limits(fn, graph), fn_(fn) {
    for (const ori::Block& block : fn.blocks) {
      for (const ori::Instr* phi : block.phis()) {
        for (const Operand& source : phi->uses()) {
          if (source.isValue() && source.file == phi->def().file)
            graph.preferSharing(source.value(), phi->def().value());
        }
      }
    }
  }

  /// `visit` finds the region's graph built and `live` at its end, and leaves `live` at its start.
  template <typename Visit>
  void forEachRegionBackward(BlockId id, Visit visit) {
    forEachRegionBackward(id, regionsOf(id), visit);
  }

  /// `regions` are some of the block's, in order.
  template <typename Visit>
  void forEachRegionBackward(BlockId id, std::span<const Region> regions, Visit visit) {
    if (regions.empty()) return;
    ori::Block& block = fn_.blocks[id];
    live.startAtEnd(id);
    ori::Instr** position = block.instrs.data() + block.instrs.size();
    for (const Region& region : llvm::reverse(regions)) {
      while (position != region.instrs.data() + region.instrs.size()) live.stepBackOver(**--position);
      if (!graph.isOf(region)) graph.build(region);
      visit(region.instrs);
      position = region.instrs.data();
    }
  }

  std::span<const Region> regionsOf(BlockId id) { return finder_.split(fn_.blocks[id]); }

  LiveValues live;
  DependenceGraph graph;
  PressureLimits limits;

 private:
  ori::Function& fn_;
  RegionFinder finder_;
};

class SsaScheduler {
 public:
  explicit SsaScheduler(ori::Function& fn)
      : fn_(fn),
        strategy_(fn.knobs().schedule),
        steps_(fn),
        frequencies_(analysis::estimateFrequencies(fn)),
        walker_(fn) {}

  int32_t chooseBudget() {
    return strategy_ == Strategy::MaxIlp ? fitBudget(steps_.above(static_cast<int32_t>(fn_.resources.registerLimit)))
                                         : fitBudget(strategy_ == Strategy::MinRegisters ? 0 : steps_.above(0));
  }

  void run(int32_t budget) {
    std::vector<Starved> starved;
    uint64_t total = 0;
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      const BlockId block(index);
      const Estimate estimate = schedule(block, budget);
      total += frequencies_[block] * (estimate.cycles + kBlockCycles);
      if (estimate.starved && !isThrifty()) starved.push_back({block, estimate.cycles, estimate.leastCycles, {}});
    }
    for (uint32_t round = 0; round < kMaxExtraSteps && !starved.empty(); ++round) {
      if (!tryNextStep(starved, budget, total)) break;
    }
  }

 private:
  struct Estimate {
    uint64_t cycles = 0;
    uint64_t leastCycles = 0;  ///< With any number of registers.
    /// More registers would let it overlap more loads.
    bool starved = false;
  };
  struct Starved {
    BlockId block;
    uint64_t cycles;
    uint64_t leastCycles;
    std::vector<ori::Instr*> order;
  };
  /// A block whose order was changed to need fewer registers.
  struct Tightened {
    BlockId block;
    Pressure peakBefore;
    std::vector<ori::Instr*> orderBefore;
    int32_t least = 0;
  };

  bool isThrifty() const { return strategy_ == Strategy::MaxOccupancy || strategy_ == Strategy::MinRegisters; }

  Estimate schedule(BlockId block, int32_t registers) {
    RegionWalker& walker = walker_;
    const Pressure budget = steps_.budgetIn(block, registers);
    const std::span<const Region> regions = walker.regionsOf(block);
    if (hasSlowLoads(fn_, fn_.blocks[block])) {
      llvm::SmallVector<Region> loading;
      std::ranges::copy_if(regions, std::back_inserter(loading),
                           [&](const Region& region) { return mayCluster(fn_, region); });
      walker.forEachRegionBackward(block, loading, [&](std::span<ori::Instr*> region) {
        walker.limits.start(walker.live, budget);
        clusterLoads(walker.graph, region, walker.limits);
      });
    }
    Estimate estimate;
    walker.forEachRegionBackward(block, regions, [&](std::span<ori::Instr*> region) {
      walker.limits.start(walker.live, budget);
      scheduler_.run(walker.graph, region, kSsaWindow, walker.limits);
      estimate.cycles += scheduler_.length();
      estimate.leastCycles += std::min(scheduler_.length(), std::max(walker.graph.height(), walker.graph.size()));
      estimate.starved |= scheduler_.length() >
                          std::max(walker.graph.height(), walker.graph.size()) + walker.graph.size() + kLostCycles;
    });
    return estimate;
  }

  /// Gives up one step of occupancy if each warp gains more time than that costs. `total` is the time of one warp.
  bool tryNextStep(std::vector<Starved>& starved, int32_t& budget, uint64_t& total) {
    const int32_t registers = std::exchange(budget, steps_.above(budget + 1));
    if (budget == registers) return false;
    // The loss of warps is certain and the gain an estimate, so the gain must be larger.
    const auto pays = [&](uint64_t cycles) {
      return strategy_ == Strategy::MaxMemoryClause ? cycles < total
                                                    : fn_.knobs().occupancyGain * cycles * steps_.warpsWith(registers) <
                                                          100 * total * steps_.warpsWith(budget);
    };
    uint64_t shortest = total;
    for (const Starved& entry : starved) shortest -= frequencies_[entry.block] * (entry.cycles - entry.leastCycles);
    if (!pays(shortest)) return false;

    uint64_t shorter = total;
    for (Starved& entry : starved) {
      entry.order = fn_.blocks[entry.block].instrs;
      const uint64_t cycles = schedule(entry.block, budget).cycles;
      shorter += frequencies_[entry.block] * (cycles - std::exchange(entry.cycles, cycles));
    }
    if (pays(shorter)) {
      total = shorter;
      return true;
    }
    for (Starved& entry : starved) fn_.blocks[entry.block].instrs = std::move(entry.order);
    return false;
  }

  static bool fits(const Pressure& peak, const Pressure& budget) {
    return peak[RegFile::Gpr] <= budget[RegFile::Gpr] && peak[RegFile::Pred] <= budget[RegFile::Pred];
  }

  /// The registers that a block could put to use by overlapping its work.
  int32_t roomWanted(BlockId block) const {
    constexpr size_t kInstructionsPerRegister = 6;
    const auto room = static_cast<int32_t>(fn_.blocks[block].instrs.size() / kInstructionsPerRegister);
    return frequencies_[block] == 0 ? 0 : std::min(room, kMostRoom);
  }

  int32_t lowestBudget(Recomputation& recomputation, int32_t first, uint32_t percent) const {
    if (strategy_ == Strategy::MinRegisters) {
      recomputation.makeRoom(0, {});
      return std::min(recomputation.peak(), steps_.above(recomputation.peak()));
    }
    int32_t budget = std::max(first, steps_.above(recomputation.peak()));
    while (budget > first && recomputation.lowerTo(steps_.below(budget), percent)) budget = steps_.below(budget);
    // The allocator may manage without all of its spare registers.
    const int32_t squeezed = steps_.below(budget) + static_cast<int32_t>(fn_.knobs().squeezeRegisters);
    return budget > first && recomputation.lowerTo(squeezed, percent) ? steps_.below(budget) : budget;
  }

  /// Finds how few registers the function can do with, and chooses the budget from that, but no lower than `first`.
  /// Only the blocks that the budget forces to keep their tightened order: the source's order usually has the loads
  /// earlier.
  int32_t fitBudget(int32_t first) {
    IdMap<BlockId, int32_t> room(fn_.blocks.size());
    std::vector<Tightened> tightened;
    bool crowded = false;
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      const BlockId block(index);
      const Pressure before = walker_.live.peakOf(block);
      room[block] = roomWanted(block);
      crowded |= before[RegFile::Gpr] + room[block] > first;
      if (fits(before, steps_.budgetIn(block, first))) continue;
      tightened.push_back({block, before});
    }
    tightenHighest(tightened);
    if (!crowded) return first;

    Recomputation recomputation(fn_, walker_.live, frequencies_);
    const uint32_t percent = fn_.knobs().recomputePercent * (isThrifty() ? kThriftFactor : 1);
    const int32_t budget = lowestBudget(recomputation, first, percent);
    recomputation.avoidSpills(budget, percent);
    recomputation.makeRoom(budget, room);

    for (Tightened& entry : tightened) {
      // Not all that recomputing frees at the peak of this order is free at the peak of the old one.
      const int32_t freed = (entry.least - recomputation.peakOf(entry.block)) / 2;
      entry.peakBefore.set(RegFile::Gpr, entry.peakBefore[RegFile::Gpr] - freed);
      if (fits(entry.peakBefore, steps_.budgetIn(entry.block, budget)))
        fn_.blocks[entry.block].instrs = std::move(entry.orderBefore);
    }
    fn_.chores.deadCode |= recomputation.apply();
    return budget;
  }

  /// Drops from the list the blocks that lie well below what another needs even in its tightest order.
  void tightenHighest(std::vector<Tightened>& blocks) {
    constexpr int32_t kWellBelow = 6;
    llvm::stable_sort(blocks, [](const Tightened& a, const Tightened& b) {
      return a.peakBefore[RegFile::Gpr] > b.peakBefore[RegFile::Gpr];
    });
    int32_t needed = 0;
    for (Tightened& entry : blocks) {
      if (fits(entry.peakBefore, steps_.budgetIn(entry.block, std::min(needed - kWellBelow, steps_.above(needed)))))
        continue;
      entry.orderBefore = fn_.blocks[entry.block].instrs;
      entry.least = tighten(entry)[RegFile::Gpr];
      needed = std::max(needed, entry.least);
    }
    std::erase_if(blocks, [](const Tightened& entry) { return entry.orderBefore.empty(); });
  }

  /// Returns the peak of the order that it leaves, which is the old one unless the new is better.
  Pressure tighten(const Tightened& entry) {
    const auto cost = [](const Pressure& peak) {
      constexpr int32_t kPredicateSpillCost = 4;
      const int32_t excess = std::max(peak[RegFile::Pred] - static_cast<int32_t>(target::kPredicateCount), 0);
      return peak[RegFile::Gpr] + kPredicateSpillCost * excess;
    };
    const bool predicatesFirst = entry.peakBefore[RegFile::Pred] > static_cast<int32_t>(target::kPredicateCount);
    walker_.forEachRegionBackward(entry.block, [&](std::span<ori::Instr*> region) {
      sinkDefinitions(walker_.graph, region, walker_.live, predicatesFirst);
    });
    const Pressure after = walker_.live.peakOf(entry.block);
    const Pressure budget = steps_.budgetIn(entry.block, 0);
    const auto stillFits = [&](RegFile file) { return after[file] <= std::max(budget[file], entry.peakBefore[file]); };
    if (cost(after) < cost(entry.peakBefore) && stillFits(RegFile::UGpr) && stillFits(RegFile::UPred)) return after;
    fn_.blocks[entry.block].instrs = entry.orderBefore;
    return entry.peakBefore;
  }

  ori::Function& fn_;
  Strategy strategy_;
  Steps steps_;
  IdMap<BlockId, uint64_t> frequencies_;
  RegionWalker walker_;
  ListScheduler scheduler_;
};

}  // namespace

void chooseRegisterBudget(ori::Function& fn) {
  fn.resources.registerBudget = static_cast<uint32_t>(std::max(SsaScheduler(fn).chooseBudget(), 1));
}

void scheduleBeforeAllocation(ori::Function& fn) {
  if (fn.resources.registerBudget == 0) {
    chooseRegisterBudget(fn);
    opt::removeDeadCodeAgain(fn);
  }
  SsaScheduler(fn).run(static_cast<int32_t>(fn.resources.registerBudget));
  sinkIntoTensorStores(fn);
}

}  // namespace ptxng::sched
