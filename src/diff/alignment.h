// Pairs up the instructions of two listings.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ptxng::diff {

/// Three degrees of likeness between instructions.
struct Keys {
  uint64_t exact = 0;
  uint64_t shape = 0;  ///< Without the numbers of registers.
  uint32_t operation = 0;
};

inline constexpr uint32_t kUnpaired = ~0U;

/// An index into each side.
struct Pairing {
  uint32_t before = kUnpaired;
  uint32_t after = kUnpaired;

  bool complete() const { return before != kUnpaired && after != kUnpaired; }
};

/// Names each index of both sides once, in order. Only instructions of one operation are paired. Takes O(n log n).
std::vector<Pairing> align(std::span<const Keys> before, std::span<const Keys> after);

}  // namespace ptxng::diff
