#include "sim/number_format.h"

#include <llvm/ADT/APFloat.h>

#include <array>
#include <bit>
#include <catch2/catch.hpp>
#include <cmath>

#include "sim/random.h"

namespace ptxng::sim {

TEST_CASE("rounding agrees with APFloat in every format and mode") {
  using llvm::APFloat;
  const std::array<std::pair<FloatFormat, const llvm::fltSemantics*>, 5> formats = {{{kE5M2, &APFloat::Float8E5M2()},
                                                                                     {kF16, &APFloat::IEEEhalf()},
                                                                                     {kBF16, &APFloat::BFloat()},
                                                                                     {kF32, &APFloat::IEEEsingle()},
                                                                                     {kF64, &APFloat::IEEEdouble()}}};
  constexpr std::array kModes = {APFloat::rmNearestTiesToEven, APFloat::rmTowardZero, APFloat::rmTowardNegative,
                                 APFloat::rmTowardPositive};
  Random random(1);
  for (const auto& [format, semantics] : formats) {
    for (uint32_t trial = 0; trial < 8000; ++trial) {
      // Short significands make ties; the exponents run past both ends of the format.
      const auto significand = static_cast<double>(static_cast<int64_t>(random.next()) >> (11 + random.below(52)));
      const double value =
          std::ldexp(significand, static_cast<int>(random.below(2 * format.bias() + 90)) - format.bias() - 80);
      APFloat expected(value);
      bool inexact = false;
      expected.convert(*semantics, kModes.at(trial % 4), &inexact);
      const uint64_t bits = format.round(value, static_cast<Rounding>(trial % 4));
      CAPTURE(format.fractionBits, std::bit_cast<uint64_t>(value), trial % 4);
      REQUIRE(bits == expected.bitcastToAPInt().getZExtValue());
      REQUIRE(format.toDouble(bits) == expected.convertToDouble());
    }
  }
}

TEST_CASE("a narrow FMA rounds once") {
  // The product 1.5 * (1 + 2^-7) is a tie in bf16, which an addend far below a double's precision decides.
  CHECK(narrowFma(kBF16, 1.5, 1 + 0x1p-7, 0) == 0x3fc2);
  CHECK(narrowFma(kBF16, 1.5, 1 + 0x1p-7, -0x1p-100) == 0x3fc1);
}

}  // namespace ptxng::sim
