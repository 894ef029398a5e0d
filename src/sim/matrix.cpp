// A warp's matrix products, and the loads, stores and transposition of its 8 x 8 tiles.
//
// One register holds a tile of eight lines, each spread over four adjacent lanes.
#include <fmt/core.h>
#include <llvm/ADT/APFloat.h>
#include <llvm/Support/MathExtras.h>

#include <cstring>
#include <vector>

#include "sim/access.h"
#include "sim/conversion.h"
#include "sim/matrix_arithmetic.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kTileLines = 8;
constexpr uint32_t kLanesPerLine = 4;
constexpr uint32_t kTileLineBytes = 16;

void requireWholeWarp(const Step& step) {
  if (step.lanes == kAllLanes) return;
  throw Stop{FaultKind::AbsentLane, fmt::format("it needs the whole warp; lanes {:#x} are here", step.lanes),
             firstLane(step.lanes)};
}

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
  const uint32_t first = row % kTileLines * kLanesPerLine + step.raw(4)[0] * lanesUsed % kLanesPerLine;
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

/// `dot` takes a row of A, a column of B and an element of C.
template <typename DecodeA, typename DecodeB, typename Dot>
void multiplyMatrices(Step& step, uint32_t bits, uint32_t sumBits, DecodeA decodeA, DecodeB decodeB, Dot dot) {
  requireWholeWarp(step);
  const Fragment c(step, 2, sumBits);
  const uint32_t words = step.op.instruction.def(0).width;
  const uint32_t sums = words * 32 / sumBits;
  const uint32_t rows = sums / 2 * kTileLines;
  const auto a = readLines(Fragment(step, 0, bits), rows, decodeA);
  const auto b = readLines(Fragment(step, 1, bits), kTileLines, decodeB);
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

void multiplyFloats(Step& step) {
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

Lanes transposeTile(const Lanes& tile) {
  Lanes result{};
  for (uint32_t row = 0; row < kTileLines; ++row) {
    for (uint32_t column = 0; column < kTileLines; ++column) {
      const uint32_t element = tile[column * kLanesPerLine + row / 2] >> row % 2 * 16 & 0xffff;
      result[row * kLanesPerLine + column / 2] |= element << column % 2 * 16;
    }
  }
  return result;
}

uint32_t tileCount(const Step& step) { return step.has(Mod::N4) ? 4 : step.has(Mod::N2) ? 2 : 1; }

void loadTiles(Step& step) {
  requireWholeWarp(step);
  const Access access(step, Space::Shared);
  for (uint32_t number = 0; number < tileCount(step); ++number) {
    Lanes tile;
    for (size_t line = 0; line < kTileLines; ++line) {
      const uint8_t* bytes = access.locate(number * kTileLines + line, kTileLineBytes, false);
      std::memcpy(&tile[line * kLanesPerLine], bytes, kTileLineBytes);
    }
    step.write(step.has(Mod::MT88) ? transposeTile(tile) : tile, number);
  }
}

void storeTiles(Step& step) {
  requireWholeWarp(step);
  const Access access(step, Space::Shared);
  for (uint32_t number = 0; number < tileCount(step); ++number) {
    const Lanes& source = step.reg(step.op.value(1).reg, number);
    const Lanes tile = step.has(Mod::MT88) ? transposeTile(source) : source;
    for (size_t line = 0; line < kTileLines; ++line) {
      uint8_t* bytes = access.locate(number * kTileLines + line, kTileLineBytes, true);
      std::memcpy(bytes, &tile[line * kLanesPerLine], kTileLineBytes);
    }
  }
}

void moveTile(Step& step) {
  requireWholeWarp(step);
  step.write(transposeTile(step.bits(0)));
}

constexpr std::array<Semantics, 8> kMatrixSemantics = {{
    {Mnemonic::HMMA, multiplyFloats, "SP 1684 1688 16816 16832 F16 F32 BF16 TF32"},
    {Mnemonic::IMMA, multiplyIntegers, "SP 8816 8832 16816 16832 16864 168128 S8 U8 S4 U4 SAT"},
    {Mnemonic::QMMA, multiplyByteFloats, "SP 16816 16832 16864 F16 F32 E4M3 E5M2 E3M2 E2M3 E2M1"},
    {Mnemonic::BMMA, multiplyBits, "88128 168128 168256 AND XOR POPC"},
    {Mnemonic::DMMA, multiplyDoubles, "8x8x4 16x8x4 16x8x8 16x8x16 RZ RM RP", Unit::Tensor},
    {Mnemonic::LDSM, loadTiles, "16 M88 MT88 2 4", Unit::Shared},
    {Mnemonic::STSM, storeTiles, "16 M88 MT88 2 4", Unit::Shared},
    {Mnemonic::MOVM, moveTile, "16 MT88", Unit::Shared},
}};

}  // namespace

std::span<const Semantics> matrixSemantics() { return kMatrixSemantics; }

}  // namespace ptxng::sim
