// Advice to the caches, which changes no result. With `RunOptions::recordsAdvice` it becomes part of the outcome.
#pragma once

#include "sim/access.h"

namespace ptxng::sim {

/// Notes the instruction's priorities, prefetches and policy, if it has any, with each lane's address.
void noteAdvice(const Step& step, const Access& access, uint64_t descriptor);

/// CCTL and CCTLL.
void controlCache(Step& step);

}  // namespace ptxng::sim
