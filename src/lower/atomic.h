// What all reductions in memory share.
#pragma once

#include "lower/lowering.h"

namespace ptxng::lower {

/// ADD, MIN, EXCH and so on, for the operation that the instruction names.
Mod atomicOperation(const Lowering& l);

/// F32x2, BF16x8 and so on, for all elements of a floating-point access; `Mod::None` for integers.
Mod floatVectorType(const Lowering& l);

}  // namespace ptxng::lower
