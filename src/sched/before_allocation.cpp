// Scheduling under a register budget, in the spirit of Goodman and Hsu (Code Scheduling and Register Allocation in
// Large Basic Blocks). Where they switch between two heuristics, this starts from an order that fits the budget and
// allows only the moves that keep it fitting, so no order ever overflows it.
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "ori/warpgroup.h"
#include "sched/list_scheduler.h"
#include "sched/pressure.h"
#include "sched/sched.h"

namespace ptxng::sched {
namespace {

using ori::BlockId;
using ori::Operand;
using ori::RegFile;

constexpr uint32_t kSsaWindow = 128;
/// The stack pointer, and room for the holes that aligned vectors leave.
constexpr int32_t kUnavailableRegisters = target::kReservedRegisters + 1 + 2;
/// An instruction that waits for nothing and feeds no load gains nothing from a longer move than this.
constexpr uint32_t kShortMove = 12;
/// A region that takes this much longer than its dependences demand has waited for loads one after another.
constexpr uint32_t kLostCycles = 150;
constexpr uint32_t kBlockCycles = 16;
constexpr uint32_t kMaxExtraSteps = 4;

/// How often each block may run: eight times for each back edge that spans it.
std::vector<uint64_t> estimateFrequencies(const ori::Function& fn) {
  std::vector<int32_t> depthChange(fn.blocks.size() + 1);
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    for (const BlockId successor : fn.blocks[BlockId(index)].succs) {
      if (successor.index() > index) continue;
      ++depthChange[successor.index()];
      --depthChange[index + 1];
    }
  }
  std::vector<uint64_t> weights;
  int32_t depth = 0;
  for (const ori::Block& block : fn.blocks) {
    depth += depthChange[weights.size()];
    weights.push_back(block.cold ? 0 : uint64_t{1} << (3 * std::min(depth, 4)));
  }
  return weights;
}

/// Holds the pressure before each unplaced node, as it would be if the rest kept their present order.
class PressureLimits {
 public:
  PressureLimits(const ori::Function& fn, const DependenceGraph& graph) : graph_(graph), readsLeft_(fn.values.size()) {}

  /// Moves `live` from the end of the graph's region to its start.
  void start(LiveValues& live, const Pressure& budget) {
    budget_ = budget;
    const uint32_t size = graph_.size();
    for (std::vector<int32_t>& profile : profiles_) profile.resize(size);
    blockedUntil_.resize(size);
    for (uint32_t node = size; node-- > 0;) {
      const ori::Instr& instr = *graph_[node].instr;
      for (const Operand& slot : instr.inputs()) {
        if (!slot.isValue()) continue;
        Reads& reads = readsLeft_[slot.value()];
        // A value that outlives the region has a read that is never placed.
        if (reads.region != region_) reads = {region_, live.contains(slot) ? 1U : 0U};
        ++reads.count;
      }
      live.stepBackOver(instr);
      for (size_t file = 0; file < profiles_.size(); ++file) profiles_[file][node] = live.pressure().counts[file];
    }
    ++region_;
  }

  bool released(uint32_t node, uint32_t oldest) const { return oldest >= blockedUntil_[node]; }

  bool admit(uint32_t node, uint32_t oldest) {
    const ori::Instr& instr = *graph_[node].instr;
    Pressure change;
    for (const Operand& slot : instr.defs()) change[slot.file] += slot.isValue() ? 1 : 0;
    for (const Operand& slot : instr.inputs()) {
      if (slot.isValue() && --readsLeft_[slot.value()].count == 0) --change[slot.file];
    }
    blockedUntil_[node] = firstFit(node, oldest, change);
    if (blockedUntil_[node] > oldest) {
      for (const Operand& slot : instr.inputs()) {
        if (slot.isValue()) ++readsLeft_[slot.value()].count;
      }
      return false;
    }
    for (size_t file = 0; file < profiles_.size(); ++file) {
      const int32_t amount = change.counts[file];
      int32_t* profile = profiles_[file].data();
      for (uint32_t passed = oldest; amount != 0 && passed < node; ++passed) profile[passed] += amount;
      profile[node] = kPlaced;
    }
    return true;
  }

 private:
  static constexpr int32_t kPlaced = std::numeric_limits<int32_t>::min() / 2;
  struct Reads {
    uint32_t region = 0;
    uint32_t count = 0;
  };

