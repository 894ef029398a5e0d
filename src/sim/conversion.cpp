// Conversions among integer and floating-point types.
#include "sim/conversion.h"

#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <cmath>

namespace ptxng::sim {
namespace {

struct IntegerFormat {
  uint32_t bits;
  bool isSigned;

  int64_t lowest() const { return isSigned ? llvm::minIntN(bits) : 0; }
  uint64_t highest() const { return isSigned ? llvm::maxIntN(bits) : llvm::maxUIntN(bits); }
};

IntegerFormat namedInteger(const Op& op) {
  using enum Mod;
  const Mod mod = op.find({U2, S2, U4, S4, U8, S8, U16, S16, U32, S32, U64, S64});
  const std::string_view name = spelling(mod == None ? S32 : mod);
  uint32_t bits = 0;
  for (const char digit : name.substr(1)) bits = bits * 10 + (digit - '0');
  return {bits, name[0] == 'S'};
}

/// Between f32 and f64 a NaN keeps what fits of its payload.
uint64_t roundKeepingPayload(const FloatFormat& to, const FloatFormat& from, double value, Rounding mode) {
  if (!std::isnan(value) || to.bits() < 32 || std::max(to.bits(), from.bits()) < 64) return to.round(value, mode);
  const auto bits = std::bit_cast<uint64_t>(value) | kQuietBit64;
  const uint64_t payload = bits >> (kF64.fractionBits - to.fractionBits) & (to.smallestNormal() - 1);
  return (std::signbit(value) ? to.sign() : 0) | to.infinity() | payload;
}

void floatToFloat(Step& step) {
  const bool integral = step.op.instruction.mnemonic == Mnemonic::FRND;
  const FloatFormat& to = namedFormat(step.op);
  const FloatFormat& from = integral ? to : namedFormat(step.op, 1);
  const bool flush = step.has(Mod::FTZ);
  const auto values = readNumbers(step, 0, from, flush && from.exponentBits == kF32.exponentBits);
  step.computeWide(to.bits() == 64, [&](uint32_t lane) {
    const double value = integral ? roundToIntegral(values[lane], step.op.rounding) : values[lane];
    const uint64_t result = roundKeepingPayload(to, from, value, step.op.rounding);
    return flush && to.bits() == 32 ? to.flush(result) : result;
  });
}

/// Saturates. NaN gives 0 with NTZ, else just the top bit.
uint64_t toInteger(const Op& op, const IntegerFormat& to, double value) {
  if (std::isnan(value)) return op.has(Mod::NTZ) ? 0 : uint64_t{1} << (to.bits - 1);
  value = roundToIntegral(value, op.rounding);
  if (value <= static_cast<double>(to.lowest())) return to.lowest();
  if (value >= static_cast<double>(to.highest())) return to.highest();
  return value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value)) : static_cast<uint64_t>(value);
}

void floatToInteger(Step& step) {
  const IntegerFormat to = namedInteger(step.op);
  const auto values = readNumbers(step, 0, namedFormat(step.op), step.has(Mod::FTZ));
  step.computeWide(to.bits == 64, [&](uint32_t lane) { return toInteger(step.op, to, values[lane]); });
}

void integerToFloat(Step& step) {
  const IntegerFormat from = namedInteger(step.op);
  const FloatFormat& to = namedFormat(step.op);
  if (step.op.value(0).negate || step.op.value(0).absolute) unmodelled("this operand's modifier");
  WideLanes values{};
  if (from.bits == 64) {
    if (step.op.value(0).kind == OperandKind::Imm) unmodelled("an immediate of 64 bits");
    values = step.rawWide(0);
  } else {
    std::ranges::copy(step.selected(0), values.begin());
  }
  step.computeWide(to.bits() == 64, [&](uint32_t lane) {
    const bool negative = from.isSigned && llvm::SignExtend64(values[lane], from.bits) < 0;
    const uint64_t magnitude = (negative ? -values[lane] : values[lane]) & llvm::maxUIntN(from.bits);
    return to.round(negative, magnitude, 0, step.op.rounding);
  });
}

/// The first source goes above the second, and the third fills the rest of the word.
uint64_t packFields(uint32_t bits, uint64_t a, uint64_t b, uint64_t c) {
  return c << 2 * bits | (a & llvm::maxUIntN(bits)) << bits | (b & llvm::maxUIntN(bits));
}

int64_t clampInteger(const IntegerFormat& to, uint32_t value) {
  return std::clamp<int64_t>(static_cast<int32_t>(value), to.lowest(), static_cast<int64_t>(to.highest()));
}

void narrowInteger(Step& step) {
  const IntegerFormat to = namedInteger(step.op);
  const Lanes a = step.bits(0);
  step.compute([&](uint32_t lane) { return clampInteger(to, a[lane]) & llvm::maxUIntN(to.bits); });
}

