// Arithmetic, comparisons and classification in single and double precision.
#include "lower/floats.h"

#include <limits>
#include <utility>

#include "lower/compare.h"

namespace ptxng::lower {
namespace {

bool isFiniteConstant(const Vec& x) { return x.high().isImm() && (x.high().bits & ~kSignBit) < 0x7ff00000; }

/// The machine has no minimum of doubles, only a comparison that says which to take and whether both are NaN.
Vec selectExtremeDouble(Lowering& l, Mod which, Vec a, Vec b) {
  constexpr uint32_t kQuietBit = 0x80000;
  if (isFiniteConstant(a)) std::swap(a, b);
  const Operand takeFirst = l.newPredicate();
  const Operand bothNan = l.newPredicate();
  l.emit(Opcode::DSETP, {which, Mod::AND}, {takeFirst, bothNan}, {a, b, kTrue});
  const Vec chosen = l.select(takeFirst, a, b);
  if (isFiniteConstant(b)) return chosen;
  return {chosen.low(), l.select(bothNan, l.bitOr(b.high(), imm(kQuietBit)), chosen.high())};
}

Operand compareFloats(Lowering& l, ptx::Type type) {
  const Vec a = l.read(1, type);
  return Floats(l, type).test({relationOf(l), type == ptx::Type::F32 ? flushOf(l) : Mod::None}, a, l.read(2, type));
}

/// Handlers for these opcodes know single and double precision only.
Floats floatsOf(Lowering& l) {
  if (l.type() != ptx::Type::F32 && l.type() != ptx::Type::F64) l.unsupported();
  return {l, l.type()};
}

Mods arithmeticMods(const Lowering& l) {
  return {l.type() == ptx::Type::F64 ? Mod::None : flushOf(l), roundingOf(l), modIf(l, ptx::Mod::Sat, Mod::SAT)};
}

bool mayContract(const Lowering& l) {
  return !l.has(ptx::Mod::Rn) && roundingOf(l) == Mod::None &&
         !(l.instr().opcode == ptx::Opcode::Mul && l.has(ptx::Mod::Sat));
}

/// Without `c` it is a sum, a difference or a product.
Vec computeFloats(Lowering& l, const Floats& f, const Vec& a, const Vec& b, const Vec& c) {
  const ptx::Opcode opcode = l.instr().opcode;
  const Mods mods = arithmeticMods(l);
  if (c.size() != 0) return f.fma(a, b, c, mods);
  const bool product = opcode == ptx::Opcode::Mul;
  const Vec value = product ? f.mul(a, b, mods) : f.add(a, opcode == ptx::Opcode::Sub ? -b : b, mods);
  l.last().flags.contractible = mayContract(l);
  return value;
}

Vec computePairs(Lowering& l, const Vec& a, const Vec& b, const Vec& c) {
  const ptx::Opcode opcode = l.instr().opcode;
  if (l.supports(Mnemonic::FFMA2)) {
    const Opcode packed = c.size() != 0 ? Opcode::FFMA2 : opcode == ptx::Opcode::Mul ? Opcode::FMUL2 : Opcode::FADD2;
    const Vec pair = l.op64(packed, arithmeticMods(l), {a, opcode == ptx::Opcode::Sub ? -b : b, c});
    l.last().flags.contractible = c.size() == 0 && mayContract(l);
    return pair;
  }
  Vec pair;
  for (const size_t lane : {0, 1})
    pair.push(computeFloats(l, {l, ptx::Type::F32}, a[lane], b[lane], c.size() != 0 ? Vec(c[lane]) : Vec()).low());
  return pair;
}

/// All sources but the last are halves. Widening them is exact.
Vec readMixed(Lowering& l, size_t number) {
  if (l.type(1) == ptx::Type::None || number + 1 == l.operandCount()) return l.read(number);
  const Operand half = l.read32(number);
  if (l.type(1) == ptx::Type::Bf16) return l.shiftLeft(half, imm(16));
  return l.op(Opcode::HADD2_F32, {}, {-kZero, part(half, ori::Selector::H0_H0)});
}

}  // namespace

Mod roundingOf(const Lowering& l) {
  if (l.has(ptx::Mod::Rz)) return Mod::RZ;
  return l.has(ptx::Mod::Rm) ? Mod::RM : modIf(l, ptx::Mod::Rp, Mod::RP);
}

void lowerFloatArithmetic(Lowering& l) {
  if (isHalf(l.type())) return lowerHalfArithmetic(l);
  const Vec a = readMixed(l, 1);
  const Vec b = readMixed(l, 2);
  const Vec c = l.operandCount() == 4 ? l.read(3) : Vec();
  l.result(l.type() == ptx::Type::F32x2 ? computePairs(l, a, b, c) : computeFloats(l, floatsOf(l), a, b, c));
}

void lowerFloatSign(Lowering& l) {
  if (isHalf(l.type())) return lowerHalfArithmetic(l);
  const Vec a = l.read(1);
  l.result(floatsOf(l).apply(l.instr().opcode == ptx::Opcode::Neg ? -a : magnitude(a), {flushOf(l)}));
}

void lowerFloatMinMax(Lowering& l) {
  if (isHalf(l.type())) return lowerHalfArithmetic(l);
  const bool minimum = l.instr().opcode == ptx::Opcode::Min;
  const Vec a = l.read(1);
  const Vec b = l.read(2);
  if (floatsOf(l).wide()) return l.result(selectExtremeDouble(l, minimum ? Mod::MIN : Mod::MAX, a, b));
  const Mods mods = {flushOf(l), modIf(l, ptx::Mod::PropagateNan, Mod::NaN), modIf(l, ptx::Mod::Xorsign, Mod::XORSIGN)};
  const bool magnitudes = l.has(ptx::Mod::Abs);
  const auto extreme = [&](const Vec& x, const Vec& y) {
    return l.op(Opcode::FMNMX, mods,
                {magnitudes ? magnitude(x) : x, magnitudes ? magnitude(y) : y, ori::boolean(minimum)});
  };
  const Operand ofTwo = extreme(a, b);
  l.result(l.operandCount() == 3 ? ofTwo : extreme(ofTwo, l.read(3)));
}

void lowerCopysign(Lowering& l) {
  const Vec sign = l.read(1);
  Vec value = l.read(2);
  const size_t top = value.size() - 1;
  value[top] = withSign(l, value[top], sign[top]);
  l.result(value);
}

void lowerTestp(Lowering& l) {
  const Floats f = floatsOf(l);
  const Vec size = magnitude(l.read(1));
  const Vec infinity = f.constant(std::numeric_limits<double>::infinity());
  if (!l.has(ptx::Mod::Normal) && !l.has(ptx::Mod::Subnormal)) {
    const Mod relation = l.has(ptx::Mod::Finite)     ? Mod::LT
                         : l.has(ptx::Mod::Infinite) ? Mod::EQ
                         : l.has(ptx::Mod::Number)   ? Mod::LE
                                                     : Mod::GTU;
    return l.result(f.test({relation}, size, infinity));
  }
  const Operand tiny = f.test({Mod::LT}, size, f.constant(f.wide() ? 0x1p-1022 : 0x1p-126));
  const Operand subnormal = f.test({Mod::GT}, size, f.constant(0), tiny);
  // PTX counts zero as normal.
  l.result(l.has(ptx::Mod::Subnormal) ? subnormal : f.test({Mod::LT}, size, infinity, inverted(subnormal)));
}

void lowerFloatSetp(Lowering& l) {
  if (isHalf(l.type())) return lowerHalfSetp(l);
  finishSetp(l, compareFloats(l, l.type()));
}

void lowerFloatSet(Lowering& l) {
  if (isHalf(l.type(1))) return lowerHalfSet(l);
  if (l.type() != ptx::Type::F32 || l.type(1) != ptx::Type::F32 || l.operandCount() > 3 || l.has(ptx::Mod::Ftz))
    return finishSet(l, compareFloats(l, l.type(1)));
  l.result(l.op(Opcode::FSET, {Mod::BF, relationOf(l), Mod::AND}, {l.read(1), l.read(2), kTrue}));
}

}  // namespace ptxng::lower
