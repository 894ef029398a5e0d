// Binary floating-point formats of any width, with every rounding mode.
#pragma once

#include <cstdint>

namespace ptxng::sim {

enum class Rounding : uint8_t { Nearest, Zero, Down, Up };

struct FloatFormat {
  uint32_t exponentBits;
  uint32_t fractionBits;
  bool hasInfinity = true;  ///< Without one, only the largest magnitude is NaN.
  bool hasNan = true;       ///< Without one, all is finite, and what would be NaN becomes the largest number.

  constexpr uint32_t bits() const { return 1 + exponentBits + fractionBits; }
  constexpr int bias() const { return (1 << (exponentBits - 1)) - 1; }
  constexpr uint64_t sign() const { return uint64_t{1} << (exponentBits + fractionBits); }
  constexpr uint64_t smallestNormal() const { return uint64_t{1} << fractionBits; }
  /// The NaN that the hardware makes in every format but f64.
  constexpr uint64_t nan() const { return sign() - 1; }
  constexpr uint64_t infinity() const { return hasInfinity ? sign() - smallestNormal() : nan(); }
  constexpr uint64_t largest() const { return hasNan ? infinity() - 1 : nan(); }
  constexpr uint64_t one() const { return static_cast<uint64_t>(bias()) << fractionBits; }
  constexpr uint64_t magnitude(uint64_t x) const { return x & (sign() - 1); }
  constexpr bool isNaN(uint64_t x) const {
    return hasInfinity ? magnitude(x) > infinity() : hasNan && magnitude(x) == nan();
  }
  /// Turns a subnormal into a zero of its sign.
  constexpr uint64_t flush(uint64_t x) const { return magnitude(x) < smallestNormal() ? x & sign() : x; }
  /// Clamps to [+0, 1]; NaN becomes +0.
  constexpr uint64_t saturate(uint64_t x) const { return isNaN(x) || (x & sign()) != 0 ? 0 : x > one() ? one() : x; }
  /// Clamps negative values to +0.
  constexpr uint64_t rectify(uint64_t x) const { return isNaN(x) ? nan() : (x & sign()) != 0 ? 0 : x; }

  /// Exact, since no format is wider than a double. A NaN keeps its sign and payload, and becomes quiet.
  double toDouble(uint64_t x) const;
  /// Any NaN gives `nan()`.
  uint64_t round(double value, Rounding mode) const;
  /// Rounds `significand` times two to the `exponent`.
  uint64_t round(bool negative, uint64_t significand, int exponent, Rounding mode) const;
};

inline constexpr FloatFormat kE2M1 = {2, 1, false, false};
inline constexpr FloatFormat kE2M3 = {2, 3, false, false};
inline constexpr FloatFormat kE3M2 = {3, 2, false, false};
inline constexpr FloatFormat kE4M3 = {4, 3, false};
inline constexpr FloatFormat kE5M2 = {5, 2};
inline constexpr FloatFormat kF16 = {5, 10};
inline constexpr FloatFormat kBF16 = {8, 7};
inline constexpr FloatFormat kTF32 = {8, 10};
inline constexpr FloatFormat kF32 = {8, 23};
inline constexpr FloatFormat kF64 = {11, 52};
inline constexpr uint64_t kQuietBit64 = uint64_t{1} << 51;
/// What an invalid f64 operation gives.
inline constexpr uint64_t kInvalid64 = 0xfff8000000000000;

/// a * b + c, rounded once to nearest, for formats so narrow that the product is exact in a double.
uint64_t narrowFma(const FloatFormat& format, double a, double b, double c);

double roundToIntegral(double value, Rounding mode);

}  // namespace ptxng::sim
