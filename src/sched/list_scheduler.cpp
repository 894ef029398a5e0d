#include "sched/list_scheduler.h"

namespace ptxng::sched {
namespace {

// A choice compares one word: the delay, the height subtracted from its limit, and the node.
constexpr uint32_t kNodeBits = 28;
constexpr uint32_t kHeightBits = 24;
constexpr uint32_t kMaxHeight = (1U << kHeightBits) - 1;
constexpr uint32_t kMaxDelay = (1U << (64 - kNodeBits - kHeightBits)) - 1;

}  // namespace

void ListScheduler::start(const DependenceGraph& graph) {
  states_.resize(graph.size());
  for (uint32_t node = 0; node < graph.size(); ++node) states_[node] = {.waitingFor = graph[node].inCount};
  pipeFree_ = {};
  now_ = 0;
}

void ListScheduler::offer(const DependenceGraph& graph, uint32_t node) {
  const uint64_t depth = kMaxHeight - std::min(graph[node].height, kMaxHeight);
  candidates_.push_back({depth << kNodeBits | node, states_[node].earliest, graph[node].timing.pipe});
}

uint32_t ListScheduler::takeBest() {
  size_t best = 0;
  uint64_t bestKey = ~uint64_t{0};
  for (size_t index = 0; index < candidates_.size(); ++index) {
    const Candidate& candidate = candidates_[index];
    const uint32_t time = std::max({now_, candidate.earliest, pipeFree_[static_cast<size_t>(candidate.pipe)]});
    const uint64_t key = uint64_t{std::min(time - now_, kMaxDelay)} << (kNodeBits + kHeightBits) | candidate.rank;
    best = key < bestKey ? index : best;
    bestKey = std::min(key, bestKey);
  }
  candidates_[best] = candidates_.back();
  candidates_.pop_back();
  return static_cast<uint32_t>(bestKey % (uint64_t{1} << kNodeBits));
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
    if (--state.waitingFor == 0 && edge.to < windowEnd) offer(graph, edge.to);
  });
}

}  // namespace ptxng::sched
