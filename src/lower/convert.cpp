// `cvt` and `cvt.pack`.
#include <algorithm>
#include <limits>

#include "lower/floats.h"
#include "lower/packing.h"

namespace ptxng::lower {
namespace {

using ori::Selector;
using ptx::Type;

constexpr auto kFormats = std::to_array<std::pair<Type, Mod>>({
    {Type::U2, Mod::U2},       {Type::S2, Mod::S2},       {Type::U4, Mod::U4},       {Type::S4, Mod::S4},
    {Type::U8, Mod::U8},       {Type::S8, Mod::S8},       {Type::U16, Mod::U16},     {Type::S16, Mod::S16},
    {Type::U32, Mod::U32},     {Type::S32, Mod::S32},     {Type::U64, Mod::U64},     {Type::S64, Mod::S64},
    {Type::F16, Mod::F16},     {Type::F16x2, Mod::F16},   {Type::Bf16, Mod::BF16},   {Type::Bf16x2, Mod::BF16},
    {Type::F32, Mod::F32},     {Type::F64, Mod::F64},     {Type::Tf32, Mod::TF32},   {Type::E4m3x2, Mod::E4M3},
    {Type::E5m2x2, Mod::E5M2}, {Type::E2m1x2, Mod::E2M1}, {Type::E2m3x2, Mod::E2M3}, {Type::E3m2x2, Mod::E3M2},
    {Type::Ue8m0x2, Mod::E8},  {Type::E4m3x4, Mod::E4M3}, {Type::E5m2x4, Mod::E5M2}, {Type::E2m1x4, Mod::E2M1},
    {Type::E2m3x4, Mod::E2M3}, {Type::E3m2x4, Mod::E3M2},
});

Mod formatOf(const Lowering& l, Type type) {
  const auto* row = std::ranges::find(kFormats, type, &std::pair<Type, Mod>::first);
  if (row == kFormats.end()) l.unsupported();
  return row->second;
}

/// F2I, I2F and FRND take f32 and s32 for granted.
Mod unusualFormatOf(const Lowering& l, Type type) {
  return type == Type::F32 || type == Type::S32 ? Mod::None : formatOf(l, type);
}

Mod integralRoundingOf(const Lowering& l) {
  if (l.has(ptx::Mod::Rzi)) return Mod::TRUNC;
  return l.has(ptx::Mod::Rmi) ? Mod::FLOOR : modIf(l, ptx::Mod::Rpi, Mod::CEIL);
}

Vec convertTo(Lowering& l, Type type, Opcode opcode, Mods mods, const Vec& source) {
  return slotsOf(type) == 2 ? l.op64(opcode, mods, {source}) : Vec(l.op(opcode, mods, {source}));
}

/// Conversions with a 64-bit side do not flush their source themselves.
Vec flushSubnormal(Lowering& l, const Vec& a) { return Floats(l, Type::F32).apply(a, {Mod::FTZ}); }

/// `value` is extended to 32 bits at least, and so is the result.
Vec clampInteger(Lowering& l, Vec value, Type to, Type from) {
  const uint64_t largest = ~uint64_t{0} >> (64 - bitsOf(to) + (isSigned(to) ? 1 : 0));
  const bool tooLarge = bitsOf(from) - (isSigned(from) ? 1 : 0) > bitsOf(to) - (isSigned(to) ? 1 : 0);
  const bool tooSmall = isSigned(from) && (!isSigned(to) || bitsOf(to) < bitsOf(from));
  const Vec upper = imm64(largest);
  const Vec lower = imm64(isSigned(to) ? ~largest : 0);
  if (value.size() == 1) {
    if (tooSmall) value = l.maximum(Sign::Signed, value.low(), lower.low());
    return tooLarge ? l.minimum(signOf(from), value.low(), upper.low()) : value;
  }
  Vec result = slotsOf(to) == 2 ? value : Vec(value.low());
  if (tooSmall) result = l.select(l.compare(Mod::GE, Sign::Signed, value, lower), result, lower);
  return tooLarge ? l.select(l.compare(Mod::LE, signOf(from), value, upper), result, upper) : result;
}

void convertInteger(Lowering& l, Type to, Type from) {
  const bool clamps = l.has(ptx::Mod::Sat);
  if (!clamps && bitsOf(to) <= bitsOf(from)) return l.write(l.operand(0), l.read(1, to), to);
  Vec value = l.readExtended(1, from);
  if (clamps) value = clampInteger(l, value, to, from);
  if (slotsOf(to) > value.size()) value = l.widen(signOf(from), value.low());
  l.write(l.operand(0), value, to, clamps || isSigned(to) || !isSigned(from));
}

Vec floatToInteger(Lowering& l, Type to, Type from) {
  Vec a = l.read(1, from);
  const bool narrow = slotsOf(to) == 1 && slotsOf(from) == 1;
  const bool flushes = l.has(ptx::Mod::Ftz) && from == Type::F32;
  if (flushes && !narrow) a = flushSubnormal(l, a);
  const Mods mods = {flushes && narrow ? Mod::FTZ : Mod::None, unusualFormatOf(l, to), unusualFormatOf(l, from),
                     integralRoundingOf(l), narrow ? Mod::NTZ : Mod::None};
  return convertTo(l, to, Opcode::F2I, mods, a);
}

Vec integerToFloat(Lowering& l, Type to, Type from) {
  const Mod rounding = roundingOf(l);
  // I2FP runs on the ALU pipe, which is four times as wide as I2F's. Narrow integers need no rounding.
  if (to == Type::F32 && bitsOf(from) < 32 && l.supports(Mnemonic::I2FP))
    return l.op(Opcode::I2FP, {Mod::F32, isSigned(from) ? Mod::S32 : Mod::U32}, {l.readExtended(1, from)});
  if (to == Type::F32 && bitsOf(from) == 32 && (rounding == Mod::None || rounding == Mod::RZ))
    return l.op(Opcode::I2FP, {Mod::F32, formatOf(l, from), rounding}, {l.read(1, from)});
  const bool isExact = to == Type::F32 && bitsOf(from) < 32;
  return convertTo(l, to, Opcode::I2F,
                   {unusualFormatOf(l, to), unusualFormatOf(l, from), isExact ? Mod::None : rounding}, l.read(1, from));
}

/// `cvt.ftz.f32.f64` gives zero if the result, rounded to 24 bits with an unbounded exponent, is below 2^-126.
Vec flushNarrowed(Lowering& l, const Vec& source, const Vec& narrowed) {
  const Floats wide(l, Type::F64);
  const Vec raised = l.op(Opcode::F2F, {Mod::F32, Mod::F64, roundingOf(l)}, {wide.mul(source, wide.constant(2))});
  const Operand tiny = Floats(l, Type::F32).test({Mod::LT}, magnitude(raised), immF32(0x1p-125F));
  return l.select(tiny, l.bitAnd(narrowed.low(), imm(kSignBit)), narrowed.low());
}

Vec keepFormat(Lowering& l, Type type, const Vec& a) {
  if (l.has(ptx::Mod::Rni) || integralRoundingOf(l) != Mod::None) {
    const Mod flush = type == Type::F32 ? flushOf(l) : Mod::None;
    return convertTo(l, type, Opcode::FRND, {flush, unusualFormatOf(l, type), integralRoundingOf(l)}, a);
  }
  if (l.has(ptx::Mod::Sat)) return a;
  if (isHalf(type))
    return l.op(Opcode::HADD2, {type == Type::Bf16 ? Mod::BF16_V2 : Mod::None},
                {part(a.low(), Selector::H0_H0), -kZero});
  if (l.has(ptx::Mod::Ftz) && type == Type::F32) return flushSubnormal(l, a);
  // Unless it optimises, ptxas adds -0, which changes the bits of a NaN.
  return l.fn().options.optLevel == 0 ? Floats(l, type).apply(a) : a;
}

Vec floatToFloat(Lowering& l, Type to, Type from) {
  Vec a = l.read(1, from);
  if (to == from) return keepFormat(l, to, a);
  const Mod rounding = roundingOf(l);
  const bool flushes = l.has(ptx::Mod::Ftz);
  // As in ptxas, `.ftz` is ignored beside an f16, whose values are far from the subnormals of f32.
  const Mod flush = flushes && (to == Type::Bf16 || from == Type::Bf16) ? Mod::FTZ : Mod::None;
  if (to == Type::F32 && from == Type::F16)
    return l.op(Opcode::HADD2_F32, {}, {-kZero, part(a.low(), Selector::H0_H0)});
  if (to == Type::F32 && from == Type::Bf16 && !flushes) return l.shiftLeft(a.low(), imm(16));
  if (l.supports(Mnemonic::F2FP) && from == Type::F32 && isHalf(to) && flush == Mod::None &&
      (rounding == Mod::None || rounding == Mod::RZ))
    return l.op(Opcode::F2FP, {formatOf(l, to), Mod::F32, Mod::PACK_AB, rounding}, {kZero, a});

  if (flushes && to == Type::F64) a = flushSubnormal(l, a);
  const Vec result = convertTo(l, to, Opcode::F2F, {flush, formatOf(l, to), formatOf(l, from), rounding}, a);
  return flushes && from == Type::F64 ? flushNarrowed(l, a, result) : result;
}

/// Clamps to [+0, 1]; a NaN becomes 0.
Vec saturate(Lowering& l, Type type, const Vec& a) {
  if (type == Type::F16) return l.op(Opcode::HADD2, {Mod::SAT}, {part(a.low(), Selector::H0_H0), -kZero});
  if (type == Type::F32) return l.op(Opcode::FADD, {flushOf(l), Mod::SAT}, {kZero, a});
  if (type != Type::F64) l.unsupported();
  const Floats f(l, type);
  const Vec positive = l.select(f.test({Mod::GT}, a, f.constant(0)), a, f.constant(0));
  return l.select(f.test({Mod::GT}, a, f.constant(1)), f.constant(1), positive);
}

/// `cvt.rna.tf32.f32`: ties go away from zero.
Operand roundTf32Away(Lowering& l, Operand a) {
  constexpr uint32_t kLastPlace = 0x2000;
  const auto isFinite = [&](Operand x) {
    return Floats(l, Type::F32).test({Mod::LT}, magnitude(x), immF32(std::numeric_limits<float>::infinity()));
  };
  const Operand wasFinite = isFinite(a);
  const Operand rounded = l.bitAnd(l.select(wasFinite, l.add(a, imm(kLastPlace / 2)), a), imm(-kLastPlace));
  if (!l.has(ptx::Mod::Satfinite)) return rounded;
  const Operand staysFinite = isFinite(rounded);
  return l.select(staysFinite, rounded, l.add(rounded, imm(-kLastPlace)));
}

/// `cvt.satfinite.f16.f32` without F2FP.
Operand clampToHalf(Lowering& l, Operand a) {
  constexpr float kLargest = 65504;
  const Operand beyond = Floats(l, Type::F32).test({Mod::GT}, magnitude(a), immF32(kLargest));
  return l.op(Opcode::F2F, {Mod::F16, Mod::F32, roundingOf(l)},
              {l.select(beyond, withSign(l, immF32(kLargest), a), a)});
}

Mods packingMods(const Lowering& l, Type to, Type from) {
  return {modIf(l, ptx::Mod::Satfinite, Mod::SATFINITE), modIf(l, ptx::Mod::Relu, Mod::RELU), formatOf(l, to),
          formatOf(l, from)};
}

/// Four results take two steps. Each uses the random bits that its results push out of the word.
Operand convertStochastically(Lowering& l, Type to) {
  const Mods mods = packingMods(l, to, Type::F32).with(isHalf(to) ? Mod::PACK_AB : Mod::PACK_AB_MERGE_C).with(Mod::RS);
  if (isHalf(to)) return l.op(Opcode::F2FP, mods, {l.read32(1), l.read32(2), l.read32(3)});
  const Vec four = readPacked(l, l.elements(1), Type::F32);
  return l.op(Opcode::F2FP, mods, {four[2], four[3], l.op(Opcode::F2FP, mods, {four[0], four[1], l.read32(2)})});
}

/// The conversions that only F2FP can do: of pairs, to tf32, and with `.relu` or `.satfinite`.
Operand convertPacking(Lowering& l, Type to, Type from) {
  const Operand a = l.read32(1);
  if (l.has(ptx::Mod::Rna)) return roundTf32Away(l, a);
  if (!l.supports(Mnemonic::F2FP)) {
    if (to != Type::F16 || from != Type::F32) l.unsupported();
    return clampToHalf(l, a);
  }
  const Mods mods = packingMods(l, to, from);
  const auto pack = [&](Mod layout, ori::Builder::Operands uses) {
    return l.op(Opcode::F2FP, mods.with(layout).with(roundingOf(l)), uses);
  };
  if (isHalf(from)) return pack(Mod::UNPACK_B_MERGE_C, {a, kZero});
  if (from != Type::F32) return pack(Mod::UNPACK_B, {a});
  if (to == Type::Tf32) return pack(Mod::PACK_B, {a});
  if (isFloat(to)) return pack(Mod::MERGE_C, {a, kZero});
  const Operand b = l.read32(2);
  return isHalf(to) ? pack(Mod::PACK_AB, {a, b}) : pack(Mod::PACK_AB_MERGE_C, {a, b, kZero});
}

}  // namespace

void lowerCvt(Lowering& l) {
  const Type to = l.type(0);
  const Type from = l.type(1);
  if (l.has(ptx::Mod::Rs)) return l.write(l.operand(0), convertStochastically(l, to), to);
  if (isInteger(to) && isInteger(from)) return convertInteger(l, to, from);
  if (isInteger(to)) return l.write(l.operand(0), floatToInteger(l, to, from), to);
  if (!isFloat(to) || to == Type::Tf32 || l.has(ptx::Mod::Relu) || l.has(ptx::Mod::Satfinite))
    return l.write(l.operand(0), convertPacking(l, to, from), to);
  const Vec value = isInteger(from) ? integerToFloat(l, to, from) : floatToFloat(l, to, from);
  l.write(l.operand(0), l.has(ptx::Mod::Sat) ? saturate(l, to, value) : value, to);
}

void lowerCvtPack(Lowering& l) {
  const Mod keptBits = bitsOf(l.type()) == 4 ? Mod::N24 : bitsOf(l.type()) == 2 ? Mod::N28 : Mod::None;
  // Before sm_90 it always saturates, and ptxas leaves the bit clear.
  const Mod saturation = l.supports(Feature::BankOperands) ? Mod::None : Mod::SAT;
  l.result(l.op(Opcode::I2IP, {formatOf(l, l.type()), Mod::S32, saturation, keptBits},
                {l.read32(1), l.read32(2), l.operandCount() > 3 ? l.read32(3) : kZero}));
}

}  // namespace ptxng::lower
