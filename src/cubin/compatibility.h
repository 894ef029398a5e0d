// What `.nv.compat` and other records say about the instructions of a module.
#pragma once

#include <cstdint>

namespace ptxng::cubin {

struct Compatibility {
  uint8_t isaClass = 1;
  uint8_t tensorMaps = 0;  ///< A bit for copies through them, and one for changes to their fields.
  bool readsBlockZ = false;
  bool usesTensorMemory = false;
  bool multipliesBytesThere = false;

  constexpr void include(Compatibility other) {
    if (other.isaClass > isaClass) isaClass = other.isaClass;
    tensorMaps |= other.tensorMaps;
    readsBlockZ |= other.readsBlockZ;
    usesTensorMemory |= other.usesTensorMemory;
    multipliesBytesThere |= other.multipliesBytesThere;
  }
  bool operator==(const Compatibility&) const = default;
};

/// Bulk copies from global memory, and all that the hardware does with a tensor map.
inline constexpr Compatibility kUsesCopyEngine = {.isaClass = 2};
inline constexpr Compatibility kCopiesTensors = {.isaClass = 2, .tensorMaps = 1};
inline constexpr Compatibility kEditsTensorMaps = {.tensorMaps = 2};
inline constexpr Compatibility kUsesTexturesOrFp8 = {.isaClass = 2};
inline constexpr Compatibility kChangesRegisters = {.isaClass = 2};
inline constexpr Compatibility kOrdersWarpgroups = {.isaClass = 3};
inline constexpr Compatibility kMultipliesInWarpgroups = {.isaClass = 4};

}  // namespace ptxng::cubin
