// The timing evidence of docs/verification.md.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ptxng {

/// Prints what these cubins of ptxas say about the checker and the tables, and returns whether both hold up. About
/// `waits` waits are removed, or all if that is 0. `probes` may be empty.
bool proveTiming(const std::vector<std::string>& paths, const std::string& probes, uint64_t waits, uint64_t seed);

}  // namespace ptxng
