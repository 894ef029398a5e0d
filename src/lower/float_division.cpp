// Correctly rounded `div`, `rcp` and `sqrt`. docs/floating-point.md has the proofs.
//
// Each computes its usual result first and then tests it: an operand that is zero, subnormal, infinite or NaN, or an
// overflow on the way, leaves a zero or a NaN there. Only then does the rare path run.
#include <algorithm>
#include <cmath>
#include <optional>

#include "lower/floats.h"

namespace ptxng::lower {
namespace {

using ptx::Type;

constexpr uint32_t kSingleNan = 0x7fffffff;
constexpr uint64_t kDoubleNan = 0xfff8000000000000;

/// Sizes of results and of dividends or radicands that are safe: the result is normal, and no residual underflows.
struct SafeSizes {
  double result;
  double operand;
};
SafeSizes safeSizes(const Floats& f) {
  return f.wide() ? SafeSizes{0x1p-1021, 0x1p-900} : SafeSizes{0x1p-125, 0x1p-100};
}

/// Whether |x| is at least `bound`, and `also`. Not for a NaN, nor for a double from about 2^1017 up: its high word is
/// compared as a single, which spares the narrower pipe.
Operand reaches(Lowering& l, const Vec& x, double bound, Operand also = kTrue) {
  const Operand limit =
      x.size() == 2 ? imm64(std::bit_cast<uint64_t>(bound)).high() : immF32(static_cast<float>(bound));
  return Floats(l, Type::F32).test({Mod::GE}, magnitude(x[x.size() - 1]), limit, also);
}

/// A constant that, like its reciprocal, is far from the ends of the range.
std::optional<double> moderateConstant(const Vec& x) {
  if (!x.low().isImm() || !x[x.size() - 1].isImm()) return std::nullopt;
  const double value = x.size() == 2 ? std::bit_cast<double>(uint64_t{x.high().bits} << 32 | x.low().bits)
                                     : std::bit_cast<float>(x.low().bits);
  return std::abs(value) >= 0x1p-100 && std::abs(value) <= 0x1p100 ? std::optional(value) : std::nullopt;
}

/// 1/b rounded to nearest, or for a single at worst a hair past a tie. With e = 1 - b r it is r (1 + e + e^2 + ...);
/// rounding the series up settles the near tie that a significand of all ones makes.
Vec nearestReciprocal(const Floats& f, const Vec& b, const Vec& estimate) {
  const Vec error = f.fma(-b, estimate, f.constant(1), {Mod::RP});
  const Vec close = f.fma(estimate, f.fma(error, error, error, {Mod::RP}), estimate);
  return f.wide() ? f.fma(close, f.fma(-b, close, f.constant(1)), close) : close;
}

/// a/b, from its approximation `quotient` and the exact residual of that.
Vec correctQuotient(const Floats& f, const Vec& a, const Vec& b, const Vec& reciprocal, const Vec& quotient,
                    Mod rounding = Mod::None) {
  return f.fma(f.fma(-b, quotient, a), reciprocal, quotient, {rounding});
}

/// Any two singles. In double precision nothing leaves the range, and 53 bits decide every rounding to 24.
Vec divideSinglesRarely(Lowering& l, const Vec& a, const Vec& b) {
  const Floats single(l, Type::F32);
  const Floats f(l, Type::F64);
  const auto widened = [&](const Vec& x) {
    if (const std::optional<double> value = moderateConstant(x)) return f.constant(*value);
    return l.op64(Opcode::F2F, {Mod::F64, Mod::F32}, {l.has(ptx::Mod::Ftz) ? single.apply(x, {Mod::FTZ}) : x});
  };
  const Vec divisor = widened(b);
  const Vec estimate = f.estimateReciprocal(divisor);
  const Vec error = f.fma(-divisor, estimate, f.constant(1));
  const Vec series = f.fma(error, error, error);
  const Vec rough = f.mul(widened(a), estimate);
  const Vec close = f.fma(rough, series, rough);
  const Vec quotient = l.select(f.test({Mod::GT}, magnitude(close), f.constant(0)), close, rough);
  Operand result = l.op(Opcode::F2F, {Mod::F32, Mod::F64, roundingOf(l)}, {quotient});
  if (l.has(ptx::Mod::Ftz)) {
    const Operand tiny = f.test({Mod::LT}, magnitude(quotient), f.constant(0x1p-126));
    result = l.select(tiny, l.bitAnd(result, imm(kSignBit)), result);
  }
  return l.select(single.isNan(result), imm(kSingleNan), result);
}

/// Steps from the nearest quotient to its neighbour where a directed rounding wants that.
Vec directQuotient(Lowering& l, const Vec& a, const Vec& b, const Vec& nearest, Mod rounding) {
  const Floats f(l, Type::F64);
  const Vec rest = f.fma(-magnitude(b), magnitude(nearest), magnitude(a));
  Operand step = l.select(f.test({Mod::LT}, rest, f.constant(0)), imm(~0U), kZero);
  if (rounding != Mod::RZ) {
    const Operand away = l.compare(rounding == Mod::RP ? Mod::GE : Mod::LT, Sign::Signed, nearest.high(), kZero);
    step = l.select(away, l.select(f.test({Mod::GT}, rest, f.constant(0)), imm(1), kZero), step);
  }
  return l.add64(nearest, l.widen(Sign::Signed, step));
}

/// Any two doubles. Both are scaled alike, so the last FMA rounds the quotient itself, subnormal or not. Where the
/// scaling saturates, the quotient is out of range anyway.
Vec divideDoublesRarely(Lowering& l, const Vec& dividend, const Vec& divisor) {
  const Floats f(l, Type::F64);
  const Vec least = f.constant(safeSizes(f).operand);
  const Operand large = f.test({Mod::GE}, magnitude(dividend), least, f.test({Mod::GE}, magnitude(divisor), least));
  const Vec scale = {kZero, l.select(large, f.constant(0x1p-4).high(), f.constant(0x1p256).high())};
  const Vec a = f.mul(dividend, scale, {Mod::RZ});
  const Vec b = f.mul(divisor, scale, {Mod::RZ});

  const Vec estimate = f.estimateReciprocal(b);
  const Vec rough = f.mul(a, estimate);
  const Vec ofNan = l.select(f.isNan(a), a, b);
  const Vec special = l.select(f.test({Mod::NaN}, a, b), ofNan, rough);

  // Rounding toward zero keeps these finite, so that only the last step can overflow.
  const Vec reciprocal = nearestReciprocal(f, b, estimate);
  const Vec close = correctQuotient(f, a, b, reciprocal, f.mul(a, reciprocal, {Mod::RZ}), Mod::RZ);
  const Vec rest = f.fma(-b, close, a);
  // A subnormal quotient can be an exact tie, which the reciprocal's error would break.
  const Vec twiceRest = f.add(rest, rest);
  const Vec twiceStep = f.mul(twiceRest, reciprocal);
  const Operand exact = f.test({Mod::EQ}, f.fma(-b, twiceStep, twiceRest), f.constant(0));
  const Vec untied = f.fma(rest, reciprocal, close);
  const Vec nearest = l.select(exact, f.fma(twiceStep, f.constant(0.5), close), untied);

  const Vec withZeroSigned = {nearest.low(), withSign(l, nearest.high(), special.high())};
  const Vec result = l.select(f.isNan(nearest), special, withZeroSigned);
  return roundingOf(l) == Mod::None ? result : directQuotient(l, a, b, result, roundingOf(l));
}

Vec divideRarely(Lowering& l, const Vec& a, const Vec& b) {
  return a.size() == 2 ? divideDoublesRarely(l, a, b) : divideSinglesRarely(l, a, b);
}

Vec divideExactly(Lowering& l, const Vec& a, const Vec& b) {
  const Floats f(l, l.type());
  const Mod rounding = roundingOf(l);
  const std::optional<double> divisor = moderateConstant(b);
  if (int exponent = 0; divisor && std::abs(std::frexp(*divisor, &exponent)) == 0.5 && !l.has(ptx::Mod::Ftz))
    return f.mul(a, f.constant(1 / *divisor), {rounding});

  const Vec reciprocal = divisor ? f.constant(1 / *divisor) : nearestReciprocal(f, b, f.estimateReciprocal(b));
  const std::optional<double> dividend = moderateConstant(a);
  Vec quotient = dividend == 1 ? reciprocal : f.mul(a, reciprocal);
  if (dividend != 1 || !f.wide()) quotient = correctQuotient(f, a, b, reciprocal, quotient);
  if (rounding != Mod::None) quotient = correctQuotient(f, a, b, reciprocal, quotient, rounding);

  SafeSizes safe = safeSizes(f);
  Operand usual = kTrue;
  if (divisor) {
    safe.result = std::max(safe.result, safe.operand / std::abs(*divisor));
  } else {
    if (f.wide() && dividend != 1) usual = reaches(l, b, 0);
    if (!dividend) usual = reaches(l, a, safe.operand, usual);
  }
  usual = reaches(l, quotient, safe.result, usual);
  return l.unlessRare(inverted(usual), quotient, [&] { return divideRarely(l, a, b); });
}

/// The root of a number of safe size; NaN for zero, a subnormal, an infinity or a negative number.
Vec rootOfSafe(const Floats& f, const Vec& a, Mod rounding) {
  const Vec estimate = f.estimateReciprocalRoot(a);
  const Vec roughRoot = f.mul(a, estimate);
  // Without the magnitude, a negative subnormal would end as an infinity.
  const Vec roughHalf = f.mul(magnitude(estimate), f.constant(0.5));
  // Both are short by the factor 1 + e + 3 e^2 / 2 + ...
  Vec series = f.fma(-roughRoot, roughHalf, f.constant(0.5));
  if (f.wide()) series = f.fma(f.mul(series, f.constant(1.5)), series, series);
  // Rounded to nearest, these two would make the root of the last double below 4 a tie.
  const Mods inward = {f.wide() ? Mod::RZ : Mod::None};
  const Vec close = f.fma(roughRoot, series, roughRoot, inward);
  const Vec halfReciprocal = f.fma(roughHalf, series, roughHalf, inward);
  const auto corrected = [&](const Vec& root, Mod mode) {
    return f.fma(f.fma(-root, root, a), halfReciprocal, root, {mode});
  };
  const Vec nearest = corrected(close, Mod::None);
  return rounding == Mod::None ? nearest : corrected(nearest, rounding);
}

/// For a number below the safe size, or one that is not positive and finite.
Vec rootRarely(Lowering& l, const Vec& a) {
  const Floats f(l, l.type());
  const double scale = f.wide() ? 0x1p128 : 0x1p32;
  const Vec scaled = f.mul(a, f.constant(scale * scale), {f.wide() ? Mod::None : flushOf(l)});
  const Vec root = f.mul(rootOfSafe(f, scaled, roundingOf(l)), f.constant(1 / scale));
  const Vec nan = f.wide() ? imm64(kDoubleNan) : Vec(imm(kSingleNan));
  const Vec special = l.select(f.test({Mod::LT}, scaled, f.constant(0)), nan, scaled);
  return l.select(f.isNan(root), special, root);
}

}  // namespace

void lowerFloatDivide(Lowering& l) {
  if (l.has(ptx::Mod::Approx) || l.has(ptx::Mod::Full)) return lowerApproximateDivide(l);
  const Vec a = l.read(1);
  l.result(divideExactly(l, a, l.read(2)));
}

void lowerRcp(Lowering& l) {
  if (l.has(ptx::Mod::Approx)) return lowerApproximateReciprocal(l);
  l.result(divideExactly(l, Floats(l, l.type()).constant(1), l.read(1)));
}

void lowerSqrt(Lowering& l) {
  if (l.has(ptx::Mod::Approx)) return lowerApproximateRoot(l);
  const Floats f(l, l.type());
  const Vec a = l.read(1);
  const Vec root = rootOfSafe(f, a, roundingOf(l));
  const Operand usual = reaches(l, root, std::sqrt(safeSizes(f).operand));
  l.result(l.unlessRare(inverted(usual), root, [&] { return rootRarely(l, a); }));
}

}  // namespace ptxng::lower
