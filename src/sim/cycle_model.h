// A rough model of time on one SM. Nothing here was measured on a GPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "sim/op.h"

namespace ptxng::sim {

/// A warp's time if it had a scheduler to itself: the stalls as encoded, and an assumed latency for each unit.
struct WarpClock {
  void issue(const Op& op) {
    constexpr std::array<uint32_t, 10> kLatencyByUnit = {0, 300, 24, 30, 18, 24, 24, 32, 300, 24};
    static_assert(kLatencyByUnit.size() == static_cast<size_t>(Unit::Other) + 1);
    constexpr uint32_t kSourceLatency = 10;
    const mercury::Control control = op.instruction.control;
    forLanes(control.waitMask, [&](uint32_t scoreboard) { now = std::max(now, ready[scoreboard]); });
    const uint32_t latency = kLatencyByUnit[static_cast<size_t>(op.semantics->unit)];
    ready[control.writeScoreboard] = std::max(ready[control.writeScoreboard], now + latency);
    ready[control.readScoreboard] = std::max(ready[control.readScoreboard], now + kSourceLatency);
    now += std::max<uint32_t>(control.stall, 1);
    ++issues;
  }

  uint64_t now = 0;
  uint64_t issues = 0;
  std::array<uint64_t, 8> ready{};
};

/// A launch takes as long as its busiest scheduler, or as its blocks take in waves, whichever is longer.
class CycleModel {
 public:
  explicit CycleModel(uint32_t residentBlocks) : residentBlocks_(residentBlocks) {}

  void addWarp(const WarpClock& clock) {
    issues_[warps_++ % issues_.size()] += clock.issues;
    block_ = std::max(block_, clock.now);
  }
  void endBlock() {
    longest_ = std::max(longest_, block_);
    total_ += block_;
    block_ = 0;
  }
  uint64_t cycles() const { return std::max({longest_, total_ / residentBlocks_, std::ranges::max(issues_)}); }

 private:
  uint32_t residentBlocks_;
  std::array<uint64_t, 4> issues_{};
  uint64_t warps_ = 0;
  uint64_t block_ = 0;
  uint64_t longest_ = 0;
  uint64_t total_ = 0;
};

}  // namespace ptxng::sim
