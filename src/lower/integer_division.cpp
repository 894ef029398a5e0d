// Integer `div` and `rem`. docs/floating-point.md has the error bounds.
//
// As in ptxas, both give all ones for a divisor of zero, and the most negative number divided by -1 wraps.
#include <llvm/Support/DivisionByConstantInfo.h>

#include "lower/floats.h"

namespace ptxng::lower {
namespace {

using ptx::Type;

/// Arithmetic on integers of one slot or two.
class Words {
 public:
  Words(Lowering& l, size_t slots) : l_(l), wide_(slots == 2) {}

  uint32_t bits() const { return wide_ ? 64 : 32; }
  Vec constant(uint64_t value) const { return wide_ ? imm64(value) : Vec(imm(static_cast<uint32_t>(value))); }
  Vec add(const Vec& a, const Vec& b) const { return wide_ ? l_.add64(a, b) : Vec(l_.add(a.low(), b.low())); }
  Vec negate(const Vec& a) const { return add(constant(0), -a); }
  Vec shiftRight(Sign sign, const Vec& a, uint32_t count) const {
    if (count == 0) return a;
    return wide_ ? l_.shiftRight64(sign, a, imm(count)) : Vec(l_.shiftRight(sign, a.low(), imm(count)));
  }
  Vec mask(const Vec& a, uint64_t kept) const {
    const Operand low = l_.bitAnd(a.low(), imm64(kept).low());
    return wide_ ? Vec(low, l_.bitAnd(a.high(), imm64(kept).high())) : Vec(low);
  }
  Vec multiplyHigh(Sign sign, const Vec& a, const Vec& b) const {
    return wide_ ? l_.multiplyHigh64(sign, a, b) : Vec(l_.multiplyHigh(sign, a.low(), b.low()));
  }
  /// `a` may have one slot where the others have two.
  Vec multiplyAdd(const Vec& a, const Vec& b, const Vec& c) const {
    if (!wide_) return l_.multiply(a.low(), b.low(), c.low());
    const Vec sum = l_.multiplyWide(Sign::Unsigned, a.low(), b.low(), c);
    const Operand high = l_.multiply(a.low(), b.high(), sum.high());
    return {sum.low(), a.size() == 2 ? l_.multiply(a.high(), b.low(), high) : high};
  }

