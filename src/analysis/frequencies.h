#pragma once

#include "ori/function.h"

namespace ptxng::analysis {

/// How often each block may run: eight times for each back edge that spans it, and never if it is cold.
IdMap<ori::BlockId, uint64_t> estimateFrequencies(const ori::Function& fn);

}  // namespace ptxng::analysis
