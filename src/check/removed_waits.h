// Tests the checker: takes one scoreboard out of one wait at a time, and says why it stays silent where it does.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "cubin/reader.h"

namespace ptxng::check {

enum class Removal : uint8_t { Caught, NothingInFlight, CoveredByAnother, Early, OrdersMemory, InOrder, Count };

std::string_view explanation(Removal removal);

struct RemovalTally {
  uint64_t count = 0;
  std::string example;
};
using RemovalTallies = std::array<RemovalTally, static_cast<size_t>(Removal::Count)>;

uint64_t countWaits(const cubin::File& file);

/// Removes each wait with this probability. The file must have no findings.
void removeWaits(const cubin::File& file, double share, uint64_t seed, RemovalTallies& tallies);

}  // namespace ptxng::check