 private:
  Lowering& l_;
  bool wide_;
};

Vec unsignedQuotientByConstant(const Words& w, const Vec& a, const llvm::APInt& divisor) {
  if (divisor.isPowerOf2()) return w.shiftRight(Sign::Unsigned, a, divisor.logBase2());
  const auto plan = llvm::UnsignedDivisionByConstantInfo::get(divisor);
  Vec quotient = w.multiplyHigh(Sign::Unsigned, w.shiftRight(Sign::Unsigned, a, plan.PreShift),
                                w.constant(plan.Magic.getZExtValue()));
  if (plan.IsAdd) quotient = w.add(w.shiftRight(Sign::Unsigned, w.add(a, -quotient), 1), quotient);
  return w.shiftRight(Sign::Unsigned, quotient, plan.PostShift);
}

Vec signedQuotientByConstant(const Words& w, const Vec& a, const llvm::APInt& divisor) {
  if (const llvm::APInt size = divisor.abs(); size.isPowerOf2()) {
    Vec quotient = a;
    if (const uint32_t shift = size.logBase2(); shift > 0) {
      const Vec bias = w.shiftRight(Sign::Unsigned, w.shiftRight(Sign::Signed, a, w.bits() - 1), w.bits() - shift);
      quotient = w.shiftRight(Sign::Signed, w.add(a, bias), shift);
    }
    return divisor.isNegative() ? w.negate(quotient) : quotient;
  }
  const auto plan = llvm::SignedDivisionByConstantInfo::get(divisor);
  Vec quotient = w.multiplyHigh(Sign::Signed, a, w.constant(plan.Magic.getZExtValue()));
  if (plan.Magic.isNegative() != divisor.isNegative()) quotient = w.add(quotient, divisor.isNegative() ? -a : a);
  const Vec roundedDown = w.shiftRight(Sign::Signed, quotient, plan.ShiftAmount);
  return w.add(roundedDown, w.shiftRight(Sign::Unsigned, quotient, w.bits() - 1));
}

Vec divideByConstant(const Words& w, Sign sign, const Vec& a, uint64_t bits, bool remainder) {
  if (bits == 0) return w.constant(~uint64_t{0});
  const llvm::APInt divisor(w.bits(), bits);
  if (remainder && sign == Sign::Unsigned && divisor.isPowerOf2()) return w.mask(a, bits - 1);
  const Vec quotient =
      sign == Sign::Signed ? signedQuotientByConstant(w, a, divisor) : unsignedQuotientByConstant(w, a, divisor);
  return remainder ? w.multiplyAdd(quotient, w.constant(-bits), a) : quotient;
}

/// The integer part of a product below 2^32: adding 2^52 leaves it in the low word.
Operand truncateProduct(const Floats& f, const Vec& a, const Vec& b) {
  return f.fma(a, b, f.constant(0x1p52), {Mod::RZ}).low();
}

/// One Newton step, which can only fall short of the reciprocal if it rounds down.
Vec reciprocalFromBelow(const Floats& f, const Vec& b) {
  const Vec estimate = f.estimateReciprocal(b);
  return f.fma(estimate, f.fma(-b, estimate, f.constant(1), {Mod::RM}), estimate, {Mod::RZ});
}

// With a reciprocal that is too large by less than one part in the largest dividend, the truncated product is exact.
Operand quotientOf16(Lowering& l, Sign sign, Operand a, Operand b) {
  const Floats f(l, Type::F32);
  const Mods toFloat = {Mod::F32, sign == Sign::Signed ? Mod::S32 : Mod::U32};
  const Vec estimate = f.estimateReciprocal(l.op(Opcode::I2FP, toFloat, {b}));
  const Vec raised = f.mul(estimate, f.constant(1 + 0x1p-18));
  return l.op(Opcode::F2I, {Mod::TRUNC, Mod::NTZ}, {f.mul(l.op(Opcode::I2FP, toFloat, {a}), raised)});
}

Operand quotientOf32(Lowering& l, Sign sign, Operand a, Operand b) {
  const Floats f(l, Type::F64);
  const Mods toFloat = {Mod::F64, unsignedMod(sign)};
  const Vec reciprocal = reciprocalFromBelow(f, l.op64(Opcode::I2F, toFloat, {b}));
  const Vec raised = f.fma(reciprocal, f.constant(0x1p-33), reciprocal);
  const Vec dividend = l.op64(Opcode::I2F, toFloat, {a});
  if (sign == Sign::Unsigned) return truncateProduct(f, dividend, raised);
  // A 32-bit conversion would saturate at 2^31.
  return l.op64(Opcode::F2I, {Mod::S64, Mod::F64, Mod::TRUNC}, {f.mul(dividend, raised)}).low();
}

/// Two partial quotients that both fall short, and one correction.
Vec divideUnsigned64(Lowering& l, const Vec& a, const Vec& b, bool remainder) {
  const Floats f(l, Type::F64);
  const Words w(l, 2);
  const auto toFloat = [&](const Vec& x, Mod rounding) {
    return l.op64(Opcode::I2F, {Mod::F64, Mod::U64, rounding}, {x});
  };
  const Vec reciprocal = reciprocalFromBelow(f, toFloat(b, Mod::RP));
  const Vec minusB = w.negate(b);
  const Vec coarse =
      l.op64(Opcode::F2I, {Mod::U64, Mod::F64, Mod::TRUNC}, {f.mul(toFloat(a, Mod::RZ), reciprocal, {Mod::RZ})});
  const Vec coarseRest = w.multiplyAdd(coarse, minusB, a);
  const Operand fine = truncateProduct(f, toFloat(coarseRest, Mod::RZ), reciprocal);
  const Vec rest = w.multiplyAdd(fine, minusB, coarseRest);
  const Operand oneShort = l.compare(Mod::GE, Sign::Unsigned, rest, b);
  if (remainder) return l.select(oneShort, w.add(rest, minusB), rest);
  return w.add(coarse, {l.select(oneShort, l.add(fine, imm(1)), fine), kZero});
}

Vec divideSigned64(Lowering& l, const Vec& a, const Vec& b, bool remainder) {
  const auto negateIf = [&](Operand signWord, const Vec& x) {
    const Operand negative = l.compare(Mod::LT, Sign::Signed, signWord, kZero);
    return l.select(negative, Words(l, 2).negate(x), x);
  };
  const Vec dividend = negateIf(a.high(), a);
  const Vec size = divideUnsigned64(l, dividend, negateIf(b.high(), b), remainder);
  return negateIf(remainder ? a.high() : l.bitXor(a.high(), b.high()), size);
}

}  // namespace

void lowerIntegerDivide(Lowering& l) {
  const Sign sign = signOf(l.type());
  const bool remainder = l.instr().opcode == ptx::Opcode::Rem;
  const Vec a = l.readExtended(1, l.type());
  const Vec b = l.readExtended(2, l.type());
  const Words w(l, a.size());
  const Operand high = b.size() == 2 ? b.high() : kZero;
  if (b.low().isImm() && high.isImm())
    return l.result(divideByConstant(w, sign, a, uint64_t{high.bits} << 32 | b.low().bits, remainder));

  Vec value;
  if (a.size() == 2) {
    value = (sign == Sign::Signed ? divideSigned64 : divideUnsigned64)(l, a, b, remainder);
  } else {
    value = (bitsOf(l.type()) == 16 ? quotientOf16 : quotientOf32)(l, sign, a.low(), b.low());
    if (remainder) value = w.multiplyAdd(value, w.negate(b), a);
  }
  l.result(l.select(l.compare(Mod::NE, Sign::Unsigned, b, w.constant(0)), value, w.constant(~uint64_t{0})));
}

}  // namespace ptxng::lower
