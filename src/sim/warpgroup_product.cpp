// What one warp computes of a warpgroup product. The layouts are those of the PTX manual.
#include <llvm/Support/MathExtras.h>

#include <bit>

#include "sim/matrix_arithmetic.h"
#include "sim/shared_matrix.h"
#include "sim/warp.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kRowsPerWarp = 16;
/// Whatever the type, a row of A has this many bytes. A sparse one stands for twice as many.
constexpr uint32_t kRowBytes = 32;

class ProductRows {
 public:
  ProductRows(Warp& warp, const Product& product)
      : warp_(warp),
        product_(product),
        op_(*product.op),
        inRegisters_(op_.value(0).kind == OperandKind::Gpr),
        elementBytes_(op_.has(Mod::TF32)                            ? 4
                      : op_.instruction.mnemonic == Mnemonic::HGMMA ? 2
                                                                    : 1),
        stored_(kRowBytes / elementBytes_),
        depth_(op_.has(Mod::SP) ? 2 * stored_ : stored_),
        sumBits_(op_.has(Mod::F16) ? 16 : 32),
        columns_(op_.instruction.def(0).width * 64 / sumBits_) {}

  void run() {
    using Integers = std::span<const int32_t>;
    using Floats = std::span<const MatrixElement>;
    if (op_.has(Mod::POPC)) {
      multiply<int32_t>([](uint32_t bits, size_t) { return static_cast<int32_t>(bits); },
                        [](Integers a, Integers b, uint32_t sum) {
                          for (size_t k = 0; k < a.size(); ++k) sum += std::popcount<uint32_t>(a[k] & b[k]);
                          return sum;
                        });
    } else if (op_.instruction.mnemonic == Mnemonic::IGMMA) {
      const std::array types = {op_.find({Mod::U8, Mod::S8}), op_.find({Mod::U8, Mod::S8}, 1)};
      multiply<int32_t>(
          [&](uint32_t bits, size_t factor) {
            return types.at(factor) == Mod::S8 ? llvm::SignExtend32<8>(bits) : static_cast<int32_t>(bits);
          },
          [&](Integers a, Integers b, uint32_t sum) { return integerDotProduct(a, b, sum, op_.has(Mod::SAT)); });
    } else {
      const std::array formats = {formatOf(0), formatOf(1)};
      const bool both = op_.has(Mod::NEGA_NEGB);
      const std::array negated = {both || op_.has(Mod::NEGA) || op_.value(0).negate, both || op_.has(Mod::NEGB)};
      multiply<MatrixElement>(
          [&](uint32_t bits, size_t factor) {
            const FloatFormat& format = formats.at(factor);
            return MatrixElement(
                format, bits >> (8 * elementBytes_ - format.bits()) ^ (negated.at(factor) ? format.sign() : 0));
          },
          [&](Floats a, Floats b, uint32_t sum) { return floatDotProduct(a, b, sumBits_ == 16 ? kF16 : kF32, sum); });
    }
  }

 private:
  FloatFormat formatOf(size_t factor) const {
    if (elementBytes_ == 1) return op_.find({Mod::E4M3, Mod::E5M2}, factor) == Mod::E4M3 ? kE4M3 : kE5M2;
    return op_.has(Mod::TF32) ? kTF32 : op_.has(Mod::BF16) ? kBF16 : kF16;
  }

  uint32_t word(const Operand& run, uint32_t offset, uint32_t lane) const {
    return run.reg == mercury::kRZ ? 0 : warp_.registers[run.reg + offset][lane];
  }

  uint32_t registerElement(uint32_t row, uint32_t k) const {
    const uint32_t byte = k * elementBytes_;
    const uint32_t bits = word(op_.value(0), row / 8 + byte / 16 * 2, row % 8 * 4 + byte % 16 / 4);
    return bits >> byte % 4 * 8 & llvm::maskTrailingOnes<uint32_t>(8 * elementBytes_);
  }

  /// The column of A that stored element `k` belongs to.
  uint32_t columnOf(uint32_t row, uint32_t k) const {
    if (!op_.has(Mod::SP)) return k;
    const Operand& metadata = op_.value(op_.valueCount - 2);
    const uint32_t quad = row % 8 * 4;
    if (elementBytes_ == 1) return k / 2 * 4 + (word(metadata, 0, quad + row / 8 + k / 16 * 2) >> k % 16 * 2 & 3);
    const auto selector = static_cast<uint32_t>(op_.value(op_.valueCount - 1).value);
    // A tf32 element is placed as two 16-bit ones.
    const uint32_t half = k * elementBytes_ / 2;
    const uint32_t index = word(metadata, 0, quad + 2 * selector + half / 8) >> (row / 8 * 16 + half % 8 * 2) & 3;
    return (half / 2 * 4 + index) * 2 / elementBytes_;
  }

  template <typename Element, typename Decode, typename Dot>
  void multiply(Decode decode, Dot dot) {
    const SharedMatrix sharedA(warp_.block, product_.descriptors[0], op_.has(Mod::TNSPA), elementBytes_);
    const SharedMatrix sharedB(warp_.block, product_.descriptors[1], op_.has(Mod::TNSPB), elementBytes_);
    std::vector<Element> b(size_t{columns_} * depth_);
    for (uint32_t index = 0; index < b.size(); ++index)
      b[index] = decode(sharedB.at(index / depth_, index % depth_), 1);

    const Operand& sums = op_.instruction.def(0);
    const Operand& addends = op_.value(inRegisters_ ? 2 : 1);
    const auto mask = llvm::maskTrailingOnes<uint32_t>(sumBits_);
    std::vector<Element> a(stored_);
    std::vector<Element> partners(stored_);
    std::vector<uint32_t> places(stored_);
    for (uint32_t row = 0; row < kRowsPerWarp; ++row) {
      for (uint32_t k = 0; k < stored_; ++k) {
        a[k] = decode(inRegisters_ ? registerElement(row, k) : sharedA.at(warp_.index % 4 * kRowsPerWarp + row, k), 0);
        places[k] = columnOf(row, k);
      }
      for (uint32_t column = 0; column < columns_; ++column) {
        std::span<const Element> line = std::span(b).subspan(size_t{column} * depth_, depth_);
        if (depth_ != stored_) {
          for (uint32_t k = 0; k < stored_; ++k) partners[k] = line[places[k]];
          line = partners;
        }
        const uint32_t lane = row % 8 * 4 + column % 8 / 2;
        const uint32_t bit = (column / 8 * 4 + row / 8 * 2 + column % 2) * sumBits_;
        const uint32_t addend = product_.addsSums ? word(addends, bit / 32, lane) >> bit % 32 & mask : 0;
        uint32_t& result = warp_.registers[sums.reg + bit / 32][lane];
        result = (result & ~(mask << bit % 32)) | dot(a, line, addend) << bit % 32;
      }
    }
  }

  Warp& warp_;
  const Product& product_;
  const Op& op_;
  bool inRegisters_;
  uint32_t elementBytes_;  ///< Single bits count as bytes.
  uint32_t stored_;        ///< The elements in a row of A.
  uint32_t depth_;         ///< The elements in a column of B.
  uint32_t sumBits_;
  uint32_t columns_;
};

}  // namespace

void computeProduct(Warp& warp, const Product& product) {
  // ptxas commits an empty group with a product of null descriptors, whose sums nothing reads.
  const bool isPlaceholder = !product.addsSums && product.descriptors == std::array<uint64_t, 2>{};
  if (product.op->liveResults != 0 && !isPlaceholder) ProductRows(warp, product).run();
}

}  // namespace ptxng::sim
