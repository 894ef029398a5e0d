// The arithmetic of the tensor cores: one element of a matrix product.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "sim/number_format.h"

namespace ptxng::sim {

/// An element of a floating-point matrix.
struct MatrixElement {
  /// The exponent of a zero, which never decides where a sum is cut.
  static constexpr int kNoExponent = -300;

  MatrixElement() = default;
  /// `bits` are in the low end, so a tf32 register must first be shifted down.
  MatrixElement(const FloatFormat& format, uint64_t bits) : value(format.toDouble(bits)) {
    const auto field = static_cast<int>(format.magnitude(bits) >> format.fractionBits);
    if (value != 0) exponent = std::max(field, 1) - format.bias();
  }

  double value = 0;
  int exponent = kNoExponent;
};

/// `addend` plus the products of `a` and `b`, in `format` (f16 or f32). The products are exact. Each term is cut off
/// `keptBits` below the largest exponent, so their order does not matter. The sum goes toward zero in f32, and to
/// nearest in f16.
inline uint32_t floatDotProduct(std::span<const MatrixElement> a, std::span<const MatrixElement> b,
                                const FloatFormat& format, uint32_t addend, int keptBits = 25) {
  const MatrixElement start(format, addend);
  int top = start.exponent;
  for (size_t k = 0; k < a.size(); ++k) top = std::max(top, a[k].exponent + b[k].exponent);
  const double scale = std::ldexp(1.0, keptBits - top);
  double sum = std::trunc(start.value * scale);
  for (size_t k = 0; k < a.size(); ++k) sum += std::trunc(a[k].value * b[k].value * scale);
  sum /= scale;
  const bool overflows = std::abs(sum) >= 0x1p128;
  return static_cast<uint32_t>(
      format.round(sum, format.bits() == 32 && !overflows ? Rounding::Zero : Rounding::Nearest));
}

/// The same for integers, which are summed exactly and then wrap or saturate.
inline uint32_t integerDotProduct(std::span<const int32_t> a, std::span<const int32_t> b, uint32_t addend,
                                  bool saturate) {
  using Limits = std::numeric_limits<int32_t>;
  int64_t sum = static_cast<int32_t>(addend);
  for (size_t k = 0; k < a.size(); ++k) sum += int64_t{a[k]} * b[k];
  return static_cast<uint32_t>(saturate ? std::clamp<int64_t>(sum, Limits::min(), Limits::max()) : sum);
}

}  // namespace ptxng::sim
