// Reductions in memory, for atomics and for copies that reduce.
#pragma once

#include "sim/op.h"

namespace ptxng::sim {

struct Element {
  uint32_t bytes = 4;
  const FloatFormat* format = nullptr;  ///< Null for an integer.
  bool isSigned = false;
  bool flushes = false;
};

/// What the other devices hold at a multimem address. Its halves are equal, and moderate numbers in each format.
inline constexpr uint32_t kPeerWord = 0x3d553d55;

/// Applies the operation that `op` names to each element of `memory` and its counterpart in `operands`.
void reduceInto(const Op& op, const Element& element, std::span<uint8_t> memory, const void* operands);

/// One arrival at an mbarrier of a chip before sm_90. The last one flips the phase and expects as many as before.
void arriveAtWords(uint8_t* object);

}  // namespace ptxng::sim
