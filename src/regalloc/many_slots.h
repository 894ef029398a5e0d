#pragma once

#include "regalloc/assign.h"

namespace ptxng::regalloc {

/// First fit searches all spill slots for each web, so it serves only up to this many at once.
inline constexpr uint32_t kMostPackedSlots = 512;

/// Linear scan: a slot is taken from the start of its web's life to the end, gaps included. It fills no `occupancy`.
FileAssignment assignManySlots(const Webs& webs);

}  // namespace ptxng::regalloc
