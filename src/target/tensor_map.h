// Where the fields of a tensor map lie, as far as `tensormap.replace` shows them.
#pragma once

#include <cstdint>

namespace ptxng::target {

/// `width` bits from bit `first` of the map. No field crosses a 32-bit word.
struct TensorMapField {
  uint32_t first;
  uint32_t width;

  /// Of a field that each dimension has.
  constexpr TensorMapField operator[](uint32_t dimension) const { return {first + dimension * width, width}; }
  constexpr uint32_t wordOffset() const { return first / 32 * 4; }
  constexpr uint32_t shift() const { return first % 32; }
  constexpr uint32_t mask() const { return ~0U >> (32 - width) << shift(); }
};

/// The map starts with the tensor's address. Ranks, sizes and steps are stored less one.
namespace tensor_map {
inline constexpr uint32_t kBytes = 128;
inline constexpr uint32_t kMaxRank = 5;
inline constexpr TensorMapField kRank = {68, 3};
inline constexpr TensorMapField kElementType = {71, 4};
inline constexpr TensorMapField kInterleave = {75, 2};
inline constexpr TensorMapField kSwizzle = {77, 2};
inline constexpr TensorMapField kFill = {79, 1};
inline constexpr TensorMapField kRoundsToTf32 = {80, 1};
inline constexpr TensorMapField kSwizzleAtomicity = {83, 3};
inline constexpr TensorMapField kSwizzleExtension = {86, 1};
/// From the second dimension on, in units of 16 bytes.
inline constexpr TensorMapField kStrideLow = {96, 32};
inline constexpr TensorMapField kStrideHigh = {224, 4};
inline constexpr uint32_t kStrideShift = 4;
inline constexpr TensorMapField kSize = {256, 32};
inline constexpr TensorMapField kStep = {416, 3};
inline constexpr TensorMapField kBox = {440, 8};
}  // namespace tensor_map

}  // namespace ptxng::target
