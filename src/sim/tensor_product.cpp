// A product whose sums lie in tensor memory. docs/tensor-memory.md lists the layouts.
#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <cmath>

#include "sim/matrix_arithmetic.h"
#include "sim/shared_matrix.h"
#include "sim/step.h"
#include "sim/tensor_memory.h"

namespace ptxng::sim {
namespace {

/// How the elements of A or B are stored.
struct FactorType {
  const FloatFormat* format = nullptr;  ///< Null for an integer.
  uint32_t slotBits = 8;                ///< The room that each takes on average.
  bool isSigned = false;
  bool negated = false;
  bool transposed = false;

  bool isPadded() const { return slotBits == 8 && format != nullptr && format->bits() < 8; }
};

class TensorProduct {
 public:
  explicit TensorProduct(const Step& step)
      : op_(step.op),
        blocks_(blocksOf(step)),
        a_(step.uniformPair(op_.value(0).reg)),
        b_(step.uniformPair(op_.value(1).reg)),
        sums_(step.warp.uniformRegisters[op_.value(2).reg]),
        metadata_(llvm::Lo_32(step.uniformPair(op_.value(3).reg))),
        descriptor_(llvm::Hi_32(step.uniformPair(op_.value(3).reg))),
        adds_(step.predicate(0) != 0),
        halvings_(op_.valueCount > 5 ? static_cast<int>(op_.value(5).value) : 0),
        types_{typeOf(0), typeOf(1)},
        rows_((op_.has(Mod::BLOCK_SCALE) ? field(27, 2) * 128 : field(24, 5) * 16) / blocks_.size()),
        columns_(field(17, 6) * 8),
        stored_(256 / types_[0].slotBits),
        depth_(isSparse() ? 2 * stored_ : stored_),
        folds_(op_.has(Mod::WS) || (blocks_.size() == 2 && !isSparse()) ? TensorMemory::kLanes / std::max(rows_, 1U)
                                                                        : 1) {
    const Operand& extra = op_.value(4);
    for (uint32_t word = 0; word < extra.width && extra.reg != mercury::kURZ; ++word)
      extra_.at(word) = step.warp.uniformRegisters[extra.reg + word];
    const bool fits = rows_ == 128 || rows_ == 64 || (rows_ == 32 && op_.has(Mod::WS));
    if (!fits || columns_ == 0 || columns_ > 256 || types_[0].slotBits != types_[1].slotBits) refuse();
    if (op_.has(Mod::BLOCK_SCALE) && (rows_ != 128 || field(31, 1) != 0)) unmodelled("this shape with block scales");
  }

  void operator()() const {
    std::vector<double> b(size_t{columns_} * depth_);
    for (uint32_t index = 0; index < b.size(); ++index) b[index] = elementOfB(index / depth_, index % depth_);
    for (uint32_t half = 0; half < blocks_.size(); ++half) {
      for (uint32_t row = 0; row < rows_ * folds_; ++row) computeRow(half, row % rows_, row / rows_, b);
      for (uint32_t lane = 0; op_.has(Mod::ASHIFT) && lane < TensorMemory::kLanes; lane += kLaneCount)
        shiftLanes(blocks_[half]->tensorMemory, llvm::Lo_32(a_), lane);
    }
  }

 private:
  [[noreturn]] void refuse() const {
    throw Stop{FaultKind::BadCode, fmt::format("{:#x} describes no product of this kind", descriptor_)};
  }
  uint32_t field(uint32_t first, uint32_t bits) const {
    return descriptor_ >> first & llvm::maskTrailingOnes<uint32_t>(bits);
  }
  bool isSparse() const { return field(2, 1) != 0; }

  FactorType typeOf(uint32_t factor) const {
    using Formats = std::array<const FloatFormat*, 8>;
    const uint32_t code = field(7 + 3 * factor, 3);
    FactorType type = {.negated = field(13 + factor, 1) != 0, .transposed = field(15 + factor, 1) != 0};
    switch (op_.instruction.mnemonic) {
      case Mnemonic::UTCIMMA:
        type.isSigned = code == 1;
        return type;
      case Mnemonic::UTCHMMA:
        type.format = Formats{&kF16, &kBF16, &kTF32}.at(code);
        type.slotBits = type.format == &kTF32 ? 32 : 16;
        break;
      case Mnemonic::UTCQMMA:
        type.format = Formats{&kE4M3, &kE5M2, nullptr, &kE2M3, &kE3M2, &kE2M1}.at(code);
        break;
      default:
        type.format = Formats{nullptr, &kE2M1}.at(code);
        type.slotBits = 4;
    }
    if (type.format == nullptr || (type.transposed && type.format->bits() < 8)) refuse();
    return type;
  }

