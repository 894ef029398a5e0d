// Orders a region for the least register pressure.
#pragma once

#include <span>

#include "analysis/pressure.h"

namespace ptxng::sched {

using analysis::LiveValues;
using analysis::Pressure;

class DependenceGraph;

/// Reorders `region` so that values are defined close to their readers, and moves `live` from its end to its start.
/// With `predicatesFirst`, general registers are spent to shorten the lives of predicates.
void sinkDefinitions(const DependenceGraph& graph, std::span<ori::Instr*> region, LiveValues& live,
                     bool predicatesFirst);

}  // namespace ptxng::sched
