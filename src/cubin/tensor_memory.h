// What code that allocates tensor memory shares with the driver.
#pragma once

#include <cstdint>
#include <string_view>

#include "cubin/generation.h"

/// Each block keeps its books in reserved shared memory. The driver runs a fragment before the kernel that fills them.
namespace ptxng::cubin::partition {

inline constexpr std::string_view kSymbol = "__nv_reservedSMEM_tcgen05_partition";
inline constexpr uint32_t kBytes = 0x20;

inline constexpr uint32_t kMbarrier = 0x08;      ///< The blocks of a pair take turns by it,
inline constexpr uint32_t kParity = 0x10;        ///< and wait for this phase of it next.
inline constexpr uint32_t kTakenUnits = 0x14;    ///< A bit for each 32 columns that the block holds.
inline constexpr uint32_t kFirstUnits = 0x18;    ///< A bit for each of them that starts an allocation.
inline constexpr uint32_t kRelinquished = 0x1c;  ///< A byte.

/// Unless a linker places it.
constexpr uint32_t offsetFor(uint32_t sm) {
  return generationOf(sm).reservedSharedOffset + generationOf(sm).reservedVariableBytes;
}

/// What a kernel holds of the SM's pool from its launch until it relinquishes the right to allocate.
inline constexpr uint8_t kPermit = 0x80;
/// The number of the driver's fragment for blocks that allocate alone. That for pairs is the next.
inline constexpr uint32_t kFirstFragment = 6;

}  // namespace ptxng::cubin::partition
