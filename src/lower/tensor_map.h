// Tensor maps as operands.
#pragma once

#include "lower/lowering.h"

namespace ptxng::lower {

/// The generic address that `[a]`, or the `a` of `[a, {x, y}]`, stands for in `space`.
Vec genericAddress(Lowering& l, const ptx::Operand& operand, ptx::Space space);

void prefetchTensorMap(Lowering& l);

}  // namespace ptxng::lower
