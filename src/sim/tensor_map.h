// The box of a tensor that a tensor map and coordinates describe.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "sim/atomic.h"
#include "sim/launch.h"
#include "target/tensor_map.h"

namespace ptxng::sim {

/// The element type of a buffer's map, as the driver's API numbers it.
uint32_t tensorElementCode(ElementType type);
/// Stands in for the driver's encoding of a map, whose 128 bytes go to `map`.
void encodeTensorMap(ElementType type, const TensorShape& shape, uint64_t address, uint8_t* map);

class TensorMap {
 public:
  /// Throws `Stop` if the map has another rank, or a feature that is not modelled.
  TensorMap(const uint8_t* bytes, size_t rank);

  const Element& element() const;
  /// The global address of each element of the box at `corner`, innermost dimension first; none outside the tensor.
  std::vector<std::optional<uint64_t>> box(std::span<const uint32_t> corner) const;
  /// Where the swizzle moves the byte that would lie at this shared address.
  uint32_t swizzled(uint32_t address) const;

 private:
  uint32_t field(target::TensorMapField field) const;

  std::array<uint32_t, target::tensor_map::kBytes / 4> words_{};
};

}  // namespace ptxng::sim
