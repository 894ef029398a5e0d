#include "sched/list_scheduler.h"

namespace ptxng::sched {
namespace {

// A choice compares one word: the delay, the height subtracted from its limit, and the node. No latency fills the
// 12 bits of the first.
constexpr uint32_t kNodeBits = 28;
constexpr uint32_t kHeightBits = 24;
constexpr uint32_t kMaxHeight = (1U << kHeightBits) - 1;

}  // namespace

void ListScheduler::start(const DependenceGraph& graph) {
  if (states_.size() < graph.size()) {
    states_.resize(graph.size());
    candidates_.resize(graph.size());
  }
  for (uint32_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    const uint64_t depth = kMaxHeight - std::min(node.height, kMaxHeight);
    states_[index] = {depth << kNodeBits | index, node.inCount, 0, 0, node.timing.pipe, false};
  }
  last_ = graph.size() - 1;
  pipeFree_ = {};
  now_ = 0;
}

uint32_t ListScheduler::takeBest() {
  uint64_t bestKey = ~uint64_t{0};
  for (const uint32_t node : std::span(candidates_).first(candidateCount_)) {
    const State& candidate = states_[node];
    const uint32_t time = std::max(std::max(now_, candidate.earliest), pipeFree_[static_cast<size_t>(candidate.pipe)]);
    bestKey = std::min(bestKey, uint64_t{time - now_} << (kNodeBits + kHeightBits) | candidate.rank);
  }
  const auto best = static_cast<uint32_t>(bestKey % (uint64_t{1} << kNodeBits));
  const uint32_t last = candidates_[--candidateCount_];
  candidates_[states_[last].place = states_[best].place] = last;
  return best;
}

void ListScheduler::issue(const DependenceGraph& graph, uint32_t node, uint32_t windowEnd) {
  const target::Timing& timing = graph[node].timing;
  uint32_t& pipeFree = pipeFree_[static_cast<size_t>(timing.pipe)];
  const uint32_t time = std::max({now_, states_[node].earliest, pipeFree});
  pipeFree = time + timing.issueCycles;
  now_ = time + 1;
  states_[node].placed = true;
  graph.forEachOutgoing(graph[node], [&](const Edge& edge) {
    State& state = states_[edge.to];
    state.earliest = std::max(state.earliest, time + edge.latency);
    offerIf((--state.waitingFor | ori::maskIf(edge.to >= windowEnd)) == 0, edge.to);
  });
}

}  // namespace ptxng::sched
