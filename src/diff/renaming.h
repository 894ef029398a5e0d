// Tells a renamed register from one that holds another value.
#pragma once

#include <span>
#include <vector>

#include "diff/listing.h"

namespace ptxng::diff {

/// For each pairing, whether both instructions have one shape and read what paired instructions wrote. It follows
/// values along forward paths in one pass, and gives the benefit of the doubt where paths disagree and after a call.
std::vector<bool> findRenamings(const Listing& before, const Listing& after, std::span<const Pairing> pairings);

}  // namespace ptxng::diff
