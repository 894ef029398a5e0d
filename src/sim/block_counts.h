// Turns the runs of each instruction into the counts of a profile.
#pragma once

#include <span>

#include "profile/profile.h"
#include "profile/ptx_lines.h"
#include "sim/image.h"

namespace ptxng::sim {

/// `runs` has an entry for each instruction of `code`.
std::vector<profile::LineCount> countLines(const mercury::Isa& isa, const Code& code, std::span<const uint64_t> runs,
                                           const profile::PtxLines& lines);

}  // namespace ptxng::sim
