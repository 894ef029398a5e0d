// Between a PTX vector's elements and the slots that hold them side by side.
#pragma once

#include "lower/lowering.h"

namespace ptxng::lower {

/// The untyped type of that many bits.
ptx::Type bitsType(uint32_t bits);

/// The PRMT selection that brings `bytes` (1 or 2) bytes from byte `first` down and extends them, given a zero second
/// source: byte 7 is then zero, and bit 3 spreads a byte's sign.
constexpr uint32_t extendingSelection(uint32_t first, uint32_t bytes, Sign sign) {
  const uint32_t fill = sign == Sign::Signed ? 8 + first + bytes - 1 : 7;
  return first | (bytes == 2 ? first + 1 : fill) << 4 | fill << 8 | fill << 12;
}

/// The PRMT selection that puts the low `bytes` (1 or 2) bytes of its second source at byte `first` of its first.
constexpr uint32_t insertingSelection(uint32_t first, uint32_t bytes) {
  const uint32_t replaced = (bytes == 1 ? 0xfU : 0xffU) << (4 * first);
  return (0x3210 & ~replaced) | (0x54U << (4 * first) & replaced);
}

Vec readPacked(Lowering& l, std::span<const ptx::Operand> elements, ptx::Type elementType);
void writeUnpacked(Lowering& l, std::span<const ptx::Operand> elements, const Vec& packed, ptx::Type elementType);

}  // namespace ptxng::lower
