#pragma once

#include "sched/limits.h"

namespace ptxng::sched {

/// Whether two loads of the block take long enough to be worth overlapping.
bool hasSlowLoads(const ori::Function& fn, const ori::Block& block);
/// False only if `clusterLoads` would leave it as it is.
bool mayCluster(const ori::Function& fn, const Region& region);

/// Before each instruction that would wait for a slow load, issues the later loads that need not wait, each with all
/// that feeds it, for as long as `limits` admits them. Everything else keeps its order, and so needs no more registers.
void clusterLoads(const DependenceGraph& graph, std::span<ori::Instr*> region, PressureLimits& limits);

}  // namespace ptxng::sched
