#pragma once

#include <cstddef>

namespace ptxng::cli {

/// Prepares the heap for the tables that so much PTX may need, if that is a lot. Otherwise page faults and misses of
/// the TLB would grow faster than the input.
void prepareHeap(size_t inputBytes);

}  // namespace ptxng::cli
