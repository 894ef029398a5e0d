// How many blocks of a kernel fit on one SM, and what keeps that number from being higher.
#pragma once

#include <array>
#include <cstdint>

#include "target/target.h"

namespace ptxng::target {

struct BlockNeeds {
  uint32_t threads = 1;
  uint32_t registers = 0;    ///< Of each thread, as declared.
  uint64_t sharedBytes = 0;  ///< Static and dynamic, without what the system reserves.
  uint32_t barriers = 0;
};

enum class Resource : uint8_t { Warps, Blocks, Registers, SharedMemory, Barriers };
inline constexpr size_t kResourceCount = 5;

struct Occupancy {
  std::array<uint32_t, kResourceCount> allowed{};  ///< The blocks that each resource alone would allow.
  uint32_t blocks = 0;                             ///< The least of those; 0 if the kernel cannot be launched.
  uint32_t warps = 0;

  uint32_t allowedBy(Resource resource) const { return allowed[static_cast<size_t>(resource)]; }
};

Occupancy occupancyOf(const Target& target, const BlockNeeds& needs);

/// The most shared memory that a block may use if `blocks` of them must fit on one SM.
uint32_t sharedBytesForBlocks(const Target& target, uint32_t blocks);
/// The same for barriers.
uint32_t barriersForBlocks(const Target& target, uint32_t blocks);

}  // namespace ptxng::target
