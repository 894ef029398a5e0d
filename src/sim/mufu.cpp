// The approximate functions. Only their error bounds are published, so results are exact values, rounded or pushed.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "sim/conversion.h"

namespace ptxng::sim {
namespace {

/// The upper word of an f64, which RCP64H and RSQ64H take and give.
constexpr FloatFormat kHighWord = {11, 20};

double sineOfTurns(double turns) {
  double reduced = std::remainder(turns, 1.0);
  if (std::abs(reduced) > 0.25) reduced = std::copysign(0.5, reduced) - reduced;
  return std::sin(2 * std::numbers::pi * reduced);
}

/// The error allowed is the largest of the three kinds.
struct Approximation {
  Mod mod;
  double (*exact)(double);
  double ulps = 0;
  double relative = 0;
  double absolute = 0;
};

constexpr std::array<Approximation, 10> kApproximations = {{
    {Mod::RCP, [](double x) { return 1 / x; }, 1},
    {Mod::RCP64H, [](double x) { return 1 / x; }, 1},
    {Mod::RSQ, [](double x) { return 1 / std::sqrt(x); }, 0, 1.0717 * 0x1p-23},
    {Mod::RSQ64H, [](double x) { return 1 / std::sqrt(x); }, 1},
    {Mod::SQRT, [](double x) { return std::sqrt(x); }, 0, 0x1p-23},
    {Mod::EX2, [](double x) { return std::exp2(x); }, 2},
    {Mod::LG2, [](double x) { return std::log2(x); }, 0, 0x1p-22, 0x1p-22},
    {Mod::SIN, sineOfTurns, 0, 0, 0x1p-22},
    {Mod::COS, [](double x) { return sineOfTurns(0.25 - std::abs(std::remainder(x, 1.0))); }, 0, 0, 0x1p-22},
    {Mod::TANH, [](double x) { return std::tanh(x); }, 0, 0x1p-11},
}};

/// The value furthest from `exact` in one direction that is still within the bound.
uint64_t pushToBound(const Approximation& function, const FloatFormat& format, double exact, bool outward) {
  const double size = std::abs(exact);
  const double ulp = std::ldexp(1.0, std::ilogb(size) - static_cast<int>(format.fractionBits));
  const double bound =
      format.bits() == 16 ? ulp : std::max({function.ulps * ulp, function.relative * size, function.absolute});
  const uint64_t magnitude =
      outward ? format.round(size + bound, Rounding::Down) : format.round(std::max(size - bound, 0.0), Rounding::Up);
  return std::max(magnitude, format.smallestNormal()) | (exact < 0 ? format.sign() : 0);
}

uint64_t estimate(const Approximation& function, const FloatFormat& format, double input, bool flush, MufuMode mode) {
  const double exact = function.exact(input);
  const uint64_t nearest = format.round(exact, Rounding::Nearest);
  const uint64_t size = format.magnitude(nearest);
  if (size < format.smallestNormal()) return flush ? format.flush(nearest) : nearest;
  // The manual lists the results for zeros and infinities exactly.
  if (mode == MufuMode::Nearest || size >= format.infinity() || input == 0 || std::isinf(input)) return nearest;
  const bool outward =
      mode == MufuMode::Mixed ? (scramble(std::bit_cast<uint64_t>(input)) & 1) != 0 : mode == MufuMode::High;
  return pushToBound(function, format, exact, outward);
}

void approximatePairs(Step& step, const Approximation& function) {
  if (step.op.value(0).negate || step.op.value(0).absolute) unmodelled("this operand's modifier");
  const bool flush = step.has(Mod::BF16x2);
  const FloatFormat& format = flush ? kBF16 : kF16;
  const auto ofHalf = [&](uint32_t bits) {
    return estimate(function, format, format.toDouble(flush ? format.flush(bits) : bits), flush,
                    step.device.options.mufu);
  };
  const Lanes pairs = step.bits(0);
  step.compute([&](uint32_t lane) { return ofHalf(pairs[lane] & 0xffff) | ofHalf(pairs[lane] >> 16) << 16; });
}

void approximate(Step& step) {
  const auto* function =
      std::ranges::find_if(kApproximations, [&](const Approximation& each) { return step.has(each.mod); });
  if (function == kApproximations.end()) unmodelled("this function");
  if (step.has(Mod::F16x2) || step.has(Mod::BF16x2)) return approximatePairs(step, *function);
  const FloatFormat& format = step.has(Mod::RCP64H) || step.has(Mod::RSQ64H) ? kHighWord : namedFormat(step.op);
  const bool flush = !step.has(Mod::TANH) && !step.has(Mod::F16);
  const auto inputs = readNumbers(step, 0, format, flush);
  step.compute(
      [&](uint32_t lane) { return estimate(*function, format, inputs[lane], flush, step.device.options.mufu); });
}

constexpr std::array<Semantics, 1> kMufuSemantics = {{
    {Mnemonic::MUFU, approximate, "RCP RCP64H RSQ RSQ64H SQRT EX2 LG2 SIN COS TANH F16 BF16 F16x2 BF16x2",
     Unit::Transcendental},
}};

}  // namespace

std::span<const Semantics> mufuSemantics() { return kMufuSemantics; }

}  // namespace ptxng::sim
