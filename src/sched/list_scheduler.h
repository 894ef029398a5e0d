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
  /// or refuses; it must take the oldest. `limits.released(node, oldest)` says whether to ask again, now that
  /// another is the oldest.
  template <typename Limits>
  void run(const DependenceGraph& graph, std::span<ori::Instr*> region, uint32_t window, Limits& limits) {
    const uint32_t movable = graph.size() - 1;
    start(graph);
    uint32_t oldest = 0;
    uint32_t windowEnd = 0;
    for (uint32_t placed = 0; placed < movable; ++placed) {
      if (placed == 0 || states_[oldest].placed) {
        while (states_[oldest].placed) ++oldest;
        for (; windowEnd < std::min(movable, oldest + window); ++windowEnd)
          offerIf(states_[windowEnd].waitingFor == 0, windowEnd);
        std::erase_if(refused_, [&](uint32_t node) {
          const bool again = limits.released(node, oldest);
          offerIf(again, node);
          return again;
        });
      }
      uint32_t chosen = takeBest();
      for (; !limits.admit(chosen, oldest); chosen = takeBest()) refused_.push_back(chosen);
      region[placed] = graph[chosen].instr;
      issue(graph, chosen, windowEnd);
    }
  }

  /// The cycles that the last region would take.
  uint32_t length() const { return std::max(now_, states_[last_].earliest); }

 private:
  struct alignas(16) State {
    uint64_t rank;  ///< Lower is better: the height, then the present order.
    uint32_t waitingFor;
    uint32_t earliest;
    uint32_t place;  ///< Among the candidates, while it is one.
    target::Pipe pipe;
    bool placed;
  };

  void start(const DependenceGraph& graph);
  void offerIf(bool ready, uint32_t node) {
    candidates_[candidateCount_] = node;
    states_[node].place = candidateCount_;
    candidateCount_ += ready ? 1 : 0;
  }
  uint32_t takeBest();
  void issue(const DependenceGraph& graph, uint32_t node, uint32_t windowEnd);

  std::vector<State> states_;
  std::vector<uint32_t> candidates_;
  uint32_t candidateCount_ = 0;
  size_t last_ = 0;
  std::vector<uint32_t> refused_;
  std::array<uint32_t, static_cast<size_t>(target::Pipe::Count)> pipeFree_{};
  uint32_t now_ = 0;
};

}  // namespace ptxng::sched