void packIntegers(Step& step) {
  const IntegerFormat to = namedInteger(step.op);
  const Lanes a = step.bits(0), b = step.bits(1), c = step.selected(2);
  step.compute([&](uint32_t lane) {
    return packFields(to.bits, clampInteger(to, a[lane]), clampInteger(to, b[lane]), c[lane]);
  });
}

void packFloatsAsIntegers(Step& step) {
  const IntegerFormat to = namedInteger(step.op);
  const auto a = readNumbers(step, 0, kF32, false), b = readNumbers(step, 1, kF32, false);
  const Lanes c = step.bits(2);
  step.compute([&](uint32_t lane) {
    return packFields(to.bits, toInteger(step.op, to, a[lane]), toInteger(step.op, to, b[lane]), c[lane]);
  });
}

/// E8 is the exponent field of an f32, alone. It has no zero.
void convertExponents(Step& step) {
  constexpr uint32_t kNan = 0xff;
  const auto exponentOf = [&](uint32_t single) -> uint32_t {
    const auto size = static_cast<uint32_t>(kF32.magnitude(single));
    if (kF32.isNaN(size)) return kNan;
    const bool exact = size % kF32.smallestNormal() == 0 || size <= kF32.smallestNormal() / 2;
    const uint32_t exponent = (size >> kF32.fractionBits) + (step.has(Mod::RP) && !exact ? 1 : 0);
    return std::min(exponent, step.has(Mod::SATFINITE) ? kNan - 1 : kNan);
  };
  const auto powerOf = [](uint32_t exponent) {
    return exponent == kNan ? kBF16.nan()
                            : kBF16.round(std::ldexp(1.0, static_cast<int>(exponent) - kF32.bias()), Rounding::Nearest);
  };
  const Lanes a = step.selected(0), last = step.selected(step.op.valueCount - 1);
  if (step.has(Mod::UNPACK_B))
    return step.compute([&](uint32_t lane) { return powerOf(a[lane] >> 8 & 0xff) << 16 | powerOf(a[lane] & 0xff); });
  const Lanes b = step.has(Mod::F32) ? step.bits(1) : a;
  step.compute([&](uint32_t lane) {
    return step.has(Mod::F32) ? packFields(8, exponentOf(a[lane]), exponentOf(b[lane]), last[lane])
                              : packFields(8, exponentOf(a[lane] & 0xffff0000), exponentOf(a[lane] << 16), last[lane]);
  });
}

uint64_t roundAndClamp(const Op& op, const FloatFormat& to, double value, Rounding mode) {
  uint64_t result = to.round(value, mode);
  if (op.has(Mod::SATFINITE) && !std::isnan(value) && to.magnitude(result) > to.largest()) --result;
  return op.has(Mod::RELU) ? to.rectify(result) : result;
}

/// It rounds away from zero if adding the random bits to the top of what is cut off gives a carry. Formats below 16
/// bits take the bits that merging pushes out of the third source; how the two results share them is an assumption.
void packStochastically(Step& step) {
  const FloatFormat& to = namedFormat(step.op);
  const uint32_t bits = std::bit_ceil(to.bits());
  const uint32_t randomBits = bits == 16 ? kF32.fractionBits - to.fractionBits : 8;
  const auto convert = [&](double value, uint32_t random) {
    const int exponent = std::max(std::isnormal(value) ? std::ilogb(value) : 0, 1 - to.bias());
    const double places = std::ldexp(std::abs(value), static_cast<int>(to.fractionBits) - exponent);
    const double chance = std::ldexp(random & llvm::maxUIntN(randomBits), -static_cast<int>(randomBits));
    const double rounded = std::ldexp(std::floor(places + chance), exponent - static_cast<int>(to.fractionBits));
    return roundAndClamp(step.op, to, std::copysign(rounded, value), Rounding::Nearest);
  };
  const auto a = readNumbers(step, 0, kF32, false), b = readNumbers(step, 1, kF32, false);
  const Lanes c = step.bits(2);
  step.compute([&](uint32_t lane) {
    return packFields(bits, convert(a[lane], c[lane] >> (bits == 16 ? 16 : 24)),
                      convert(b[lane], c[lane] >> (bits == 16 ? 0 : 2 * bits)), c[lane]);
  });
}

