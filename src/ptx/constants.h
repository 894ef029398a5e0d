// Literals and constant expressions.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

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
/// The same for a list of up to `most` bytes. It stops before the last, and before anything less plain than `12, 3`.
void acceptPlainBytes(Scanner& in, uint64_t most, std::vector<uint8_t>& bytes);
/// A constant expression that must be an integer.
int64_t parseIntegerConstant(Scanner& in);
/// An integer literal that must fit in 32 bits.
uint32_t parseCount(Scanner& in);

/// The bits of a constant as a value of `type`, zero-extended. A double rounds to nearest for `.f32`. In all other
/// cases the bits are cut or padded, as ptxas does even with a `0f` literal for `.f64`.
uint64_t convertConstant(Constant constant, Type type);

}  // namespace ptxng::ptx
