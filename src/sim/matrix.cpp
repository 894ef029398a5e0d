// A warp's matrix products.
#include <llvm/ADT/APFloat.h>
#include <llvm/Support/MathExtras.h>

#include <vector>

#include "sim/conversion.h"
#include "sim/matrix_arithmetic.h"
#include "sim/tiles.h"

namespace ptxng::sim {
namespace {

/// A source's registers in one lane, as a row of elements.
class Fragment {
 public:
  Fragment(const Step& step, size_t source, uint32_t bits) : step_(step), operand_(step.op.value(source)), bits_(bits) {
    if (operand_.kind != OperandKind::Gpr) unmodelled("this form");
  }

  uint32_t size() const { return operand_.width * 32 / bits_; }
  uint32_t bits() const { return bits_; }
  uint64_t at(uint32_t lane, uint32_t index) const {
    const uint32_t first = index * bits_;
    uint64_t value = step_.reg(operand_.reg, first / 32)[lane] >> first % 32;
    if (bits_ == 64) value |= uint64_t{step_.reg(operand_.reg, first / 32 + 1)[lane]} << 32;
    const uint64_t sign = uint64_t{1} << (bits_ - 1);
    return (value & (operand_.absolute ? sign - 1 : 2 * sign - 1)) ^ (operand_.negate ? sign : 0);
  }