  /// The earliest position from `oldest` on to which `node` may move.
  uint32_t firstFit(uint32_t node, uint32_t oldest, const Pressure& change) const {
    const Node& moved = graph_[node];
    uint32_t first = oldest;
    for (size_t file = 0; file < profiles_.size(); ++file) {
      if (change.counts[file] <= 0) continue;
      int32_t room = budget_.counts[file] - change.counts[file];
      if (!moved.leadsToLoad) {
        // Loads get the last registers.
        room -= budget_.counts[file] / 8;
        if (moved.inCount == 0 && !moved.timing.scoreboarded && node > kShortMove)
          first = std::max(first, node - kShortMove);
      }
      const int32_t* profile = profiles_[file].data();
      uint32_t position = node;
      while (position > first && profile[position - 1] <= room) --position;
      first = position;
    }
    return first;
  }

  const DependenceGraph& graph_;
  Pressure budget_;
  IdMap<ori::ValueId, Reads> readsLeft_;
  uint32_t region_ = 1;
  std::array<std::vector<int32_t>, static_cast<size_t>(RegFile::Barrier)> profiles_;
  std::vector<uint32_t> blockedUntil_;
};

class SsaScheduler {
 public:
  explicit SsaScheduler(ori::Function& fn)
      : fn_(fn), live_(fn), graph_(fn), limits_(fn, graph_), owned_(ownedRegisters(fn)) {}

  void run() {
    keepPhisCoalescible();
    Pressure budget = fitBudget();
    const std::vector<uint64_t> weights = estimateFrequencies(fn_);
    std::vector<Starved> starved;
    uint64_t total = 0;
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      const Estimate estimate = schedule(BlockId(index), budget);
      total += weights[index] * (estimate.cycles + kBlockCycles);
      if (estimate.starved) starved.push_back({BlockId(index), weights[index], estimate.cycles, {}});
    }
    for (uint32_t round = 0; round < kMaxExtraSteps && !starved.empty(); ++round) {
      if (!tryNextStep(starved, budget, total)) break;
    }
  }

 private:
  struct Estimate {
    uint64_t cycles = 0;
    /// More registers would let it overlap more loads.
    bool starved = false;
  };
  struct Starved {
    BlockId block;
    uint64_t weight;
    uint64_t cycles;
    std::vector<ori::Instr*> order;
  };

  Estimate schedule(BlockId block, const Pressure& budget) {
    Estimate estimate;
    forEachRegionBackward(block, [&](std::span<ori::Instr*> region) {
      limits_.start(live_, budgetIn(block, budget));
      scheduler_.run(graph_, region, kSsaWindow, limits_);
      estimate.cycles += scheduler_.length();
      estimate.starved |= scheduler_.length() > graph_.height() + 2 * graph_.size() + kLostCycles;
    });
    return estimate;
  }

  /// Gives up one step of occupancy if each warp gains more time than that costs. `total` is the time of one warp.
  bool tryNextStep(std::vector<Starved>& starved, Pressure& budget, uint64_t& total) {
    const int32_t registers = budget[RegFile::Gpr];
    budget[RegFile::Gpr] = stepAbove(registers + 1);
    if (budget[RegFile::Gpr] == registers) return false;
    uint64_t shorter = total;
    for (Starved& entry : starved) {
      entry.order = fn_.blocks[entry.block].instrs;
      const uint64_t cycles = schedule(entry.block, budget).cycles;
      shorter = shorter - entry.weight * std::exchange(entry.cycles, cycles) + entry.weight * cycles;
    }
    // The loss of warps is certain and the gain an estimate, so the gain must be a quarter larger.
    const bool pays = 5 * shorter * warpsWith(registers) < 4 * total * warpsWith(budget[RegFile::Gpr]);
    total = shorter;
    if (pays) return true;
    for (Starved& entry : starved) fn_.blocks[entry.block].instrs = std::move(entry.order);
    return false;
  }

  uint32_t warpsWith(int32_t registers) const {
    return fn_.target->residentWarps(static_cast<uint32_t>(registers + kUnavailableRegisters));
  }

  /// A block whose order was changed to need fewer registers.
  struct Tightened {
    BlockId block;
    Pressure peakBefore;
    std::vector<ori::Instr*> orderBefore;
  };

  void keepPhisCoalescible() {
    for (const ori::Block& block : fn_.blocks) {
      for (const ori::Instr* phi : block.phis()) {
        for (const Operand& source : phi->uses()) {
          if (source.isValue() && source.file == phi->def().file)
            graph_.preferSharing(source.value(), phi->def().value());
        }
      }
    }
  }

