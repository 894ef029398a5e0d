// The operands that the tensor cores fetch from shared memory. The layouts are those of the PTX manual.
#pragma once

#include <fmt/core.h>

#include <cstring>

#include "sim/warp.h"

namespace ptxng::sim {

/// A matrix in shared memory, as a descriptor gives it. A line is a row of A or a column of B.
class SharedMatrix {
 public:
  SharedMatrix(const Block& block, uint64_t descriptor, bool transposed, uint32_t elementBytes)
      : block_(block),
        start_(bytesOf(descriptor)),
        leading_(bytesOf(descriptor >> 16)),
        stride_(bytesOf(descriptor >> 32)),
        phase_(descriptor >> 49 & 7),
        width_(descriptor >> 62 == 0 ? kUnitBytes : 256 >> (descriptor >> 62)),
        transposed_(transposed),
        elementBytes_(elementBytes) {}

  uint32_t at(uint32_t line, uint32_t k) const {
    uint32_t address = start_ + offsetOf(line, k);
    address ^= ((address / 128 - phase_) * kUnitBytes) % width_;
    const std::vector<uint8_t>& shared = block_.shared;
    if (address < block_.cluster.device.target.reservedSharedBytes || address + elementBytes_ > shared.size()) {
      throw Stop{FaultKind::OutsideShared, fmt::format("the tensor core reads {:#x}", address)};
    }
    uint32_t bits = 0;
    std::memcpy(&bits, &shared[address], elementBytes_);
    return bits;
  }

 private:
  static constexpr uint32_t kUnitBytes = 16;

  static uint32_t bytesOf(uint64_t field) { return (field & 0x3fff) * kUnitBytes; }

  /// The matrix is made of tiles with eight runs of `width_` bytes.
  uint32_t offsetOf(uint32_t line, uint32_t k) const {
    const uint32_t along = (transposed_ ? line : k) * elementBytes_;
    const uint32_t across = transposed_ ? k : line;
    const bool swizzled = width_ != kUnitBytes;
    if (swizzled && !transposed_ && along >= width_) unmodelled("a swizzle that is narrower than a line");
    const bool exchanged = transposed_ && !swizzled;
    return along % width_ + across % 8 * width_ + along / width_ * (exchanged ? stride_ : leading_) +
           across / 8 * (exchanged ? leading_ : stride_);
  }

  const Block& block_;
  uint32_t start_;
  uint32_t leading_;
  uint32_t stride_;
  uint32_t phase_;
  uint32_t width_;
  bool transposed_;
  uint32_t elementBytes_;
};

}  // namespace ptxng::sim
