#include "sim/tensor_map.h"

#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <cstring>

namespace ptxng::sim {
namespace {

namespace fields = target::tensor_map;

/// In the order of `tensormap.replace.elemtype`.
constexpr auto kTensorElements = std::to_array<Element>({{1},
                                                         {2},
                                                         {4},
                                                         {4, nullptr, true},
                                                         {8},
                                                         {8, nullptr, true},
                                                         {2, &kF16},
                                                         {4, &kF32},
                                                         {4, &kF32, false, true},
                                                         {8, &kF64},
                                                         {2, &kBF16}});
/// More than any block's shared memory holds.
constexpr uint64_t kMaxBoxElements = 1 << 18;

}  // namespace

uint32_t tensorElementCode(ElementType type) {
  constexpr auto kCodes = std::to_array<uint32_t>({0, 0, 1, 1, 3, 2, 5, 4, 6, 9, 7, 8});
  return kCodes.at(static_cast<size_t>(type));
}

void encodeTensorMap(ElementType type, const TensorShape& shape, uint64_t address, uint8_t* map) {
  std::array<uint32_t, fields::kBytes / 4> words = {llvm::Lo_32(address), llvm::Hi_32(address)};
  const auto put = [&](target::TensorMapField field, uint64_t value) {
    words.at(field.wordOffset() / 4) |= value << field.shift() & field.mask();
  };
  // The map's own numbering has one more type after f32.
  const uint32_t code = tensorElementCode(type);
  put(fields::kElementType, code > tensorElementCode(ElementType::F32) ? code + 1 : code);
  put(fields::kRank, shape.size.size() - 1);
  put(fields::kSwizzle, shape.swizzle);
  uint64_t stride = byteSize(type);
  for (uint32_t dimension = 0; dimension < shape.size.size(); stride *= shape.size[dimension++]) {
    put(fields::kSize[dimension], shape.size[dimension] - 1);
    put(fields::kBox[dimension], shape.box[dimension] - 1);
    if (dimension != 0) put(fields::kStrideLow[dimension - 1], stride >> fields::kStrideShift);
  }
  std::memcpy(map, words.data(), fields::kBytes);
}

TensorMap::TensorMap(const uint8_t* bytes, size_t rank) {
  std::memcpy(words_.data(), bytes, fields::kBytes);
  if (field(fields::kRank) + 1 != rank) {
    throw Stop{FaultKind::BadAddress, fmt::format("the tensor map has {} dimensions", field(fields::kRank) + 1)};
  }
  if (field(fields::kElementType) >= kTensorElements.size()) unmodelled("the tensor map's element type");
  for (const auto feature : {fields::kInterleave, fields::kFill, fields::kRoundsToTf32, fields::kSwizzleExtension,
                             fields::kSwizzleAtomicity}) {
    if (field(feature) != 0) unmodelled("a tensor map with interleaving, NaN fill, TF32 or a later swizzle");
  }
}

uint32_t TensorMap::field(target::TensorMapField field) const {
  return (words_.at(field.wordOffset() / 4) & field.mask()) >> field.shift();
}

const Element& TensorMap::element() const { return kTensorElements.at(field(fields::kElementType)); }

std::vector<std::optional<uint64_t>> TensorMap::box(std::span<const uint32_t> corner) const {
  std::vector<std::optional<uint64_t>> addresses = {uint64_t{words_[1]} << 32 | words_[0]};
  for (auto dimension = static_cast<uint32_t>(corner.size()); dimension-- > 0;) {
    uint64_t stride = element().bytes;
    uint32_t step = 1;
    if (dimension != 0) {
      stride = (uint64_t{field(fields::kStrideHigh[dimension - 1])} << 32 | field(fields::kStrideLow[dimension - 1]))
               << fields::kStrideShift;
      step = field(fields::kStep[dimension]) + 1;
    }
    const uint32_t last = field(fields::kBox[dimension]);
    if (addresses.size() * (last / step + 1) > kMaxBoxElements) {
      throw Stop{FaultKind::OutsideShared, "the tensor map's box is too large"};
    }
    for (const std::optional<uint64_t> outer : std::exchange(addresses, {})) {
      for (uint32_t index = 0; index <= last; index += step) {
        const int64_t position = int64_t{static_cast<int32_t>(corner[dimension])} + index;
        const bool inside = outer && position >= 0 && position <= field(fields::kSize[dimension]);
        addresses.push_back(inside ? std::optional(*outer + position * stride) : std::nullopt);
      }
    }
  }
  return addresses;
}

/// One to three bits of the number of the 128-byte row flip those of the 16-byte cell.
uint32_t TensorMap::swizzled(uint32_t address) const {
  return address ^ (address >> 7 & ((1U << field(fields::kSwizzle)) - 1)) << 4;
}

}  // namespace ptxng::sim