 private:
  const Step& step_;
  const Operand& operand_;
  uint32_t bits_;
};

/// The rows of A or the columns of B, one after another. Tiles run across the lines first.
template <typename Decode>
auto readLines(const Fragment& fragment, uint32_t lines, Decode decode) {
  const uint32_t perLane = std::max(32 / fragment.bits(), 1U);
  const uint32_t length = fragment.size() * kLaneCount / lines;
  const uint32_t tilesAcross = lines / kTileLines;
  std::vector<decltype(decode(0))> elements(size_t{lines} * length);
  for (uint32_t lane = 0; lane < kLaneCount; ++lane) {
    for (uint32_t index = 0; index < fragment.size(); ++index) {
      const uint32_t tile = index / perLane;
      const uint32_t line = tile % tilesAcross * kTileLines + lane / kLanesPerLine;
      const uint32_t place = (tile / tilesAcross * kLanesPerLine + lane % kLanesPerLine) * perLane + index % perLane;
      elements[line * length + place] = decode(fragment.at(lane, index));
    }
  }
  return elements;
}

/// The column in which element `kept` of a sparse row stands.
uint32_t sparseColumn(const Step& step, uint32_t bits, uint32_t row, uint32_t kept) {
  const uint32_t lanesUsed = step.op.value(0).width * (bits <= 8 ? 2 : 1) / 2;
  const uint32_t first =
      row % kTileLines * kLanesPerLine + step.raw(step.op.valueCount - 1)[0] * lanesUsed % kLanesPerLine;
  const Operand& metadata = step.op.value(3);
  const uint32_t lower = row / kTileLines;
  // A tf32 element has the two indices of its halves.
  // Nibbles are kept in pairs.
  const uint32_t index = bits == 32 ? 2 * kept : bits == 4 ? kept / 2 : kept;
  const uint32_t code = bits <= 8 ? step.reg(metadata.reg)[first + index / 16 * 2 + lower] >> index % 16 * 2
                                  : step.reg(metadata.reg)[first + index / 8] >> (lower * 16 + index % 8 * 2);
  const uint32_t column = index / 2 * 4 + (code & 3);
  return bits == 32 ? column / 2 : bits == 4 ? 2 * column + kept % 2 : column;
}

MatrixElement scaleOf(const Op& op, uint32_t byte) {
  if (op.has(Mod::UE4M3)) return {kE4M3, kE4M3.magnitude(byte)};
  MatrixElement power;
  power.exponent = static_cast<int>(byte) - kF32.bias();
  power.value = byte == 0xff ? std::nan("") : std::ldexp(1.0, power.exponent);
  return power;
}

/// Multiplies each block of each row of A, or of each column of B, by its scale.
void applyScales(const Step& step, bool ofA, std::span<MatrixElement> elements) {
  const uint32_t lines = ofA ? 2 * kTileLines : kTileLines;
  const uint32_t blocks = step.has(Mod::N4X) ? 4 : step.op.instruction.mnemonic == Mnemonic::OMMA ? 2 : 1;
  const Operand& source = step.op.value(ofA ? 3 : 4);
  const Lanes& scales = step.reg(source.reg, source.width - 1);
  const uint32_t selector = step.raw(5)[0] >> (ofA ? 0 : 3);
  const size_t length = elements.size() / lines;
  for (size_t at = 0; at < elements.size(); ++at) {
    const size_t line = at / length;
    const size_t thread = ofA ? (selector >> 2 & 1) * 2 + line / kTileLines : selector >> 2 & 3;
    const size_t byte = ((selector & 3) + at % length * blocks / length) % 4;
    const MatrixElement scale = scaleOf(step.op, scales[line % kTileLines * kLanesPerLine + thread] >> 8 * byte & 0xff);
    elements[at].value *= scale.value;
    elements[at].exponent =
        elements[at].value != 0 ? elements[at].exponent + scale.exponent : MatrixElement::kNoExponent;
  }
}

/// `dot` takes a row of A, a column of B and an element of C.
template <typename DecodeA, typename DecodeB, typename Dot>
void multiplyMatrices(Step& step, uint32_t bits, uint32_t sumBits, DecodeA decodeA, DecodeB decodeB, Dot dot) {
  requireWholeWarp(step);
  const Fragment c(step, 2, sumBits);
  const uint32_t words = step.op.instruction.def(0).width;
  const uint32_t sums = words * 32 / sumBits;
  const uint32_t rows = sums / 2 * kTileLines;
  auto a = readLines(Fragment(step, 0, bits), rows, decodeA);
  auto b = readLines(Fragment(step, 1, bits), kTileLines, decodeB);
  if constexpr (std::is_same_v<decltype(decodeA(0)), MatrixElement>) {
    if (step.has(Mod::SF)) applyScales(step, true, a);
    if (step.has(Mod::SF)) applyScales(step, false, b);
  }
  const size_t kept = a.size() / rows;
  const size_t depth = b.size() / kTileLines;
  std::vector<uint32_t> columns;
  for (uint32_t at = 0; step.has(Mod::SP) && at < a.size(); ++at) {
    columns.push_back(sparseColumn(step, bits, at / kept, at % kept));
  }

  std::array<Lanes, 8> d{};
  auto chosen = b;
  for (uint32_t lane = 0; lane < kLaneCount; ++lane) {
    for (uint32_t index = 0; index < sums; ++index) {
      const size_t row = lane / kLanesPerLine + index / 2 * kTileLines;
      const auto* column = &b[(lane % kLanesPerLine * 2 + index % 2) * depth];
      if (!columns.empty()) {
        for (size_t k = 0; k < kept; ++k) chosen[k] = column[columns[row * kept + k]];
        column = chosen.data();
      }
      const uint64_t sum = dot(std::span(&a[row * kept], kept), std::span(column, kept), c.at(lane, index));
      const uint32_t first = index * sumBits;
      d[first / 32][lane] |= static_cast<uint32_t>(sum << first % 32);
      if (sumBits == 64) d[first / 32 + 1][lane] = static_cast<uint32_t>(sum >> 32);
    }
  }
  for (uint32_t word = 0; word < words; ++word) step.write(d[word], word);
}

/// One step of `HMMA.884` gives two registers of four products, each within lanes 4i to 4i + 3 and those 16 above.
void multiplyInQuadPairs(Step& step) {
  requireWholeWarp(step);
  const bool wide = step.op.find({Mod::F16, Mod::F32}) == Mod::F32;
  const FloatFormat& sumFormat = wide ? kF32 : kF16;
  const FloatFormat& addendFormat = namedFormat(step.op, 1);
  const uint32_t number = step.has(Mod::STEP3) ? 3 : step.has(Mod::STEP2) ? 2 : step.has(Mod::STEP1) ? 1 : 0;
  const uint32_t count = wide ? 2 : 4;
  const Fragment c(step, 2, addendFormat.bits());
  std::array<Lanes, 2> d{};
  for (uint32_t lane = 0; lane < kLaneCount; ++lane) {
    const auto laneOf = [&](uint32_t line) { return (lane & 0xc) | (line & 3) | (line & 4) << 2; };
    const auto readLine = [&](size_t source, Selector inOneLane, uint32_t line) {
      const Fragment factor(step, source, 16);
      std::array<MatrixElement, 4> elements;
      for (uint32_t k = 0; k < elements.size(); ++k) {
        const bool own = step.op.value(source).selector == inOneLane;
        elements.at(k) = {kF16, own ? factor.at(laneOf(line), k) : factor.at(laneOf((line & 4) | k), line & 3)};
      }
      return elements;
    };
    for (uint32_t index = 0; index < count; ++index) {
      const uint32_t i = number * count + index;
      const uint32_t row = (wide ? (lane & 1) + (i & 2) : lane & 3) + lane / 16 * 4;
      const uint32_t column = wide ? (i & 4) + (lane & 2) + (i & 1) : i;
      const uint64_t addend = addendFormat.bits() == 32 ? c.at(lane, index) : c.at(laneOf(row), column % 4);
      const uint32_t sum =
          floatDotProduct(readLine(0, Selector::Row, row), readLine(1, Selector::Col, column), sumFormat,
                          sumFormat.round(addendFormat.toDouble(addend), Rounding::Nearest));
      d.at(index * 2 / count)[lane] |= sum << (wide ? 0 : index % 2 * 16);
    }
  }
  for (const uint32_t word : {0, 1}) step.write(d.at(word), word);
}

void multiplyFloats(Step& step) {
  if (step.has(Mod::N884)) return multiplyInQuadPairs(step);
  const FloatFormat& format = step.has(Mod::TF32) ? kTF32 : step.has(Mod::BF16) ? kBF16 : kF16;
  const FloatFormat& sumFormat = step.has(Mod::F32) ? kF32 : kF16;
  const uint32_t bits = std::bit_ceil(format.bits());
  const auto decode = [&](uint64_t element) { return MatrixElement(format, element >> (bits - format.bits())); };
  multiplyMatrices(step, bits, sumFormat.bits(), decode, decode,
                   [&](auto a, auto b, uint64_t c) { return floatDotProduct(a, b, sumFormat, c); });
}

void multiplyByteFloats(Step& step) {
  const FloatFormat& sumFormat = step.has(Mod::F32) ? kF32 : kF16;
  const auto decoder = [&](size_t source) {
    const FloatFormat& format = namedFormat(step.op, 1 + source);
    // Four bits lie in the middle of their byte.
    return [&format](uint64_t byte) {
      return MatrixElement(format, (format.bits() == 4 ? byte >> 2 : byte) & (2 * format.sign() - 1));
    };
  };
  multiplyMatrices(step, 8, sumFormat.bits(), decoder(0), decoder(1),
                   [&](auto a, auto b, uint64_t c) { return floatDotProduct(a, b, sumFormat, c); });
}

void multiplyNibbleFloats(Step& step) {
  const auto decode = [](uint64_t nibble) { return MatrixElement(kE2M1, nibble); };
  multiplyMatrices(step, 4, 32, decode, decode,
                   [&](auto a, auto b, uint64_t c) { return floatDotProduct(a, b, kF32, c); });
}

void multiplyIntegers(Step& step) {
  const auto decoder = [&](size_t source) {
    const Mod type = step.op.find({Mod::S8, Mod::U8, Mod::S4, Mod::U4}, source);
    const uint32_t signBit = type == Mod::S8 ? 8 : type == Mod::S4 ? 4 : 32;
    return [signBit](uint64_t element) { return llvm::SignExtend32(element, signBit); };
  };
  multiplyMatrices(step, step.has(Mod::S4) || step.has(Mod::U4) ? 4 : 8, 32, decoder(0), decoder(1),
                   [&](auto a, auto b, uint64_t c) { return integerDotProduct(a, b, c, step.has(Mod::SAT)); });
}

void multiplyBits(Step& step) {
  const auto word = [](uint64_t bits) { return bits; };
  multiplyMatrices(step, 32, 32, word, word, [&](auto a, auto b, uint64_t c) {
    for (size_t k = 0; k < a.size(); ++k) c += std::popcount(step.has(Mod::XOR) ? a[k] ^ b[k] : a[k] & b[k]);
    return c;
  });
}

/// A chain of fused multiply-adds, from the first column to the last.
void multiplyDoubles(Step& step) {
  using llvm::APFloat;
  constexpr std::array kModes = {APFloat::rmNearestTiesToEven, APFloat::rmTowardZero, APFloat::rmTowardNegative,
                                 APFloat::rmTowardPositive};
  const auto decode = [](uint64_t bits) { return std::bit_cast<double>(bits); };
  const auto fuse = [rounding = step.op.rounding, &kModes](double a, double b, double c) {
    if (rounding == Rounding::Nearest) return std::fma(a, b, c);
    APFloat result(a);
    result.fusedMultiplyAdd(APFloat(b), APFloat(c), kModes.at(static_cast<size_t>(rounding)));
    return result.convertToDouble();
  };
  multiplyMatrices(step, 64, 64, decode, decode, [&](auto a, auto b, uint64_t c) {
    double sum = decode(c);
    for (size_t k = 0; k < a.size(); ++k) sum = fuse(a[k], b[k], sum);
    return std::isnan(sum) ? kInvalid64 : std::bit_cast<uint64_t>(sum);
  });
}

constexpr auto kMatrixSemantics = std::to_array<Semantics>({
    {Mnemonic::HMMA, multiplyFloats, "SP 884 1684 1688 16816 16832 F16 F32 BF16 TF32 STEP0 STEP1 STEP2 STEP3"},
    {Mnemonic::IMMA, multiplyIntegers, "SP 8816 8832 16816 16832 16864 168128 S8 U8 S4 U4 SAT"},
    {Mnemonic::QMMA, multiplyByteFloats, "SP 16816 16832 16864 F16 F32 E4M3 E5M2 E3M2 E2M3 E2M1 SF E8"},
    {Mnemonic::OMMA, multiplyNibbleFloats, "SF SP 16864 168128 F32 E2M1 E8 UE4M3 4X"},
    {Mnemonic::BMMA, multiplyBits, "88128 168128 168256 AND XOR POPC"},
    {Mnemonic::DMMA, multiplyDoubles, "8x8x4 16x8x4 16x8x8 16x8x16 RZ RM RP", Unit::Tensor},
});

}  // namespace

std::span<const Semantics> matrixSemantics() { return kMatrixSemantics; }

}  // namespace ptxng::sim
