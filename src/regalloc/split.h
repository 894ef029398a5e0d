#pragma once

#include "regalloc/assign.h"

namespace ptxng::regalloc {

/// Wider bundles never move.
inline constexpr size_t kWidestSplit = 4;

/// Places a web or a bundle that fits nowhere below `cap` for its whole life: in one place after another, each for as
/// long as it is free, changing before a loop rather than in it. Fails, with no effect, where no place at all is free.
bool splitWebs(const ori::Function& fn, const analysis::Loops& loops, const Webs& webs, std::span<const WebId> members,
               uint32_t cap, FileAssignment& assignment);

}  // namespace ptxng::regalloc
