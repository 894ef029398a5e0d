#include "sched/pressure.h"

#include <llvm/ADT/SmallVector.h>

#include "sched/graph.h"

namespace ptxng::sched {
namespace {

using ori::RegFile;

/// How many nodes that would raise the pressure now are looked at again as more of their sources become live.
constexpr size_t kDeferredLimit = 12;

/// Whether placing `instr` before what is already placed leaves no more values live.
bool sinksFreely(const ori::Instr& instr, const LiveValues& live, bool predicatesFirst) {
  if (instr.defCount == 0) return false;
  Pressure change;
  for (const ori::Operand& slot : instr.defs()) change -= Pressure::one(slot.file, live.contains(slot));
  for (const ori::Operand& slot : instr.inputs())
    change += Pressure::one(slot.file, slot.isValue() != live.contains(slot));
  if (predicatesFirst && change[RegFile::Pred] < 0) return true;
  return change[RegFile::Gpr] <= 0 && change[RegFile::Pred] <= 0;
}

}  // namespace

/// Works from the end: it takes a node that costs nothing if there is one, and otherwise the last in the old order.
void sinkDefinitions(const DependenceGraph& graph, std::span<ori::Instr*> region, LiveValues& live,
                     bool predicatesFirst) {
  constexpr uint32_t kPlaced = ~0U;
  std::vector<uint32_t> waitingFor(graph.size());
  for (uint32_t node = 0; node < graph.size(); ++node) {
    for (const Edge& edge : graph.incoming(graph[node])) ++waitingFor[edge.from];
  }
  llvm::SmallVector<uint32_t, 2 * kDeferredLimit> ready;
  uint32_t last = graph.size() - 1;
  for (size_t position = graph.size(); position-- > 0;) {
    while (waitingFor[last] == kPlaced) --last;
    uint32_t chosen = last;
    for (size_t index = ready.size(); index-- > 0;) {
      if (!sinksFreely(*graph[ready[index]].instr, live, predicatesFirst)) continue;
      chosen = ready[index];
      break;
    }
    ready.erase(std::remove(ready.begin(), ready.end(), chosen), ready.end());
    waitingFor[chosen] = kPlaced;
    region[position] = graph[chosen].instr;
    live.stepBackOver(*region[position]);
    for (const Edge& edge : graph.incoming(graph[chosen])) {
      if (--waitingFor[edge.from] == 0) ready.push_back(edge.from);
    }
    if (ready.size() > kDeferredLimit) ready.erase(ready.begin(), ready.end() - kDeferredLimit);
  }
}

}  // namespace ptxng::sched
