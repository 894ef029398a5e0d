// The scalar video instructions, whose 33- and 34-bit intermediate values are computed in 64 bits.
#include "lower/compare.h"
#include "lower/packing.h"

namespace ptxng::lower {
namespace {

ptx::Selector selectorOf(const ptx::Operand& operand) {
  return operand.is(ptx::OperandKind::Register) ? operand.selector() : ptx::Selector();
}

Operand readPart(Lowering& l, size_t number, Sign sign) {
  const ptx::Selector part = selectorOf(l.operand(number));
  const Operand whole = l.read32(number);
  const uint32_t bytes = part.laneBits / 8;
  return bytes == 0 ? whole : l.permute(whole, kZero, extendingSelection(part.digits * bytes, bytes, sign));
}

Vec readWidePart(Lowering& l, size_t number, ptx::Type type) {
  return l.widen(signOf(type), readPart(l, number, signOf(type)));
}

Vec choose(Lowering& l, Mod relation, const Vec& a, const Vec& b) {
  return l.select(l.compare(relation, Sign::Signed, a, b), a, b);
}

Vec clampTo(Lowering& l, const Vec& value, Sign sign, uint32_t bits) {
  const uint64_t highest = (uint64_t{1} << (sign == Sign::Signed ? bits - 1 : bits)) - 1;
  return choose(l, Mod::GT, choose(l, Mod::LT, value, imm64(highest)), imm64(sign == Sign::Signed ? ~highest : 0));
}

Vec shiftPart(Lowering& l, const Vec& a, Operand count) {
  count = l.has(ptx::Mod::Wrap) ? l.bitAnd(count, imm(31)) : l.minimum(Sign::Unsigned, count, imm(32));
  if (l.instr().opcode == ptx::Opcode::Vshr) return l.shiftRight64(Sign::Signed, a, count);
  const Vec shifted = l.shiftLeft64(a, count);
  return {shifted.low(), l.op(Opcode::SGXT, {}, {shifted.high(), imm(2)})};
}

Vec primaryOperation(Lowering& l, const Vec& a, const Vec& b) {
  switch (l.instr().opcode) {
    case ptx::Opcode::Vadd:
      return l.add64(a, b);
    case ptx::Opcode::Vsub:
      return l.subtract64(a, b);
    case ptx::Opcode::Vabsdiff: {
      const Vec larger = choose(l, Mod::GT, a, b);
      return l.subtract64(larger, choose(l, Mod::LT, a, b));
    }
    case ptx::Opcode::Vmin:
      return choose(l, Mod::LT, a, b);
    case ptx::Opcode::Vmax:
      return choose(l, Mod::GT, a, b);
    case ptx::Opcode::Vset:
      return {l.select(l.compare(relationOf(l), Sign::Signed, a, b), imm(1), kZero), kZero};
    default:
      return shiftPart(l, a, b.low());
  }
}

}  // namespace

void lowerScalarVideo(Lowering& l) {
  const size_t sourceType = l.instr().spelling->typeCount - 2;
  const Vec a = readWidePart(l, 1, l.type(sourceType));
  Vec value = primaryOperation(l, a, readWidePart(l, 2, l.type(sourceType + 1)));
  const Sign sign = signOf(l.type());
  const ptx::Selector merged = selectorOf(l.operand(0));
  if (l.has(ptx::Mod::Sat)) value = clampTo(l, value, sign, merged.laneBits != 0 ? merged.laneBits : 32);
  if (l.operandCount() < 4) return l.result(value.low());

  const Operand c = l.read32(3);
  const uint32_t bytes = merged.laneBits / 8;
  if (bytes != 0) return l.result(l.permute(c, value.low(), insertingSelection(merged.digits * bytes, bytes)));
  if (l.has(ptx::Mod::Add)) return l.result(l.add(value.low(), c));
  const bool compares = l.has(ptx::Mod::Min) || l.has(ptx::Mod::Max);
  l.result(compares ? choose(l, l.has(ptx::Mod::Min) ? Mod::LT : Mod::GT, value, l.widen(sign, c)).low() : value.low());
}

void lowerVmad(Lowering& l) {
  const bool negatesProduct = l.operand(1).negated != l.operand(2).negated;
  const bool negatesAddend = l.operand(3).negated;
  const bool isSignedResult = isSigned(l.type(1)) || isSigned(l.type(2)) || negatesProduct || negatesAddend;
  const Sign sign = isSignedResult ? Sign::Signed : Sign::Unsigned;
  const Vec a = readWidePart(l, 1, l.type(1));
  const Vec product = l.multiply64(a, readWidePart(l, 2, l.type(2)));
  const Vec addend = l.widen(sign, l.read32(3));
  Vec sum = negatesProduct ? l.subtract64(addend, product) : l.add64(product, negatesAddend ? -addend : addend);
  if (l.has(ptx::Mod::Po)) sum = l.add64(sum, imm64(1));
  sum = l.shiftRight64(sign, sum, imm(l.has(ptx::Mod::Shr7) ? 7 : l.has(ptx::Mod::Shr15) ? 15 : 0));
  if (!l.has(ptx::Mod::Sat)) return l.result(sum.low());
  if (isSignedResult) return l.result(clampTo(l, sum, sign, 32).low());
  l.result(l.select(l.compare(Mod::EQ, Sign::Unsigned, sum.high(), kZero), sum.low(), imm(~0U)));
}

}  // namespace ptxng::lower
