// Literals and constant expressions.
#pragma once

#include <cstdint>
#include <optional>

#include "ptx/scanner.h"

namespace ptxng::ptx {

struct Constant {
  uint64_t bits = 0;
  Type type = Type::S64;  ///< S64, U64, F64, or F32 for a `0f` literal.
};

/// Whether a constant expression can start here.
bool atConstant(const Scanner& in);
Constant parseLiteral(Scanner& in);
Constant parseConstant(Scanner& in);
/// The shortcut for what most constants are: a short decimal number with no operator after it.
std::optional<uint32_t> acceptPlainNumber(Scanner& in);
/// A constant expression that must be an integer.
int64_t parseIntegerConstant(Scanner& in);
/// An integer literal that must fit in 32 bits.
uint32_t parseCount(Scanner& in);

/// The bits of a constant as a value of `type`, zero-extended. A double rounds to nearest for `.f32`. In all other
/// cases the bits are cut or padded, as ptxas does even with a `0f` literal for `.f64`.
uint64_t convertConstant(Constant constant, Type type);

}  // namespace ptxng::ptx
