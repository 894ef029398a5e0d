// Arithmetic and comparisons in f32 and f64, on the host's FPU.
#include <algorithm>
#include <cfenv>
#include <cmath>

#include "sim/step.h"

namespace ptxng::sim {
namespace {

/// Operands and results inside the scope must be volatile, or the compiler may move the arithmetic out of it.
class HostRounding {
 public:
  explicit HostRounding(Rounding mode) : changed_(mode != Rounding::Nearest) {
    if (changed_)
      std::fesetround(mode == Rounding::Zero ? FE_TOWARDZERO : mode == Rounding::Down ? FE_DOWNWARD : FE_UPWARD);
  }
  HostRounding(const HostRounding&) = delete;
  HostRounding& operator=(const HostRounding&) = delete;
  ~HostRounding() {
    if (changed_) std::fesetround(FE_TONEAREST);
  }

 private:
  bool changed_;
};

enum class Arithmetic : uint8_t { Add, Multiply, Fused };

template <Arithmetic kKind, typename Float, typename Bits>
Bits calculate(Bits a, Bits b, Bits c) {
  const volatile auto x = std::bit_cast<Float>(a);
  const auto y = std::bit_cast<Float>(b);
  const volatile Float result = kKind == Arithmetic::Add        ? x + y
                                : kKind == Arithmetic::Multiply ? x * y
                                                                : std::fma(Float{x}, y, std::bit_cast<Float>(c));
  return std::bit_cast<Bits>(Float{result});
}

uint64_t finishSingle(const Op& op, uint64_t result) {
  if (op.has(Mod::FTZ)) result = kF32.flush(result);
  return op.has(Mod::SAT) ? kF32.saturate(result) : kF32.isNaN(result) ? kF32.nan() : result;
}

template <Arithmetic kKind>
void singleArithmetic(Step& step) {
  const Lanes a = step.floats(0), b = step.floats(1), c = kKind == Arithmetic::Fused ? step.floats(2) : Lanes{};
  const HostRounding rounding(step.op.rounding);
  step.compute(
      [&](uint32_t lane) { return finishSingle(step.op, calculate<kKind, float>(a[lane], b[lane], c[lane])); });
}

/// The modifier has two letters for each lane of a quad, and Z puts zero in place of the first source.
void addWithinQuads(Step& step) {
  const Lanes a = step.floats(0), b = step.floats(1);
  const LaneMask adding = step.has(Mod::ZPPPZPPP) ? 0xaaaaaaaa : step.has(Mod::ZPZPPPPP) ? 0xcccccccc : kAllLanes;
  step.compute([&](uint32_t lane) {
    return finishSingle(step.op, calculate<Arithmetic::Add, float>(hasLane(adding, lane) ? a[lane] : 0, b[lane], 0U));
  });
}

Lanes withSigns(const Step& step, size_t index, Lanes values) {
  const Operand& operand = step.op.value(index);
  for (uint32_t& value : values) {
    const uint64_t adjusted = (operand.absolute ? kF32.magnitude(value) : value) ^ (operand.negate ? kF32.sign() : 0);
    value = static_cast<uint32_t>(step.has(Mod::FTZ) ? kF32.flush(adjusted) : adjusted);
  }
  return values;
}

/// One lane of a pair. A lone register or an immediate stands for both.
Lanes memberOfPair(const Step& step, size_t index, uint32_t lane) {
  if (index >= step.op.valueCount) return {};
  const Selector selector = step.op.value(index).selector;
  if (selector != Selector::HI_LO && selector != Selector::LO_HI) return withSigns(step, index, step.raw(index));
  Lanes values;
  const uint32_t shift = (lane == 1) == (selector == Selector::HI_LO) ? 32 : 0;
  std::ranges::transform(step.rawWide(index), values.begin(), [&](uint64_t pair) { return pair >> shift; });
  return withSigns(step, index, values);
}

template <Arithmetic kKind>
void pairArithmetic(Step& step) {
  WideLanes pairs{};
  const HostRounding rounding(step.op.rounding);
  for (const uint32_t member : {0, 1}) {
    const Lanes a = memberOfPair(step, 0, member), b = memberOfPair(step, 1, member), c = memberOfPair(step, 2, member);
    forLanes(step.lanes, [&](uint32_t lane) {
      pairs[lane] |= finishSingle(step.op, calculate<kKind, float>(a[lane], b[lane], c[lane])) << 32 * member;
    });
  }
  step.writeWide(pairs);
}

/// All sources but the last are halves.
template <Arithmetic kKind>
void mixedArithmetic(Step& step) {
  const auto widened = [&](size_t index) {
    Lanes values = step.selected(index);
    for (uint32_t& value : values)
      value = kF32.round((step.has(Mod::BF16) ? kBF16 : kF16).toDouble(value), Rounding::Nearest);
    return withSigns(step, index, values);
  };
  const Lanes a = widened(0), c = step.floats(step.op.valueCount - 1), b = kKind == Arithmetic::Fused ? widened(1) : c;
  const HostRounding rounding(step.op.rounding);
  step.compute(
      [&](uint32_t lane) { return finishSingle(step.op, calculate<kKind, float>(a[lane], b[lane], c[lane])); });
}

void multiplySingles(Step& step) {
  using enum Mod;
  const Mod scale = step.op.find({M2, M4, M8, D2, D4, D8});
  if (scale == None) return singleArithmetic<Arithmetic::Multiply>(step);
  const std::string_view name = spelling(scale);
  const double factor = name[0] == 'M' ? name[1] - '0' : 1.0 / (name[1] - '0');
  const Lanes a = step.floats(0), b = step.floats(1);
  step.compute([&](uint32_t lane) {
    return finishSingle(step.op,
                        kF32.round(kF32.toDouble(a[lane]) * kF32.toDouble(b[lane]) * factor, step.op.rounding));
  });
}

/// A NaN source comes out quiet. Which of several wins on the hardware is unpublished; here their order does not
/// matter.
template <Arithmetic kKind>
void doubleArithmetic(Step& step) {
  const WideLanes a = step.doubles(0), b = step.doubles(1);
  const WideLanes c = kKind == Arithmetic::Fused ? step.doubles(2) : WideLanes{};
  const HostRounding rounding(step.op.rounding);
  step.computeWide(true, [&](uint32_t lane) {
    const uint64_t result = calculate<kKind, double>(a[lane], b[lane], c[lane]);
    if (!kF64.isNaN(result)) return result;
    uint64_t nan = 0;
    for (const uint64_t source : {a[lane], b[lane], c[lane]}) {
      if (kF64.isNaN(source)) nan = std::max(nan, source | kQuietBit64);
    }
    return nan != 0 ? nan : kInvalid64;
  });
}

/// For numbers, with -0 below +0.
bool isBelow(const FloatFormat& format, uint64_t a, uint64_t b) {
  const auto rank = [&](uint64_t x) { return (x & format.sign()) != 0 ? format.magnitude(~x) : x | format.sign(); };
  return rank(a) < rank(b);
}

void minMaxSingles(Step& step) {
  const Lanes a = step.floats(0), b = step.floats(1), rawA = step.raw(0), rawB = step.raw(1);
  const LaneMask minimum = step.predicate(0);
  const bool three = step.op.valueCount == 3;
  const Lanes c = three ? step.floats(2) : Lanes{};
  step.compute([&](uint32_t lane) {
    const uint64_t ofTwo = minOrMax(step.op, kF32, a[lane], b[lane], hasLane(minimum, lane), rawA[lane] ^ rawB[lane]);
    return three ? minOrMax(step.op, kF32, ofTwo, c[lane], hasLane(minimum, lane), 0) : ofTwo;
  });
}

LaneMask compareSingles(const Step& step) {
  const Lanes a = step.floats(0), b = step.floats(1);
  return step.lanesWhere([&](uint32_t lane) {
    return (relate(std::bit_cast<float>(a[lane]), std::bit_cast<float>(b[lane])) & step.op.relations) != 0;
  });
}

void writeComparison(Step& step, LaneMask first, LaneMask second) {
  first = step.combine(first);
  second = step.combine(second);
  step.writePredicate(0, first);
  step.writePredicate(1, second);
}

void setPredicateFromSingles(Step& step) {
  const LaneMask test = compareSingles(step);
  writeComparison(step, test, ~test);
}

void setFromSingles(Step& step) {
  const LaneMask test = step.combine(compareSingles(step));
  const uint64_t truth = step.has(Mod::BF) ? kF32.one() : ~0U;
  step.compute([&](uint32_t lane) { return hasLane(test, lane) ? truth : 0; });
}

/// With MIN or MAX, the first result says to take the first source, and the second that both are NaN.
void setPredicateFromDoubles(Step& step) {
  const WideLanes a = step.doubles(0), b = step.doubles(1);
  if (step.has(Mod::MIN) || step.has(Mod::MAX)) {
    const LaneMask nanA = step.lanesWhere([&](uint32_t lane) { return kF64.isNaN(a[lane]); });
    const LaneMask nanB = step.lanesWhere([&](uint32_t lane) { return kF64.isNaN(b[lane]); });
    const LaneMask wins =
        step.lanesWhere([&](uint32_t lane) { return isBelow(kF64, a[lane], b[lane]) == step.has(Mod::MIN); });
    return writeComparison(step, ~nanA & (nanB | wins), nanA & nanB);
  }
  const LaneMask test = step.lanesWhere([&](uint32_t lane) {
    return (relate(std::bit_cast<double>(a[lane]), std::bit_cast<double>(b[lane])) & step.op.relations) != 0;
  });
  writeComparison(step, test, ~test);
}

/// The hardware's thresholds are unpublished. These send every quotient to the slow path that the fast one could miss.
void checkDivision(Step& step) {
  const Lanes a = step.floats(0), b = step.floats(1);
  const auto exponent = [](uint32_t x) {
    return static_cast<int>(kF32.magnitude(x) >> kF32.fractionBits) - kF32.bias();
  };
  step.writePredicate(0, step.lanesWhere([&](uint32_t lane) {
    const int top = exponent(a[lane]), bottom = exponent(b[lane]);
    return top < -100 || top > 126 || std::abs(bottom) > 124 || std::abs(top - bottom) > 124;
  }));
}

constexpr std::string_view kFloatTests =
    "F LT EQ LE GT NE GE NUM NAN LTU EQU LEU GTU NEU GEU T AND OR XOR FTZ BF MIN MAX";

constexpr std::array<Semantics, 18> kFloatSemantics = {{
    {Mnemonic::FSWZADD, addWithinQuads, "NDV ZPPPZPPP ZPZPPPPP PPPPPPPP"},
    {Mnemonic::FADD, singleArithmetic<Arithmetic::Add>, "FTZ SAT RZ RM RP"},
    {Mnemonic::FMUL, multiplySingles, "FTZ SAT RZ RM RP M2 M4 M8 D2 D4 D8"},
    {Mnemonic::FFMA, singleArithmetic<Arithmetic::Fused>, "FTZ SAT RZ RM RP"},
    {Mnemonic::FADD2, pairArithmetic<Arithmetic::Add>, "FTZ RZ RM RP"},
    {Mnemonic::FMUL2, pairArithmetic<Arithmetic::Multiply>, "FTZ RZ RM RP"},
    {Mnemonic::FFMA2, pairArithmetic<Arithmetic::Fused>, "FTZ RZ RM RP"},
    {Mnemonic::FHADD, mixedArithmetic<Arithmetic::Add>, "BF16 SAT RZ RM RP"},
    {Mnemonic::FHFMA, mixedArithmetic<Arithmetic::Fused>, "BF16 SAT RZ RM RP"},
    {Mnemonic::FMNMX3, minMaxSingles, "FTZ NAN"},
    {Mnemonic::FMNMX, minMaxSingles, "FTZ NAN XORSIGN"},
    {Mnemonic::FSETP, setPredicateFromSingles, kFloatTests},
    {Mnemonic::FSET, setFromSingles, kFloatTests},
    {Mnemonic::FCHK, checkDivision, "", Unit::Transcendental},
    {Mnemonic::DADD, doubleArithmetic<Arithmetic::Add>, "RZ RM RP"},
    {Mnemonic::DMUL, doubleArithmetic<Arithmetic::Multiply>, "RZ RM RP"},
    {Mnemonic::DFMA, doubleArithmetic<Arithmetic::Fused>, "RZ RM RP"},
    {Mnemonic::DSETP, setPredicateFromDoubles, kFloatTests},
}};

}  // namespace

uint64_t minOrMax(const Op& op, const FloatFormat& format, uint64_t a, uint64_t b, bool minimum, uint64_t signs) {
  const bool nanA = format.isNaN(a), nanB = format.isNaN(b);
  if (op.has(Mod::NaN) ? nanA || nanB : nanA && nanB) return format.nan();
  const uint64_t result = !nanA && (nanB || isBelow(format, a, b) == minimum) ? a : b;
  return op.has(Mod::XORSIGN) ? format.magnitude(result) | (signs & format.sign()) : result;
}

std::span<const Semantics> floatSemantics() { return kFloatSemantics; }

}  // namespace ptxng::sim
