#include "sched/load_clusters.h"

#include <llvm/ADT/SmallVector.h>

#include "sched/accesses.h"

namespace ptxng::sched {
namespace {

constexpr uint32_t kLoadReach = 384;

class LoadClusterer {
 public:
  LoadClusterer(const DependenceGraph& graph, std::span<ori::Instr*> region, PressureLimits& limits)
      : graph_(graph), region_(region), limits_(limits), states_(graph.size()) {}

  void run() {
    for (oldest_ = 0; oldest_ + 1 < graph_.size(); ++oldest_) {
      if (states_[oldest_].placedIn != 0) continue;
      if (waits(oldest_)) {
        hoistLoads();
        ++round_;
      }
      place(oldest_);
    }
  }

 private:
  /// A round ends where the warp waits, and by then all of its loads count as done.
  struct State {
    uint32_t placedIn = 0;
    uint32_t stuckIn = 0;
    uint32_t gatheredFor = 0;
  };

  bool waits(uint32_t node) const {
    return std::ranges::any_of(graph_.incoming(graph_[node]), [&](const Edge& edge) {
      const State& source = states_[edge.from];
      return source.stuckIn == round_ ||
             (edge.latency >= kSlowLatency && (source.placedIn == 0 || source.placedIn == round_));
    });
  }

  bool place(uint32_t node) {
    if (!limits_.admit(node, oldest_)) return false;
    states_[node].placedIn = round_;
    region_[placed_++] = graph_[node].instr;
    return true;
  }

  void hoistLoads() {
    for (uint32_t node = oldest_; node < std::min(graph_.size() - 1, oldest_ + kLoadReach); ++node) {
      if (states_[node].placedIn != 0) continue;
      if (waits(node)) {
        states_[node].stuckIn = round_;
      } else if (isSlowLoad(*graph_[node].instr, graph_[node].timing) && !hoist(node)) {
        return;
      }
    }
  }

  bool hoist(uint32_t load) {
    llvm::SmallVector<uint32_t, 32> slice = {load};
    for (size_t next = 0; next < slice.size(); ++next) {
      for (const Edge& edge : graph_.incoming(graph_[slice[next]])) {
        State& source = states_[edge.from];
        if (source.placedIn == 0 && std::exchange(source.gatheredFor, attempts_) != attempts_)
          slice.push_back(edge.from);
      }
    }
    ++attempts_;
    std::ranges::sort(slice);
    return std::ranges::all_of(slice, [&](uint32_t node) { return place(node); });
  }

  const DependenceGraph& graph_;
  std::span<ori::Instr*> region_;
  PressureLimits& limits_;
  std::vector<State> states_;
  uint32_t oldest_ = 0;
  uint32_t placed_ = 0;
  uint32_t round_ = 1;
  uint32_t attempts_ = 1;
};

}  // namespace

bool hasSlowLoads(const ori::Function& fn, const ori::Block& block) {
  return std::ranges::count_if(block.instrs, [&](const ori::Instr* instr) {
           return traits(instr->opcode).effects.mayFault && isSlowLoad(*instr, timingOf(fn.target->timing(), *instr));
         }) > 1;
}

bool mayCluster(const ori::Function& fn, const Region& region) {
  return std::ranges::any_of(region.instrs, [&](const ori::Instr* instr) {
    return !traits(instr->opcode).effects.pure() && isSlowLoad(*instr, timingOf(fn.target->timing(), *instr));
  });
}

void clusterLoads(const DependenceGraph& graph, std::span<ori::Instr*> region, PressureLimits& limits) {
  LoadClusterer(graph, region, limits).run();
}

}  // namespace ptxng::sched
