#pragma once

#include <limits>

#include "sched/graph.h"
#include "sched/pressure.h"

namespace ptxng::sched {

/// Holds the pressure before each unplaced node, as it would be if the rest kept their present order.
class PressureLimits {
 public:
  PressureLimits(const ori::Function& fn, const DependenceGraph& graph) : graph_(graph), readsLeft_(fn.values.size()) {}

  /// Moves `live` from the end of the graph's region to its start.
  void start(LiveValues& live, Pressure budget) {
    budget_ = budgetOfOthers_ = budget;
    budgetOfOthers_ -= budget / 8;
    const uint32_t size = graph_.size();
    if (profile_.size() < size) {
      profile_.resize(size);
      blockedUntil_.resize(size);
    }
    const uint32_t region = ++region_;
    for (uint32_t node = size; node-- > 0;) {
      live.stepBackOver(*graph_[node].instr, [&](const ori::Operand& slot, bool wasLive) {
        Reads& reads = readsLeft_[slot];
        // A value that outlives the region has a read that is never placed.
        reads = {region, ori::pick(reads.region == region, reads.count, wasLive ? 1U : 0U) + 1};
      });
      profile_[node] = live.pressure();
    }
  }

  bool released(uint32_t node, uint32_t oldest) const { return oldest >= blockedUntil_[node]; }

  bool admit(uint32_t node, uint32_t oldest) {
    const ori::Instr& instr = *graph_[node].instr;
    if (node == oldest) {
      // It passes nothing, and nothing looks back at its place.
      forEachInput(instr, [&](const ori::Operand slot) { --readsLeft_[slot].count; });
      return true;
    }
    Pressure change;
    readsLeft_.spare().count = ~0U;
    forEachInput(instr,
                 [&](const ori::Operand slot) { change -= Pressure::one(slot.file, --readsLeft_[slot].count == 0); });
    for (const ori::Operand& slot : instr.defs()) change += Pressure::one(slot.file, slot.isValue());
    blockedUntil_[node] = firstFit(node, oldest, change);
    if (blockedUntil_[node] > oldest) {
      forEachInput(instr, [&](const ori::Operand slot) { ++readsLeft_[slot].count; });
      return false;
    }
    for (Pressure& passed : std::span(profile_).subspan(oldest, node - oldest)) passed += change;
    profile_[node] = Pressure::all(kPlaced);
    return true;
  }

 private:
  /// An instruction that waits for nothing and feeds no load gains nothing from a longer move than this.
  static constexpr uint32_t kShortMove = 12;
  static constexpr int32_t kPlaced = std::numeric_limits<int32_t>::min() / 2;
  struct Reads {
    uint32_t region = 0;
    uint32_t count = 0;
  };

  /// The earliest position from `oldest` on to which `node` may move.
  uint32_t firstFit(uint32_t node, uint32_t oldest, Pressure change) const {
    if (!change.exceeds({})) return oldest;
    const Node& moved = graph_[node];
    Pressure room = moved.leadsToLoad ? budget_ : budgetOfOthers_;
    room -= change;
    room = change.choose(room, Pressure::all(std::numeric_limits<int32_t>::max()));
    const bool staysNear = !moved.leadsToLoad && moved.inCount == 0 && !moved.timing.scoreboarded;
    const uint32_t first = staysNear && node > kShortMove ? std::max(oldest, node - kShortMove) : oldest;
    uint32_t position = node;
    while (position > first && !profile_[position - 1].exceeds(room)) --position;
    return position;
  }

  const DependenceGraph& graph_;
  Pressure budget_;
  Pressure budgetOfOthers_;  ///< Loads, and what leads to them, get the last registers.
  ori::SlotMap<Reads> readsLeft_;
  uint32_t region_ = 0;
  std::vector<Pressure> profile_;
  std::vector<uint32_t> blockedUntil_;
};

}  // namespace ptxng::sched
