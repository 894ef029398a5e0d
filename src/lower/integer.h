// Integer arithmetic that other lowerings need too.
#pragma once

#include "lower/lowering.h"

namespace ptxng::lower {

/// The signed sum or difference, clamped to 32 bits.
Operand addSaturating(Lowering& l, Operand a, Operand b, bool subtract = false);
/// `|a - b| + c`
Operand addDistance(Lowering& l, Sign sign, Operand a, Operand b, Operand c);

}  // namespace ptxng::lower
