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
  void start(LiveValues& live, const Pressure& budget) {
    budget_ = budget;
    const uint32_t size = graph_.size();
    for (std::vector<int32_t>& profile : profiles_) profile.resize(size);
    blockedUntil_.resize(size);
    for (uint32_t node = size; node-- > 0;) {
      const ori::Instr& instr = *graph_[node].instr;
      for (const ori::Operand& slot : instr.inputs()) {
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
    if (node == oldest) {
      // It passes nothing, and nothing looks back at its place.
      for (const ori::Operand slot : instr.inputs()) {
        if (slot.isValue()) --readsLeft_[slot.value()].count;
      }
      return true;
    }
    Pressure change;
    for (const ori::Operand& slot : instr.defs()) change[slot.file] += slot.isValue() ? 1 : 0;
    for (const ori::Operand& slot : instr.inputs()) {
      if (slot.isValue() && --readsLeft_[slot.value()].count == 0) --change[slot.file];
    }
    blockedUntil_[node] = firstFit(node, oldest, change);
    if (blockedUntil_[node] > oldest) {
      for (const ori::Operand& slot : instr.inputs()) {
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
  /// An instruction that waits for nothing and feeds no load gains nothing from a longer move than this.
  static constexpr uint32_t kShortMove = 12;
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
  std::array<std::vector<int32_t>, static_cast<size_t>(ori::RegFile::Barrier)> profiles_;
  std::vector<uint32_t> blockedUntil_;
};

}  // namespace ptxng::sched
