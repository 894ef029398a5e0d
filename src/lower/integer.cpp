// Integer arithmetic, carry chains included.
#include "lower/integer.h"

namespace ptxng::lower {
namespace {

bool isPackedPair(ptx::Type type) { return classOf(type) == ptx::TypeClass::Packed; }

/// `a + b` or `a - b`, word by word through the carry flag.
Vec addThroughCarry(Lowering& l, const Vec& a, const Vec& b, bool subtract, bool carryIn) {
  Operand carry = carryIn ? l.get(l.carry()) : kFalse;
  const Vec sum = l.newValues(a.size());
  for (size_t word = 0; word < a.size(); ++word) {
    const Operand carryOut = l.newPredicate();
    if (carryIn || word > 0) {
      const Operand addend = subtract ? inverted(b[word]) : b[word];
      l.emit(Opcode::IADD3, {Mod::X}, {sum[word], carryOut}, {a[word], addend, kZero, carry, kFalse});
    } else {
      l.emit(Opcode::IADD3, {}, {sum[word], carryOut}, {a[word], subtract ? -b[word] : b[word], kZero});
    }
    carry = carryOut;
  }
  if (l.has(ptx::Mod::Cc)) l.set(l.carry(), carry);
  return sum;
}

/// The addition that the instruction's modifiers ask for.
Vec addAsWritten(Lowering& l, const Vec& a, const Vec& b) {
  using enum ptx::Opcode;
  const ptx::Opcode opcode = l.instr().opcode;
  const bool subtract = opcode == Sub || opcode == Subc;
  const bool carryIn = opcode == Addc || opcode == Subc || opcode == Madc;
  if (carryIn || l.has(ptx::Mod::Cc)) return addThroughCarry(l, a, b, subtract, carryIn);
  if (l.has(ptx::Mod::Sat)) return addSaturating(l, a.low(), b.low(), subtract);
  if (a.size() == 2) return l.add64(a, subtract ? -b : b);
  return l.add(a.low(), subtract ? -b.low() : b.low());
}

Vec multiplyAsWritten(Lowering& l, const Vec& addend) {
  const Sign sign = signOf(l.type());
  const uint32_t bits = bitsOf(l.type());
  const bool low = l.has(ptx::Mod::Lo);
  const Vec a = low ? l.read(1) : l.readExtended(1, l.type());
  const Vec b = low ? l.read(2) : l.readExtended(2, l.type());
  if (bits == 64) return low ? l.multiply64(a, b) : l.multiplyHigh64(sign, a, b);
  if (l.has(ptx::Mod::Hi)) {
    return bits == 32 ? l.multiplyHigh(sign, a.low(), b.low())
                      : l.shiftRight(sign, l.multiply(a.low(), b.low()), imm(16));
  }
  if (low || bits == 16) return l.multiply(a.low(), b.low(), addend.low());
  return l.multiplyWide(sign, a.low(), b.low(), addend);
}

Operand extremumByWords(Lowering& l, bool smaller, Operand a, Operand b) {
  const Sign sign = l.type() == ptx::Type::S16x2 ? Sign::Signed : signOf(l.type());
  const auto ofWords = [&](Operand x, Operand y) {
    const Operand chosen = smaller ? l.minimum(sign, x, y) : l.maximum(sign, x, y);
    return l.has(ptx::Mod::Relu) ? l.maximum(sign, chosen, kZero) : chosen;
  };
  const Operand whole = ofWords(a, b);
  if (!isPackedPair(l.type())) return whole;
  const Operand raised = l.shiftLeft(a, imm(16));
  return l.permute(ofWords(raised, l.shiftLeft(b, imm(16))), whole, 0x7632);
}

Vec extremum(Lowering& l, bool smaller, const Vec& a, const Vec& b) {
  if (a.size() == 2) return l.select(l.compare(smaller ? Mod::LT : Mod::GT, signOf(l.type()), a, b), a, b);
  if (!l.supports(Feature::PackedExtremes)) return extremumByWords(l, smaller, a.low(), b.low());
  const Mod packed = l.type() == ptx::Type::S16x2 ? Mod::S16x2 : Mod::U16x2;
  const Mods mods = {isPackedPair(l.type()) ? packed : unsignedMod(signOf(l.type())),
                     l.has(ptx::Mod::Relu) ? Mod::RELU : Mod::None};
  return l.op(Opcode::VIMNMX, mods, {a, b, ori::boolean(smaller)});
}

Operand addPairs(Lowering& l, Operand a, Operand b) {
  if (l.supports(Mnemonic::VIADD)) return l.op(Opcode::VIADD, {Mod::N16x2}, {a, b});
  // With the low half of one summand cleared, no carry reaches the high half.
  const Operand low = l.add(a, b);
  return l.permute(low, l.add(l.bitAnd(a, imm(0xffff0000)), b), 0x7610);
}

}  // namespace

Operand addSaturating(Lowering& l, Operand a, Operand b, bool subtract) {
  const Operand sum = l.add(a, subtract ? -b : b);
  const uint32_t sameSigns = subtract ? kLutA ^ kLutB : ~(kLutA ^ kLutB);
  const Operand overflow = l.compare(Mod::LT, Sign::Signed, l.logic(sameSigns & (kLutA ^ kLutC), a, b, sum), kZero);
  return l.select(overflow, l.bitXor(l.shiftRight(Sign::Signed, a, imm(31)), imm(0x7fffffff)), sum);
}

Operand addDistance(Lowering& l, Sign sign, Operand a, Operand b, Operand c) {
  if (l.supports(Mnemonic::VABSDIFF)) return l.op(Opcode::VABSDIFF, {unsignedMod(sign)}, {a, b, c});
  const Operand larger = l.maximum(sign, a, b);
  return l.add(larger, -l.minimum(sign, a, b), c);
}

void lowerAdd(Lowering& l) {
  const Vec a = l.read(1);
  const Vec b = l.read(2);
  l.result(isPackedPair(l.type()) ? Vec(addPairs(l, a.low(), b.low())) : addAsWritten(l, a, b));
}

void lowerMultiply(Lowering& l) {
  if (l.instr().opcode == ptx::Opcode::Mul) return l.result(multiplyAsWritten(l, imm64(0)));
  const Vec addend = l.read(3, l.has(ptx::Mod::Wide) && bitsOf(l.type()) == 32 ? ptx::Type::B64 : l.type());
  const bool fuses =
      l.instr().opcode == ptx::Opcode::Mad && !l.has(ptx::Mod::Cc) && !l.has(ptx::Mod::Hi) && bitsOf(l.type()) < 64;
  l.result(fuses ? multiplyAsWritten(l, addend) : addAsWritten(l, multiplyAsWritten(l, imm64(0)), addend));
}

void lowerMultiply24(Lowering& l) {
  const Sign sign = signOf(l.type());
  const Operand a = l.op(Opcode::SGXT, {unsignedMod(sign)}, {l.read32(1), imm(24)});
  const Operand b = l.op(Opcode::SGXT, {unsignedMod(sign)}, {l.read32(2), imm(24)});
  const Vec whole = l.multiplyWide(sign, a, b);
  const Operand product = l.has(ptx::Mod::Hi) ? l.permute(whole.low(), whole.high(), 0x5432) : whole.low();
  l.result(l.instr().opcode == ptx::Opcode::Mul24 ? product : addAsWritten(l, product, l.read(3)));
}

void lowerNeg(Lowering& l) {
  const Vec a = l.read(1);
  l.result(a.size() == 2 ? l.subtract64(imm64(0), a) : l.subtract(kZero, a.low()));
}

void lowerAbs(Lowering& l) {
  const Vec a = l.readExtended(1, l.type());
  if (a.size() == 1) return l.result(l.op(Opcode::IABS, {}, {a}));
  const Vec negated = l.subtract64(imm64(0), a);
  l.result(l.select(l.compare(Mod::LT, Sign::Signed, a.high(), kZero), negated, a));
}

void lowerMinMax(Lowering& l) {
  const Vec a = l.readExtended(1, l.type());
  l.result(extremum(l, l.instr().opcode == ptx::Opcode::Min, a, l.readExtended(2, l.type())));
}

void lowerSad(Lowering& l) {
  const Vec a = l.readExtended(1, l.type());
  const Vec b = l.readExtended(2, l.type());
  const Vec c = l.read(3);
  if (a.size() == 1) return l.result(addDistance(l, signOf(l.type()), a.low(), b.low(), c.low()));
  const Vec larger = extremum(l, false, a, b);
  l.result(l.add64(l.subtract64(larger, extremum(l, true, a, b)), c));
}

void lowerDotProduct(Lowering& l) {
  const bool signedA = isSigned(l.type(0));
  Mods mods = {Mod::N4A, signedA ? Mod::S8 : Mod::U8};
  if (l.instr().opcode == ptx::Opcode::Dp2a)
    mods = {Mod::N2A, l.has(ptx::Mod::Hi) ? Mod::HI : Mod::LO, signedA ? Mod::S16 : Mod::U16};
  l.result(
      l.op(Opcode::IDP, mods.add(isSigned(l.type(1)) ? Mod::S8 : Mod::U8), {l.read32(1), l.read32(2), l.read32(3)}));
}

}  // namespace ptxng::lower
