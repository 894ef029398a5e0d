// The `.approx` and `.full` operations. Programs see their exact bits, so each rounds where ptxas's rounds.
//
// MUFU treats subnormal sources and results as zero. Without `.ftz` they are scaled into its range and back.
#include <cmath>
#include <limits>

#include "lower/floats.h"

namespace ptxng::lower {
namespace {

constexpr float kSubnormalScale = 0x1p24F;

Operand mufu(Lowering& l, Mod function, Operand a) { return l.op(Opcode::MUFU, {function}, {a}); }

/// `opcode a, b` where `condition` holds, and `a` elsewhere.
Operand adjustWhere(Lowering& l, Operand condition, Opcode opcode, Operand a, Operand b, Mods mods = {}) {
  return l.select(condition, l.op(opcode, mods, {a, b}), a);
}

Operand isTiny(Lowering& l, Operand a) {
  return Floats(l, ptx::Type::F32).test({Mod::LT}, magnitude(a), immF32(0x1p-126F));
}

/// Whether its reciprocal is subnormal.
Operand isHuge(Lowering& l, Operand a) {
  return Floats(l, ptx::Type::F32).test({Mod::GT}, magnitude(a), immF32(0x1p126F));
}

/// The factor that brings a divisor into the range of MUFU.RCP.
Operand divisorScale(Lowering& l, Operand divisor) {
  const Operand up = l.select(isTiny(l, divisor), immF32(kSubnormalScale), immF32(1));
  return l.select(isHuge(l, divisor), immF32(0.25F), up);
}

/// `function` of operand 1, where `undo` with `amount` takes the scaling of a subnormal out of the result.
void lowerScaledFunction(Lowering& l, Mod function, Opcode undo, float amount) {
  const Operand a = l.read32(1);
  if (l.has(ptx::Mod::Ftz)) return l.result(mufu(l, function, a));
  const Operand tiny = isTiny(l, a);
  const Operand scaled = adjustWhere(l, tiny, Opcode::FMUL, a, immF32(kSubnormalScale));
  l.result(adjustWhere(l, tiny, undo, mufu(l, function, scaled), immF32(amount)));
}

/// One third-order step from the estimate y: with e = 1 - a y^2, the root is y (1 + e/2 + 3 e^2/8 + ...).
Vec refineReciprocalRoot(const Floats& f, const Vec& a, const Vec& y) {
  const Vec error = f.fma(a, -f.mul(y, y), f.constant(1));
  const Vec series = f.fma(error, f.constant(0.375), f.constant(0.5));
  return f.fma(series, f.mul(y, error), y);
}

Vec reciprocalRootOfDouble(Lowering& l, const Vec& a) {
  const Floats f(l, ptx::Type::F64);
  const Vec usual = refineReciprocalRoot(f, a, f.estimateReciprocalRoot(a));
  const Operand failed = f.test({Mod::GEU}, magnitude(usual), f.constant(std::numeric_limits<double>::infinity()));
  return l.unlessRare(failed, usual, [&] {
    const Vec scaled = f.mul(a, f.constant(0x1p54));
    const Vec estimate = f.estimateReciprocalRoot(scaled);
    const Vec ofSubnormal = f.mul(refineReciprocalRoot(f, scaled, estimate), f.constant(0x1p27));
    const Vec ofNumber = {kZero, l.select(f.test({Mod::LT}, a, f.constant(0)), imm(0xfff80000), estimate.high())};
    const Vec special = l.select(f.isNan(a), scaled, ofNumber);
    return l.select(f.isNan(ofSubnormal), special, ofSubnormal);
  });
}

}  // namespace

void lowerApproximateDivide(Lowering& l) {
  Operand a = l.read32(1);
  Operand b = l.read32(2);
  const Mods mods = {flushOf(l)};
  if (const float divisor = std::bit_cast<float>(b.bits);
      b.isImm() && std::abs(divisor) >= 0x1p-126F && std::abs(divisor) <= 0x1p126F)
    return l.result(l.op(Opcode::FMUL, mods, {a, immF32(1 / divisor)}));

  const bool full = l.has(ptx::Mod::Full);
  if (full && mods.empty()) {
    const Operand scale = divisorScale(l, b);
    a = l.op(Opcode::FMUL, {}, {a, scale});
    b = l.op(Opcode::FMUL, {}, {b, scale});
  } else if (full || mods.empty()) {
    const Operand outside = full ? isHuge(l, b) : isTiny(l, b);
    const Operand scale = immF32(full ? 0.25F : kSubnormalScale);
    a = adjustWhere(l, outside, Opcode::FMUL, a, scale, mods);
    b = adjustWhere(l, outside, Opcode::FMUL, b, scale, mods);
  }
  l.result(l.op(Opcode::FMUL, mods, {mufu(l, Mod::RCP, b), a}));
}

void lowerApproximateReciprocal(Lowering& l) {
  const Floats f(l, l.type());
  const Vec a = l.read(1);
  if (l.has(ptx::Mod::Ftz)) return l.result(f.estimateReciprocal(a));
  if (f.wide()) l.unsupported();
  const Operand scale = divisorScale(l, a.low());
  l.result(f.mul(f.estimateReciprocal(f.mul(a, scale)), scale));
}

void lowerApproximateRoot(Lowering& l) { lowerScaledFunction(l, Mod::SQRT, Opcode::FMUL, 0x1p-12F); }

void lowerRsqrt(Lowering& l) {
  if (l.type() == ptx::Type::F32) return lowerScaledFunction(l, Mod::RSQ, Opcode::FMUL, 0x1p12F);
  const Vec a = l.read(1);
  l.result(l.has(ptx::Mod::Ftz) ? Floats(l, l.type()).estimateReciprocalRoot(a) : reciprocalRootOfDouble(l, a));
}

void lowerLg2(Lowering& l) { lowerScaledFunction(l, Mod::LG2, Opcode::FADD, -24); }

void lowerEx2(Lowering& l) {
  if (isHalf(l.type())) return lowerHalfFunction(l, Mod::EX2);
  const Operand a = l.read32(1);
  if (l.has(ptx::Mod::Ftz)) return l.result(mufu(l, Mod::EX2, a));
  const Operand low = Floats(l, l.type()).test({Mod::LT}, a, immF32(-126));
  const Operand power = mufu(l, Mod::EX2, adjustWhere(l, low, Opcode::FMUL, a, immF32(0.5F)));
  l.result(adjustWhere(l, low, Opcode::FMUL, power, power));
}

void lowerSinCos(Lowering& l) {
  constexpr float kTurnsPerRadian = 0x1.45f306p-3F;
  const Operand turns = l.op(Opcode::FMUL, {Mod::RZ}, {l.read32(1), immF32(kTurnsPerRadian)});
  l.result(mufu(l, l.instr().opcode == ptx::Opcode::Sin ? Mod::SIN : Mod::COS, turns));
}

void lowerTanh(Lowering& l) {
  if (isHalf(l.type())) return lowerHalfFunction(l, Mod::TANH);
  l.result(mufu(l, Mod::TANH, l.read32(1)));
}

}  // namespace ptxng::lower