void packFloats(Step& step) {
  if (step.has(Mod::E8)) return convertExponents(step);
  if (step.has(Mod::RS)) return packStochastically(step);
  const FloatFormat& to = namedFormat(step.op);
  const FloatFormat& from = namedFormat(step.op, 1);
  const auto convert = [&](double value) { return roundAndClamp(step.op, to, value, step.op.rounding); };
  const bool merges = step.op.find({Mod::MERGE_C, Mod::PACK_AB_MERGE_C, Mod::UNPACK_B_MERGE_C}) != Mod::None;
  const bool twoSources = step.has(Mod::PACK_AB) || step.has(Mod::PACK_AB_MERGE_C);
  const size_t second = twoSources ? 1 : 0;
  const Lanes rest = merges ? step.selected(second + 1) : Lanes{};
  if (twoSources) {
    const auto a = readNumbers(step, 0, kF32, false), b = readNumbers(step, 1, kF32, false);
    step.compute([&](uint32_t lane) {
      return packFields(std::bit_ceil(to.bits()), convert(a[lane]), convert(b[lane]), rest[lane]);
    });
  } else if (from.bits() == 32) {  // A tf32 keeps the place of an f32.
    const auto b = readNumbers(step, second, kF32, false);
    step.compute([&](uint32_t lane) {
      return merges ? convert(b[lane]) | rest[lane] << 16 : convert(b[lane]) << (32 - to.bits());
    });
  } else {
    const Lanes pairs = step.selected(second);
    step.compute([&](uint32_t lane) {
      return packFields(to.bits(), convert(from.toDouble(pairs[lane] >> std::bit_ceil(from.bits()))),
                        convert(from.toDouble(pairs[lane])), rest[lane]);
    });
  }
}

constexpr std::array<Semantics, 9> kConversionSemantics = {{
    {Mnemonic::F2F, floatToFloat, "F16 BF16 F32 F64 FTZ RZ RM RP", Unit::Transcendental},
    {Mnemonic::FRND, floatToFloat, "F16 BF16 F64 FTZ TRUNC FLOOR CEIL", Unit::Transcendental},
    {Mnemonic::F2I, floatToInteger, "U8 S8 U16 S16 U32 U64 S64 F16 BF16 F64 FTZ NTZ TRUNC FLOOR CEIL",
     Unit::Transcendental},
    {Mnemonic::I2F, integerToFloat, "U8 S8 U16 S16 U32 U64 S64 F16 BF16 F64 RZ RM RP", Unit::Transcendental},
    {Mnemonic::I2FP, integerToFloat, "F32 U32 S32 RZ"},
    {Mnemonic::I2I, narrowInteger, "U8 S8 U16 S16 S32 SAT"},
    {Mnemonic::I2IP, packIntegers, "U2 S2 U4 S4 U8 S8 U16 S16 S32 SAT 24 28"},
    {Mnemonic::F2IP, packFloatsAsIntegers, "U8 S8 F32 NTZ TRUNC"},
    {Mnemonic::F2FP, packFloats,
     "E2M1 E2M3 E3M2 E8 RP F16 BF16 TF32 E4M3 E5M2 F32 RZ RELU SATFINITE PACK_AB PACK_B PACK_AB_MERGE_C UNPACK_B "
     "UNPACK_B_MERGE_C MERGE_C RS"},
}};

}  // namespace

const FloatFormat& namedFormat(const Op& op, size_t skip) {
  using enum Mod;
  constexpr auto kFormats = std::to_array<std::pair<Mod, const FloatFormat*>>({{F16, &kF16},
                                                                               {BF16, &kBF16},
                                                                               {F64, &kF64},
                                                                               {TF32, &kTF32},
                                                                               {F32, &kF32},
                                                                               {E4M3, &kE4M3},
                                                                               {E5M2, &kE5M2},
                                                                               {E2M1, &kE2M1},
                                                                               {E2M3, &kE2M3},
                                                                               {E3M2, &kE3M2}});
  for (const Mod mod : op.instruction.mods) {
    const auto* row = std::ranges::find(kFormats, mod, &std::pair<Mod, const FloatFormat*>::first);
    if (row != kFormats.end() && skip-- == 0) return *row->second;
  }
  return kF32;
}

std::array<double, kLaneCount> readNumbers(const Step& step, size_t index, const FloatFormat& format, bool flush) {
  if (format.bits() == 64) return std::bit_cast<std::array<double, kLaneCount>>(step.doubles(index));
  const Operand& operand = step.op.value(index);
  const Lanes words = step.selected(index);
  std::array<double, kLaneCount> values{};
  forLanes(step.lanes, [&](uint32_t lane) {
    const uint64_t bits =
        (operand.absolute ? format.magnitude(words[lane]) : words[lane]) ^ (operand.negate ? format.sign() : 0);
    values[lane] = format.toDouble(flush ? format.flush(bits) : bits);
  });
  return values;
}

std::span<const Semantics> conversionSemantics() { return kConversionSemantics; }

}  // namespace ptxng::sim
