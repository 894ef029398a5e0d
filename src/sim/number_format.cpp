#include "sim/number_format.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace ptxng::sim {

double FloatFormat::toDouble(uint64_t x) const {
  const uint64_t sign64 = (x & sign()) != 0 ? kF64.sign() : 0;
  const uint64_t fraction = (x & (smallestNormal() - 1)) << (kF64.fractionBits - fractionBits);
  const uint64_t exponent = magnitude(x) >> fractionBits;
  if (isNaN(x)) return std::bit_cast<double>(sign64 | kF64.infinity() | kQuietBit64 | fraction);
  if (hasInfinity && magnitude(x) == infinity()) return std::bit_cast<double>(sign64 | kF64.infinity());
  if (exponent != 0) {
    return std::bit_cast<double>(sign64 | (exponent + kF64.bias() - bias()) << kF64.fractionBits | fraction);
  }
  const double value = std::ldexp(static_cast<double>(magnitude(x)), 1 - bias() - static_cast<int>(fractionBits));
  return sign64 != 0 ? -value : value;
}

uint64_t FloatFormat::round(double value, Rounding mode) const {
  if (std::isnan(value)) return nan();
  const bool negative = std::signbit(value);
  if (std::isinf(value)) return (negative ? sign() : 0) | infinity();
  const uint64_t size = kF64.magnitude(std::bit_cast<uint64_t>(value));
  const int exponent = static_cast<int>(size >> kF64.fractionBits);
  const uint64_t significand = (size & (kF64.smallestNormal() - 1)) | (exponent != 0 ? kF64.smallestNormal() : 0);
  return round(negative, significand, std::max(exponent, 1) - kF64.bias() - static_cast<int>(kF64.fractionBits), mode);
}

uint64_t FloatFormat::round(bool negative, uint64_t significand, int exponent, Rounding mode) const {
  const uint64_t signBit = negative ? sign() : 0;
  if (significand == 0) return signBit;
  const bool outward = mode == (negative ? Rounding::Down : Rounding::Up);
  const int leading = std::max(exponent + 63 - std::countl_zero(significand), 1 - bias());
  const int dropped = leading - static_cast<int>(fractionBits) - exponent;
  uint64_t kept = 0;
  if (dropped <= 0) {
    kept = significand << -dropped;
  } else {
    constexpr uint64_t kHalf = uint64_t{1} << 63;
    const uint64_t rest = dropped > 64 ? 1 : significand << (64 - dropped);
    kept = dropped >= 64 ? 0 : significand >> dropped;
    const bool up =
        mode == Rounding::Nearest ? rest > kHalf || (rest == kHalf && (kept & 1) != 0) : outward && rest != 0;
    kept += up ? 1 : 0;
  }
  // The hidden bit of `kept` adds the last 1 to the exponent field, and a carry out of it adds another.
  const uint64_t result = (static_cast<uint64_t>(leading + bias() - 1) << fractionBits) + kept;
  if (result <= largest()) return signBit | result;
  return signBit | (mode == Rounding::Nearest || outward ? infinity() : largest());
}

uint64_t narrowFma(const FloatFormat& format, double a, double b, double c) {
  const double product = a * b;
  const double sum = product + c;
  const double addend = sum - product;
  const double error = (product - (sum - addend)) + (c - addend);
  // Rounding the sum to odd keeps the second rounding from seeing a false tie.
  const bool nudge = std::isfinite(sum) && error != 0 && (std::bit_cast<uint64_t>(sum) & 1) == 0;
  return format.round(nudge ? std::nextafter(sum, error * HUGE_VAL) : sum, Rounding::Nearest);
}

double roundToIntegral(double value, Rounding mode) {
  if (mode == Rounding::Nearest) return std::nearbyint(value);
  return mode == Rounding::Zero ? std::trunc(value) : mode == Rounding::Down ? std::floor(value) : std::ceil(value);
}

}  // namespace ptxng::sim