  /// `visit` finds the region's graph built and `live_` at its end, and leaves `live_` at its start.
  template <typename Visit>
  void forEachRegionBackward(BlockId id, Visit visit) {
    ori::Block& block = fn_.blocks[id];
    const std::span<const Region> regions = finder_.split(block);
    if (regions.empty()) return;
    live_.startAtEnd(id);
    ori::Instr** position = block.instrs.data() + block.instrs.size();
    for (const Region& region : llvm::reverse(regions)) {
      while (position != region.instrs.data() + region.instrs.size()) live_.stepBackOver(**--position);
      graph_.build(region);
      visit(region.instrs);
      position = region.instrs.data();
    }
  }

  /// The values that may be live at once at the best occupancy that has room for `needed` of them.
  int32_t stepAbove(int32_t needed) const {
    const target::Target& target = *fn_.target;
    const uint32_t limit = fn_.resources.registerLimit;
    const uint32_t declared = std::min(static_cast<uint32_t>(needed + kUnavailableRegisters), limit);
    const uint32_t step = target.registersForWarps(target.residentWarps(declared));
    return static_cast<int32_t>(std::min(std::max(step, declared), limit)) - kUnavailableRegisters;
  }

  /// Under `setmaxnreg`, occupancy is fixed and each block has a limit of its own.
  Pressure budgetIn(BlockId block, Pressure budget) const {
    if (!owned_.contains(block)) return budget;
    budget[RegFile::Gpr] = static_cast<int32_t>(owned_[block] - fn_.resources.scratchRegisters) - kUnavailableRegisters;
    return budget;
  }

  static bool fits(const Pressure& peak, const Pressure& budget) {
    return peak[RegFile::Gpr] <= budget[RegFile::Gpr] && peak[RegFile::Pred] <= budget[RegFile::Pred];
  }

  /// Finds how few registers the function can do with, and chooses the budget from that. Only the blocks that the
  /// budget forces to keep their tightened order: the source's order usually has the loads earlier.
  Pressure fitBudget() {
    Pressure budget;
    budget[RegFile::Gpr] = stepAbove(0);
    budget[RegFile::Pred] = budget[RegFile::UPred] = target::kPredicateCount;
    budget[RegFile::UGpr] = static_cast<int32_t>(fn_.target->uniformRegisters) * 3 / 4;
    int32_t wanted = 0;
    std::vector<Tightened> tightened;
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      const BlockId block(index);
      const Pressure before = live_.peakOf(block);
      if (fits(before, budgetIn(block, budget))) continue;
      tightened.push_back({block, before, fn_.blocks[block].instrs});
      const int32_t least = tighten(tightened.back())[RegFile::Gpr];
      // The tightest order overlaps nothing, so it gets some room.
      wanted = std::max({wanted, least, std::min(before[RegFile::Gpr], least + least / 8)});
    }
    budget[RegFile::Gpr] = stepAbove(wanted);
    for (Tightened& entry : tightened) {
      if (fits(entry.peakBefore, budgetIn(entry.block, budget)))
        fn_.blocks[entry.block].instrs = std::move(entry.orderBefore);
    }
    return budget;
  }

  /// Returns the peak of the order that it leaves, which is the old one unless the new is better.
  Pressure tighten(const Tightened& entry) {
    const auto cost = [](const Pressure& peak) {
      constexpr int32_t kPredicateSpillCost = 4;
      const int32_t excess = std::max(peak[RegFile::Pred] - static_cast<int32_t>(target::kPredicateCount), 0);
      return peak[RegFile::Gpr] + kPredicateSpillCost * excess;
    };
    const bool predicatesFirst = entry.peakBefore[RegFile::Pred] > static_cast<int32_t>(target::kPredicateCount);
    forEachRegionBackward(
        entry.block, [&](std::span<ori::Instr*> region) { sinkDefinitions(graph_, region, live_, predicatesFirst); });
    const Pressure after = live_.peakOf(entry.block);
    if (cost(after) < cost(entry.peakBefore)) return after;
    fn_.blocks[entry.block].instrs = entry.orderBefore;
    return entry.peakBefore;
  }

  ori::Function& fn_;
  LiveValues live_;
  DependenceGraph graph_;
  PressureLimits limits_;
  IdMap<BlockId, uint32_t> owned_;
  ListScheduler scheduler_;
  RegionFinder finder_;
};

}  // namespace

void scheduleBeforeAllocation(ori::Function& fn) { SsaScheduler(fn).run(); }

}  // namespace ptxng::sched