  static double decode(const FactorType& type, uint32_t bits) {
    if (type.format == nullptr) return type.isSigned ? llvm::SignExtend32<8>(bits) : static_cast<int32_t>(bits);
    const double value = type.format->toDouble(bits >> (type.slotBits == 32 ? 32 - type.format->bits() : 0));
    return type.negated ? -value : value;
  }

  static double sharedElement(const Block& block, uint64_t descriptor, const FactorType& type, uint32_t line,
                              uint32_t k) {
    const SharedMatrix matrix = describedMatrix(block, descriptor, type.transposed, std::max(type.slotBits / 8, 1U));
    if (type.slotBits == 4) return decode(type, matrix.at(line, k / 2) >> k % 2 * 4 & 0xf);
    return decode(type, type.isPadded() ? paddedElement(matrix, line, k, type.format->bits()) : matrix.at(line, k));
  }

  double elementOfA(Block& block, uint32_t row, uint32_t lane, uint32_t k) const {
    const FactorType& type = types_[0];
    if (!op_.has(Mod::A_TMEM)) return sharedElement(block, a_, type, row, k);
    const uint32_t bit = k * type.slotBits;
    const uint32_t bits = block.tensorMemory.at(llvm::Lo_32(a_), lane, bit / 32) >> bit % 32;
    if (type.isPadded()) return decode(type, type.format == &kE2M1 ? bits >> 2 & 0xf : bits & 0x3f);
    return decode(type, bits & llvm::maskTrailingOnes<uint32_t>(type.slotBits));
  }

  /// Each part of the columns has runs of used and of zero ones, which start as the descriptor says.
  bool isZeroColumn(uint32_t column) const {
    if (!op_.has(Mod::WS) || (extra_[1] >> 7 & 1) == 0) return false;
    const uint32_t part = column / (columns_ / folds_);
    const uint32_t zeros = (extra_[1] >> 8 & 0xff) + 1;
    const uint32_t used = (extra_[1] >> 16 & 0xff) + 1;
    const uint32_t start = ((extra_[1] >> part & 1) != 0 ? used : 0) + (extra_[0] >> 8 * part & 0xff);
    return (start + column % (columns_ / folds_)) % (used + zeros) >= used;
  }

  /// Each block of a pair holds half of the columns.
  double elementOfB(uint32_t column, uint32_t k) const {
    if (isZeroColumn(column)) return 0;
    const uint32_t share = columns_ / blocks_.size();
    const uint32_t shift = op_.has(Mod::WS) ? extra_[1] >> 24 & 0x3f : 0;
    return sharedElement(*blocks_[column / share], b_, types_[1], column % share + shift, k);
  }

  /// The column of A that stored element `k` belongs to.
  uint32_t placeOf(TensorMemory& memory, uint32_t lane, uint32_t k) const {
    if (!isSparse()) return k;
    // An index places 16 bits of the wide types, and 8 bits of the others.
    const uint32_t unitBits = types_[0].slotBits >= 16 ? 16 : 8;
    const uint32_t bit = k * types_[0].slotBits;
    const uint32_t unit = bit / unitBits;
    const uint32_t indices = unitBits == 8 ? memory.at(metadata_, lane, unit / 16) >> unit % 16 * 2
                                           : memory.at(metadata_, (lane & ~8U) + unit / 8 * 8, field(0, 2)) >>
                                                 (lane / 8 % 2 * 16 + unit % 8 * 2);
    return ((unit / 2 * 4 + (indices & 3)) * unitBits + bit % unitBits) / types_[0].slotBits;
  }

