#pragma once

#include "ori/function.h"

namespace ptxng::analysis {

/// Stands in for a `Block::trips` of 0.
inline constexpr uint32_t kUnknownTrips = 16;
/// The scale of `Block::runs`.
inline constexpr uint32_t kEntryRuns = 16;
inline constexpr uint32_t kMostRuns = kEntryRuns << 18;

inline bool hasProfile(const ori::Function& fn) { return fn.blocks[ori::BlockId(0)].runs != 0; }

/// How often each block may run beside the others: as a profile says, else eight times for each back edge that spans
/// it; never if it is cold.
IdMap<ori::BlockId, uint64_t> estimateFrequencies(const ori::Function& fn);

}  // namespace ptxng::analysis
