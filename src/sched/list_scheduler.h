// Top-down list scheduling by latency-weighted height (Cooper and Torczon, Engineering a Compiler, chapter 12).
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "sched/graph.h"

namespace ptxng::sched {

/// Simulates one warp. Only the nodes within a window from the oldest unplaced one compete, which bounds each choice.
class ListScheduler {
 public:
  /// Writes the new order to `region`. `limits.admit(node, oldest)` is asked about the best candidate, and takes it
  /// or refuses; it must take the oldest. `limits.released(node, oldest)` says whether to ask again.
  template <typename Limits>
  void run(const DependenceGraph& graph, std::span<ori::Instr*> region, uint32_t window, Limits& limits) {
    const uint32_t movable = graph.size() - 1;
    start(graph);
    uint32_t oldest = 0;
    uint32_t windowEnd = 0;
    for (uint32_t placed = 0; placed < movable; ++placed) {
      while (states_[oldest].placed) ++oldest;
      for (; windowEnd < std::min(movable, oldest + window); ++windowEnd) {
        if (states_[windowEnd].waitingFor == 0) offer(graph, windowEnd);
      }
      std::erase_if(refused_, [&](uint32_t node) {
        const bool again = limits.released(node, oldest);
        if (again) offer(graph, node);
        return again;
      });
      uint32_t chosen = takeBest();
      for (; !limits.admit(chosen, oldest); chosen = takeBest()) refused_.push_back(chosen);
      region[placed] = graph[chosen].instr;
      issue(graph, chosen, windowEnd);
    }
  }

  /// The cycles that the last region would take.
  uint32_t length() const { return std::max(now_, states_.back().earliest); }

 private:
  struct State {
    uint32_t waitingFor = 0;
    uint32_t earliest = 0;
    bool placed = false;
  };
  struct Candidate {
    uint64_t rank;  ///< Lower is better: the height, then the present order.
    uint32_t earliest;
    target::Pipe pipe;
  };

  void start(const DependenceGraph& graph);
  void offer(const DependenceGraph& graph, uint32_t node);
  uint32_t takeBest();
  void issue(const DependenceGraph& graph, uint32_t node, uint32_t windowEnd);

  std::vector<State> states_;
  std::vector<Candidate> candidates_;
  std::vector<uint32_t> refused_;
  std::array<uint32_t, static_cast<size_t>(target::Pipe::Count)> pipeFree_{};
  uint32_t now_ = 0;
};

}  // namespace ptxng::sched