  /// Each quarter of the lanes has all scales. `line` is a row of A or a column of B.
  double scaleOf(TensorMemory& memory, uint32_t factor, uint32_t lane, uint32_t line, uint32_t place) const {
    const uint32_t count = op_.instruction.mnemonic == Mnemonic::UTCQMMA ? 1 : op_.has(Mod::BLOCK16) ? 4 : 2;
    const uint32_t byte = field(factor == 0 ? 29 : 4, 2) + place * count / depth_;
    if (byte > 3) refuse();
    const uint32_t bits = memory.at(extra_.at(factor), lane / 32 * 32 + line % 32, line / 32) >> 8 * byte & 0xff;
    if (field(23, 1) == 0) return kE4M3.toDouble(bits & 0x7f);
    return bits == 0xff ? std::nan("") : std::ldexp(1.0, static_cast<int>(bits) - 127);
  }

  uint32_t sum(std::span<const double> a, std::span<const double> b, uint32_t old) const {
    if (types_[0].format == nullptr) {
      const std::vector<int32_t> left(a.begin(), a.end());
      const std::vector<int32_t> right(b.begin(), b.end());
      return integerDotProduct(left, right, adds_ ? old : 0, field(3, 1) != 0);
    }
    const FloatFormat& format = op_.has(Mod::BLOCK_SCALE) || field(4, 2) != 0 ? kF32 : kF16;
    double total =
        adds_ ? std::ldexp(format.toDouble(old & llvm::maskTrailingOnes<uint32_t>(format.bits())), -halvings_) : 0;
    for (size_t k = 0; k < a.size(); ++k) total += a[k] * b[k];
    return static_cast<uint32_t>(format.round(total, Rounding::Nearest));
  }

  /// With fewer than 128 rows, either the columns are folded onto the other lanes, or half of each quarter is unused.
  void computeRow(uint32_t half, uint32_t row, uint32_t fold, std::span<const double> b) const {
    TensorMemory& memory = blocks_[half]->tensorMemory;
    const uint32_t lane = rows_ * folds_ == TensorMemory::kLanes ? fold * rows_ + row : row / 16 * 32 + row % 16;
    const bool scaled = op_.has(Mod::BLOCK_SCALE);
    const uint32_t maskBit = half * TensorMemory::kLanes + lane + (sums_ >> 16);
    if (!scaled && !op_.has(Mod::WS) && hasLane(extra_.at(maskBit / 32 % 8), maskBit % 32)) return;
    std::vector<double> a(stored_);
    std::vector<double> partners(stored_);
    std::vector<uint32_t> places(stored_);
    for (uint32_t k = 0; k < stored_; ++k) {
      places[k] = placeOf(memory, lane, k);
      a[k] = elementOfA(*blocks_[half], row, lane, k) * (scaled ? scaleOf(memory, 0, lane, row, places[k]) : 1);
    }
    for (uint32_t offset = 0; offset < columns_ / folds_; ++offset) {
      const uint32_t column = fold * (columns_ / folds_) + offset;
      for (uint32_t k = 0; k < stored_; ++k)
        partners[k] = b[column * depth_ + places[k]] * (scaled ? scaleOf(memory, 1, lane, column, places[k]) : 1);
      uint32_t& cell = memory.at(sums_, lane, offset);
      cell = sum(a, partners, cell);
    }
  }

  const Op& op_;
  llvm::SmallVector<Block*, 2> blocks_;
  uint64_t a_;
  uint64_t b_;
  uint32_t sums_;
  uint32_t metadata_;
  uint32_t descriptor_;
  bool adds_;
  int halvings_;
  std::array<FactorType, 2> types_;
  uint32_t rows_;  ///< In each block.
  uint32_t columns_;
  uint32_t stored_;  ///< The elements in a row of A.
  uint32_t depth_;   ///< The elements in a column of B.
  uint32_t folds_;
  std::array<uint32_t, 8> extra_{};  ///< The disabled lanes, the zero columns, or the addresses of the scales.
};

}  // namespace

void startTensorProduct(Step& step) {
  // The collectors change no result, but a comparison of two cubins should see what each was told.
  std::string collectors;
  for (const Mod mod :
       {Mod::A_KEEP, Mod::A_REUSE, Mod::B_KEEP, Mod::B_REUSE, Mod::BUFFER1, Mod::BUFFER2, Mod::BUFFER3}) {
    if (step.has(mod)) collectors += fmt::format(".{}", spelling(mod));
  }
  if (!collectors.empty()) step.device.requests.insert("collector" + collectors);
  step.warp.block.tensorMemory.work.add(TensorProduct(step));
}

}  // namespace ptxng::sim
