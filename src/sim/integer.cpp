// Integer arithmetic and comparisons.
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <cstdlib>

#include "sim/step.h"

namespace ptxng::sim {
namespace {

int64_t extend(uint64_t value, uint32_t bits, bool isSigned) {
  return isSigned ? llvm::SignExtend64(value, bits)
                  : static_cast<int64_t>(value & llvm::maskTrailingOnes<uint64_t>(bits));
}

/// How an adder's input is negated: inverted, with a carry in of its own unless the instruction is `.X`.
struct AdderInput {
  AdderInput(const Step& step, size_t index) {
    const Operand& operand = step.op.value(index);
    if (operand.absolute || operand.selector != Selector::None) unmodelled("this operand's modifier");
    flip = operand.negate || operand.invert ? ~uint64_t{0} : 0;
    carry = operand.negate && !step.has(Mod::X) ? 1 : 0;
  }
  uint64_t operator()(uint32_t value) const { return uint64_t{value ^ static_cast<uint32_t>(flip)} + carry; }

  uint64_t flip;
  uint32_t carry;
};

LaneMask carryIn(const Step& step, size_t index) { return step.has(Mod::X) ? step.predicate(index, 0) : 0; }

/// An immediate is sign-extended.
WideLanes wideAddend(const Step& step, size_t index) {
  WideLanes values = step.rawWide(index);
  if (step.op.value(index).kind == OperandKind::Imm) values.fill(extend(values[0], 32, true));
  return values;
}

void addThreeWide(Step& step) {
  std::array<__uint128_t, kLaneCount> sums{};
  forLanes(carryIn(step, 0), [&](uint32_t lane) { sums.at(lane) = 1; });
  for (size_t index = 0; index < step.op.valueCount; ++index) {
    const AdderInput input(step, index);
    const WideLanes values = wideAddend(step, index);
    forLanes(step.lanes, [&](uint32_t lane) { sums.at(lane) += __uint128_t{values[lane] ^ input.flip} + input.carry; });
  }
  step.computeWide(true, [&](uint32_t lane) { return static_cast<uint64_t>(sums.at(lane)); });
  for (const uint32_t carry : {0, 1})
    step.writePredicate(carry, step.lanesWhere([&](uint32_t lane) { return sums.at(lane) >> 64 > carry; }));
}

void addThree(Step& step) {
  if (step.has(Mod::N64)) return addThreeWide(step);
  const Lanes a = step.raw(0), b = step.raw(1), c = step.raw(2);
  const AdderInput first(step, 0), second(step, 1), third(step, 2);
  const LaneMask carryA = carryIn(step, 0), carryB = carryIn(step, 1);
  LaneMask once = 0, twice = 0;
  step.compute([&](uint32_t lane) {
    const uint64_t sum =
        first(a[lane]) + second(b[lane]) + third(c[lane]) + (carryA >> lane & 1) + (carryB >> lane & 1);
    once |= static_cast<LaneMask>(sum >> 32 >= 1) << lane;
    twice |= static_cast<LaneMask>(sum >> 32 >= 2) << lane;
    return sum;
  });
  step.writePredicate(0, once);
  step.writePredicate(1, twice);
}

void multiplyAdd(Step& step) {
  const Lanes a = step.bits(0), b = step.bits(1);
  const AdderInput addend(step, 2);
  const LaneMask carry = carryIn(step, 0);
  if (!step.has(Mod::WIDE) && !step.has(Mod::HI)) {
    const Lanes c = step.raw(2);
    return step.compute([&](uint32_t lane) { return a[lane] * b[lane] + addend(c[lane]) + (carry >> lane & 1); });
  }
  const WideLanes c = wideAddend(step, 2);
  const bool isSigned = !step.has(Mod::U32);
  const uint32_t shift = step.has(Mod::HI) ? 32 : 0;
  LaneMask carryOut = 0;
  step.computeWide(shift == 0, [&](uint32_t lane) {
    const uint64_t product = static_cast<uint64_t>(extend(a[lane], 32, isSigned)) * extend(b[lane], 32, isSigned);
    const uint64_t partial = product + (c[lane] ^ addend.flip);
    const uint64_t sum = partial + addend.carry + (carry >> lane & 1);
    carryOut |= static_cast<LaneMask>(partial < product || sum < partial) << lane;
    return sum >> shift;
  });
  step.writePredicate(0, carryOut);
}

/// The first source's negation applies after the shift.
void shiftAdd(Step& step) {
  const bool high = step.has(Mod::HI), extended = step.has(Mod::SX32);
  const Lanes a = step.raw(0), b = step.raw(1), c = high && !extended ? step.bits(2) : Lanes{};
  const uint32_t shift = step.bits(step.op.valueCount - 1)[0] & 31;
  const AdderInput first(step, 0), second(step, 1);
  const LaneMask carry = carryIn(step, 0);
  LaneMask carryOut = 0;
  step.compute([&](uint32_t lane) {
    const uint64_t pair = extended ? extend(a[lane], 32, true) : uint64_t{c[lane]} << 32 | a[lane];
    const uint64_t sum =
        first(static_cast<uint32_t>(pair << shift >> (high ? 32 : 0))) + second(b[lane]) + (carry >> lane & 1);
    carryOut |= static_cast<LaneMask>(sum >> 32 != 0) << lane;
    return sum;
  });
  step.writePredicate(0, carryOut);
}

void absoluteValue(Step& step) {
  const Lanes a = step.bits(0);
  step.compute([&](uint32_t lane) { return std::abs(extend(a[lane], 32, true)); });
}

bool isWide(const Step& step) { return step.has(Mod::U64) || step.has(Mod::S64); }

/// The lanes where the first two sources are in one of these relations.
LaneMask lanesRelated(const Step& step, uint8_t relations) {
  const auto test = [&](const auto& a, const auto& b, auto bias) {
    return step.lanesWhere([&](uint32_t lane) { return (relate(a[lane] ^ bias, b[lane] ^ bias) & relations) != 0; });
  };
  if (isWide(step)) return test(step.rawWide(0), step.rawWide(1), step.has(Mod::U64) ? 0 : uint64_t{1} << 63);
  return test(step.bits(0), step.bits(1), step.has(Mod::U32) ? 0 : 1U << 31);
}

void compareIntegers(Step& step) {
  LaneMask test = lanesRelated(step, step.op.relations);
  if (step.has(Mod::EX)) {  // Where the high words are equal, the comparison of the low words decides.
    const LaneMask equal = lanesRelated(step, kEqual);
    test = (test & ~equal) | (step.predicate(1) & equal);
  }
  const LaneMask first = step.combine(test), second = step.combine(~test);
  step.writePredicate(0, first);
  step.writePredicate(1, second);
}

/// VIADD, VIMNMX and their relatives, on a word or on each of its parts.
void addMinMax(Step& step) {
  if (isWide(step)) {
    const std::array sources = {step.rawWide(0), step.rawWide(1)};
    const LaneMask second = lanesRelated(step, kLess) ^ step.predicate(0);
    return step.computeWide(true, [&](uint32_t lane) { return sources.at(second >> lane & 1)[lane]; });
  }
  const Mnemonic mnemonic = step.op.instruction.mnemonic;
  const bool adds = mnemonic == Mnemonic::VIADD || mnemonic == Mnemonic::VIADDMNMX;
  const bool isSigned = step.op.find({Mod::U32, Mod::U16x2, Mod::U8x4}) == Mod::None;
  const bool halves = step.op.find({Mod::N16x2, Mod::S16x2, Mod::U16x2}) != Mod::None;
  const uint32_t bits = halves ? 16 : step.has(Mod::U8x4) || step.has(Mod::S8x4) ? 8 : 32;
  const bool saturates = step.has(Mod::ISAT);
  const int64_t most = isSigned ? llvm::maxIntN(bits) : static_cast<int64_t>(llvm::maxUIntN(bits));
  const size_t count = step.op.valueCount;
  const std::array sources = {step.raw(0), step.raw(1), count > 2 ? step.raw(2) : Lanes{}};
  const LaneMask minimum = step.predicate(0);
  const bool rectify = step.has(Mod::RELU);
  step.compute([&](uint32_t lane) {
    uint64_t word = 0;
    for (uint32_t at = 0; at < 32; at += bits) {
      int64_t result = 0;
      for (size_t index = 0; index < count; ++index) {
        const uint32_t part = sources.at(index)[lane] >> at;
        const int64_t value = extend(part, bits, isSigned) * (step.op.value(index).negate ? -1 : 1);
        if (saturates) {
          result = index == 0 ? value : std::clamp(result + value, isSigned ? -most - 1 : 0, most);
        } else if (index == 0 || (index == 1 && adds)) {
          result = extend(result + value, bits, isSigned);
        } else {
          result = hasLane(minimum, lane) ? std::min(result, value) : std::max(result, value);
        }
      }
      word |= extend(rectify ? std::max<int64_t>(result, 0) : result, bits, false) << at;
    }
    return word;
  });
}

void absoluteDifference(Step& step) {
  const Lanes a = step.bits(0), b = step.bits(1), c = step.bits(2);
  const bool bytes = step.op.instruction.mnemonic == Mnemonic::VABSDIFF4;
  const bool isSigned = !step.has(Mod::U32) && !step.has(Mod::U8);
  const bool sums = !bytes || step.has(Mod::ACC);
  const uint32_t bits = bytes ? 8 : 32;
  step.compute([&](uint32_t lane) {
    uint64_t result = sums ? c[lane] : 0;
    for (uint32_t at = 0; at < 32; at += bits) {
      result += std::abs(extend(a[lane] >> at, bits, isSigned) - extend(b[lane] >> at, bits, isSigned))
                << (sums ? 0 : at);
    }
    return result;
  });
}

void dotProduct(Step& step) {
  using enum Mod;
  const Lanes a = step.bits(0), b = step.bits(1), c = step.bits(2);
  const Mod typeA = step.op.find({U8, S8, U16, S16}), typeB = step.op.find({U8, S8, U16, S16}, 1);
  const uint32_t bitsA = step.has(N2A) ? 16 : 8, startB = step.has(HI) ? 16 : 0;
  step.compute([&](uint32_t lane) {
    int64_t sum = c[lane];
    for (uint32_t i = 0; i < 32 / bitsA; ++i) {
      sum += extend(a[lane] >> i * bitsA, bitsA, typeA == S8 || typeA == S16) *
             extend(b[lane] >> (startB + 8 * i), 8, typeB == S8);
    }
    return sum;
  });
}

void addWordsOrHalves(Step& step) {
  if (!step.op.instruction.mods.empty()) return addMinMax(step);
  const Lanes a = step.bits(0), b = step.bits(1);
  step.compute([&](uint32_t lane) { return a[lane] + b[lane]; });
}

constexpr std::array<Semantics, 14> kIntegerSemantics = {{
    {Mnemonic::IADD3, addThree, "X 64"},
    {Mnemonic::IADD, addThreeWide, "64 X"},
    {Mnemonic::IMAD, multiplyAdd, "X U32 WIDE HI"},
    {Mnemonic::LEA, shiftAdd, "X HI SX32"},
    {Mnemonic::IABS, absoluteValue, ""},
    {Mnemonic::ISETP, compareIntegers, "F LT EQ LE GT NE GE T U32 U64 S64 AND OR XOR EX"},
    {Mnemonic::VIADD, addWordsOrHalves, "16x2 S32 S16x2 U8x4 S8x4 ISAT"},
    {Mnemonic::IMNMX, addMinMax, "U32 U64 S64"},
    {Mnemonic::VIMNMX, addMinMax, "U8x4 S8x4 U32 S16x2 U16x2 RELU"},
    {Mnemonic::VIMNMX3, addMinMax, "U32 S16x2 U16x2 RELU"},
    {Mnemonic::VIADDMNMX, addMinMax, "U32 S16x2 U16x2 RELU"},
    {Mnemonic::VABSDIFF, absoluteDifference, "U32"},
    {Mnemonic::VABSDIFF4, absoluteDifference, "U8 ACC"},
    {Mnemonic::IDP, dotProduct, "2A 4A LO HI U8 S8 U16 S16"},
}};

}  // namespace

std::span<const Semantics> integerSemantics() { return kIntegerSemantics; }

}  // namespace ptxng::sim
