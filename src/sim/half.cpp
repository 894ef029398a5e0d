// Arithmetic and comparisons on pairs of f16 or bf16.
#include "sim/step.h"

namespace ptxng::sim {
namespace {

/// The NaN with which a tensor copy fills what lies outside the tensor. The manual does not give its bits,
/// and this value is unverified.
constexpr uint64_t kOutOfBounds = 0x7ff7;

const FloatFormat& pairFormat(const Step& step) { return step.has(Mod::BF16_V2) ? kBF16 : kF16; }

/// One source, with its halves in the places that its selector gives them.
class HalfPairs {
 public:
  HalfPairs(const Step& step, size_t index)
      : format_(pairFormat(step)), flush_(step.has(Mod::FTZ)), words_(step.raw(index)) {
    const Operand& operand = step.op.value(index);
    for (uint32_t& word : words_) {
      switch (operand.selector) {
        case Selector::None:
          break;
        case Selector::H0_H0:
          word = (word & 0xffff) * 0x10001;
          break;
        case Selector::H1_H1:
          word = (word >> 16) * 0x10001;
          break;
        case Selector::F32:
          word = kF16.round(kF32.toDouble(word), Rounding::Zero) * 0x10001;
          break;
        case Selector::H0_NH1:
          word = std::rotl(word, 16) ^ 0x8000;  // The high lane is named first.
          break;
        default:
          unmodelled("this operand's selector");
      }
    }
    keep_ = operand.absolute ? 0x7fff : 0xffff;
    flip_ = operand.negate ? 0x8000 : 0;
  }

  uint64_t unmodified(uint32_t lane, uint32_t half) const { return words_[lane] >> 16 * half & 0xffff; }
  uint64_t bits(uint32_t lane, uint32_t half) const {
    const uint64_t value = (unmodified(lane, half) & keep_) ^ flip_;
    return flush_ ? format_.flush(value) : value;
  }
  double operator()(uint32_t lane, uint32_t half) const { return format_.toDouble(bits(lane, half)); }

 private:
  const FloatFormat& format_;
  bool flush_;
  Lanes words_;
  uint32_t keep_;
  uint32_t flip_;
};

template <typename Compute>
void computeHalves(Step& step, Compute half) {
  step.compute([&](uint32_t lane) { return half(lane, 0) | half(lane, 1) << 16; });
}

void halfArithmetic(Step& step) {
  const Mnemonic mnemonic = step.op.instruction.mnemonic;
  const HalfPairs a(step, 0), b(step, 1), c(step, mnemonic == Mnemonic::HFMA2 ? 2 : 1);
  const FloatFormat& format = step.has(Mod::F32) ? kF32 : pairFormat(step);
  const auto half = [&](uint32_t lane, uint32_t which) {
    if (step.has(Mod::OOB) && (a.bits(lane, which) == kOutOfBounds || b.bits(lane, which) == kOutOfBounds))
      return uint64_t{0};
    const double factor = mnemonic == Mnemonic::HADD2 ? 1.0 : b(lane, which);
    uint64_t result = narrowFma(format, a(lane, which), factor, mnemonic == Mnemonic::HMUL2 ? -0.0 : c(lane, which));
    if (step.has(Mod::FTZ)) result = format.flush(result);
    return step.has(Mod::SAT) ? format.saturate(result) : step.has(Mod::RELU) ? format.rectify(result) : result;
  };
  if (step.has(Mod::F32)) return step.compute([&](uint32_t lane) { return half(lane, 0); });
  computeHalves(step, half);
}

void minMaxHalves(Step& step) {
  const HalfPairs a(step, 0), b(step, 1);
  const LaneMask minimum = step.predicate(0);
  computeHalves(step, [&](uint32_t lane, uint32_t half) {
    return minOrMax(step.op, pairFormat(step), a.bits(lane, half), b.bits(lane, half), hasLane(minimum, lane),
                    a.unmodified(lane, half) ^ b.unmodified(lane, half));
  });
}

std::array<LaneMask, 2> compareHalves(const Step& step) {
  const HalfPairs a(step, 0), b(step, 1);
  const auto test = [&](uint32_t half) {
    return step.combine(step.lanesWhere(
        [&](uint32_t lane) { return (relate(a(lane, half), b(lane, half)) & step.op.relations) != 0; }));
  };
  return {test(0), test(1)};
}

void setFromHalves(Step& step) {
  const std::array<LaneMask, 2> tests = compareHalves(step);
  const uint64_t truth = step.has(Mod::BF) ? pairFormat(step).one() : 0xffff;
  computeHalves(step, [&](uint32_t lane, uint32_t half) { return hasLane(tests.at(half), lane) ? truth : 0; });
}

void setPredicatesFromHalves(Step& step) {
  const std::array<LaneMask, 2> tests = compareHalves(step);
  step.writePredicate(0, tests[0]);
  step.writePredicate(1, tests[1]);
}

constexpr std::string_view kHalfTests =
    "F LT EQ LE GT NE GE NUM NAN LTU EQU LEU GTU NEU GEU T AND OR XOR FTZ BF BF16_V2";

constexpr std::array<Semantics, 6> kHalfSemantics = {{
    {Mnemonic::HADD2, halfArithmetic, "BF16_V2 F32 FTZ SAT"},
    {Mnemonic::HMUL2, halfArithmetic, "BF16_V2 FTZ SAT"},
    {Mnemonic::HFMA2, halfArithmetic, "BF16_V2 MMA FTZ SAT RELU OOB"},
    {Mnemonic::HMNMX2, minMaxHalves, "BF16_V2 FTZ NAN XORSIGN"},
    {Mnemonic::HSET2, setFromHalves, kHalfTests},
    {Mnemonic::HSETP2, setPredicatesFromHalves, kHalfTests},
}};

}  // namespace

std::span<const Semantics> halfSemantics() { return kHalfSemantics; }

}  // namespace ptxng::sim
