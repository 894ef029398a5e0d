// How the container differs between architectures.
#pragma once

#include <cstdint>
#include <optional>

namespace ptxng::cubin {

struct Generation {
  /// From sm_90 on: `.nv.compat`, reserved shared memory, addends in all relocations and tables of unified functions.
  bool sinceHopper = false;
  /// From sm_100 on, a second image follows, from which the driver can derive code for a sibling of the GPU.
  /// We write it only for modules without code.
  bool secondImage = false;
  uint32_t reservedSharedBytes = 0;     ///< Before the first shared variable.
  uint32_t reservedSharedOffset = 0;    ///< Where the part of those bytes starts that programs may name.
  uint32_t reservedVariableBytes = 0;   ///< Of the variable that sm_110 has at that offset.
  std::optional<uint32_t> workarounds;  ///< The bits of a kernel's `SoftwareWorkaround` record, if it has one.
  bool ampereWorkaround = false;
};

constexpr Generation generationOf(uint32_t sm) {
  if (sm == 75) return {.workarounds = 1};
  if (sm == 87) return {.workarounds = 2, .ampereWorkaround = true};
  if (sm < 90) return {.ampereWorkaround = sm != 89};
  if (sm < 100) return {.sinceHopper = true, .reservedSharedBytes = 0x400, .workarounds = 8};
  return {.sinceHopper = true,
          .secondImage = true,
          .reservedSharedBytes = 0x400,
          .reservedSharedOffset = 0x40,
          .reservedVariableBytes = sm == 110 ? 0x80U : 0U,
          .workarounds = sm < 120 ? 8U : 0U};
}

}  // namespace ptxng::cubin
