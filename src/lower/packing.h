// Between a PTX vector's elements and the slots that hold them side by side.
#pragma once

#include "lower/lowering.h"

namespace ptxng::lower {

/// The untyped type of that many bits.
ptx::Type bitsType(uint32_t bits);

Vec readPacked(Lowering& l, std::span<const ptx::Operand> elements, ptx::Type elementType);
void writeUnpacked(Lowering& l, std::span<const ptx::Operand> elements, const Vec& packed, ptx::Type elementType);

}  // namespace ptxng::lower
