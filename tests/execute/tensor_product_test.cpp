// tcgen05.mma. The elements are small integers, so that every sum is exact.
#include <fmt/format.h>

#include <cmath>

#include "execute/tensor_kernels.h"
#include "sim/number_format.h"

namespace ptxng::test {
namespace {

struct CellType {
  std::string_view kind;
  const sim::FloatFormat* format;  ///< Null for s8.
  uint32_t code;
  uint32_t slotBits;
  uint32_t scales = 0;  ///< In a row.
};

constexpr CellType kHalfCells = {"f16", &sim::kF16, 0, 16};
constexpr CellType kBrainCells = {"f16", &sim::kBF16, 1, 16};
constexpr CellType kTf32Cells = {"tf32", &sim::kTF32, 2, 32};
constexpr CellType kByteCells = {"i8", nullptr, 1, 8};
constexpr CellType kE4m3Cells = {"f8f6f4", &sim::kE4M3, 0, 8};
constexpr CellType kE3m2Cells = {"f8f6f4", &sim::kE3M2, 4, 8};
constexpr CellType kE2m1Cells = {"f8f6f4", &sim::kE2M1, 5, 8};
constexpr CellType kScaledBytes = {"mxf8f6f4.block_scale", &sim::kE5M2, 1, 8, 1};
constexpr CellType kScaledNibbles = {"mxf4.block_scale", &sim::kE2M1, 1, 4, 2};
constexpr CellType kFinelyScaled = {"mxf4nvf4.block_scale.block16", &sim::kE2M1, 1, 4, 4};
constexpr CellType kFourScales = {"mxf4nvf4.block_scale.scale_vec::4X", &sim::kE2M1, 1, 4, 4};

struct CellProduct {
  CellType type;
  uint32_t rows = 128;  ///< In each block.
  uint32_t group = 1;
  bool sparse = false;
  bool fromCells = false;
  bool stationary = false;
  bool adds = true;
  bool opaque = false;  ///< The operands are no constants, and the issuer is not known to be alone.
  bool masked = false;  ///< With disabled lanes, or zero columns.
  uint32_t halvings = 0;
  bool idlePredicate = false;  ///< Before the halvings, where ptxas takes one.
  std::string_view more;
};

/// The columns of tensor memory, after the sums at 0.
enum CellColumn : uint8_t { kFactorColumn = 64, kIndexColumn = 80, kRowScaleColumn = 88, kColumnScaleColumn = 96 };
constexpr uint32_t kProductColumns = 64;
constexpr auto kDisabledLanes = std::to_array<uint32_t>({0x12, 0, 0x80000001, 0xff00, 4, 0x7000, 0, 0x40000000});
/// Four used columns, then three zero ones; the second half starts with zeros, of which it skips one.
constexpr uint64_t kZeroColumns = 0x0003'0282'0000'0100;

class CellProductModel {
 public:
  explicit CellProductModel(const CellProduct& product)
      : before(product.group),
        after(product.group),
        p_(product),
        stored_(256 / p_.type.slotBits),
        depth_(p_.sparse ? 2 * stored_ : stored_),
        folds_(p_.stationary || (p_.group == 2 && !p_.sparse) ? 128 / p_.rows : 1) {
    for (uint32_t column = 0; column < kProductColumns; ++column) placeColumn(column);
    std::vector<std::vector<double>> a(size_t{p_.group} * p_.rows);
    for (uint32_t row = 0; row < a.size(); ++row) a[row] = placeRow(row % p_.rows, row / p_.rows);
    after = before;
    for (uint32_t index = 0; index < a.size() * kProductColumns; ++index)
      placeSum(index / kProductColumns, index % kProductColumns, a[index / kProductColumns]);
    for (uint32_t lane = 0; p_.more.starts_with(".ashift") && lane < kCellLanes; ++lane) {
      if (lane % 32 != 31) std::copy_n(&before.cell(lane + 1, kFactorColumn), 8, &after.cell(lane, kFactorColumn));
    }
  }

  std::string body() const {
    const std::string zero = p_.opaque ? "%zero" : "0";
    std::string text =
        fmt::format("or.b32 %r8, {0}, {1}; setp.{2}.u32 %p, {1}, 0;", descriptor(), zero, p_.adds ? "eq" : "ne");
    std::string operands =
        fmt::format("[%base], {}, %b{}, %r8", p_.fromCells ? "[%base+64]" : "%a", p_.sparse ? ", [%base+80]" : "");
    if (p_.type.scales != 0) operands += ", [%base+88], [%base+96]";
    if (p_.masked && !p_.stationary) {
      for (uint32_t word = 0; word < 4 * p_.group; ++word) {
        text += fmt::format("or.b32 %r{}, {}, {};", word, kDisabledLanes.at(word), zero);
        operands += fmt::format(", {}%r{}{}", word == 0 ? "{" : "", word, word + 1 == 4 * p_.group ? "}" : "");
      }
    }
    operands += p_.idlePredicate ? ", %p, 0" : ", %p";
    if (p_.halvings != 0) operands += fmt::format(", {}", p_.halvings);
    if (p_.masked && p_.stationary) operands += ", %d";
    return text + fmt::format("cvt.u64.u32 %d, {}; or.b64 %d, %d, {}; @{} tcgen05.mma{}{}.cta_group::{}.kind::{}{} {}",
                              zero, kZeroColumns, issuer(), p_.stationary ? ".ws" : "", p_.sparse ? ".sp" : "",
                              p_.group, p_.type.kind, p_.more, operands);
  }
  std::string_view issuer() const { return p_.opaque ? "%first" : "%elected"; }

  TensorImage before;
  TensorImage after;

 private:
  uint32_t descriptor() const {
    const uint32_t rows = p_.rows * p_.group;
    const uint32_t common = (p_.sparse ? 4 : 0) | p_.type.code << 7 | p_.type.code << 10 | kProductColumns / 8 << 17;
    if (p_.type.scales != 0) return common | 1 << 23 | rows / 128 << 27;
    return common | (p_.type.format != nullptr ? 1 : 2) << 4 | rows / 16 << 24;
  }

  static void putBits(void* start, uint32_t first, uint32_t count, uint32_t value) {
    for (uint32_t bit = first; bit < first + count; ++bit, value >>= 1) {
      uint8_t& byte = static_cast<uint8_t*>(start)[bit / 8];
      byte = (byte & ~(1U << bit % 8)) | (value & 1) << bit % 8;
    }
  }

  int draw() { return static_cast<int>(random_() % 7) - 3; }
  uint32_t bitsOf(int value) const {
    if (p_.type.format == nullptr) return value & 0xff;
    return p_.type.format->round(value, sim::Rounding::Nearest) << (p_.type.slotBits == 32 ? 13 : 0);
  }

  /// Narrow elements are packed at the start of each 16 bytes.
  void putShared(uint32_t line, uint32_t k, int value, uint32_t block, uint32_t start) {
    const uint32_t perUnit = 128 / p_.type.slotBits;
    const uint32_t bits =
        p_.type.slotBits == 8 && p_.type.format != nullptr ? p_.type.format->bits() : p_.type.slotBits;
    putBits(&before.byteOf(line, k / perUnit * 16, block, start), k % perUnit * bits, bits, bitsOf(value));
  }

  void scale(std::span<double> line, uint32_t number, uint32_t column, uint32_t firstBlock, uint32_t endBlock) {
    for (uint32_t part = 0; part < p_.type.scales; ++part) {
      const uint32_t exponent = random_() % 4;
      for (double& element : line.subspan(part * depth_ / p_.type.scales, depth_ / p_.type.scales))
        element *= 1 << exponent;
      for (uint32_t quarter = 4 * firstBlock; quarter < 4 * endBlock; ++quarter)
        putBits(&before.cell(quarter % 4 * 32 + number % 32, column + number / 32, quarter / 4), 8 * part, 8,
                127 + exponent);
    }
  }

  bool isZero(uint32_t column) const {
    if (!p_.masked || !p_.stationary) return false;
    const uint32_t width = kProductColumns / folds_;
    return column / width == 1 ? (column % width + 1) % 7 < 3 : column % width % 7 >= 4;
  }

  void placeColumn(uint32_t column) {
    std::vector<double>& line = b_.emplace_back(depth_);
    const uint32_t share = kProductColumns / p_.group;
    for (uint32_t k = 0; k < depth_; ++k) {
      const int value = draw();
      putShared(column % share, k, value, column / share, kTileBytes / 2);
      line[k] = isZero(column) ? 0 : value;
    }
    scale(line, column, kColumnScaleColumn, 0, p_.group);
  }

  uint32_t laneOf(uint32_t row, uint32_t fold) const {
    return p_.rows * folds_ == 128 ? row + fold * p_.rows : row + row / 16 * 16;
  }

  /// Returns where each stored element of the row lies.
  std::vector<uint32_t> placeIndices(uint32_t row, uint32_t block) {
    constexpr std::array<uint32_t, 6> kPairs = {0b0100, 0b1110, 0b1000, 0b1100, 0b1001, 0b1101};
    const bool wide = p_.type.slotBits >= 16;
    const uint32_t chunks = wide ? 8 : 16;
    const uint32_t perChunk = stored_ / chunks;
    std::vector<uint32_t> places;
    for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
      const uint32_t pair = kPairs.at(random_() % (perChunk == 1 ? 2 : kPairs.size()));
      for (uint32_t k = 0; k < perChunk; ++k)
        places.push_back(chunk * 2 * perChunk + (2 * k < perChunk ? pair & 3 : pair >> 2) * perChunk / 2 +
                         (perChunk == 4 ? k % 2 : 0));
      for (uint32_t fold = 0; fold < folds_; ++fold) {
        const uint32_t lane = laneOf(row, fold);
        putBits(&before.cell(wide ? (lane & ~8U) + chunk / 4 * 8 : lane, kIndexColumn, block),
                wide ? (lane & 8) * 2 + chunk % 4 * 4 : chunk * 4, 4, pair);
      }
    }
    return places;
  }

  std::vector<double> placeRow(uint32_t row, uint32_t block) {
    std::vector<double> line(depth_);
    const std::vector<uint32_t> places = p_.sparse ? placeIndices(row, block) : std::vector<uint32_t>();
    const uint32_t shift = p_.type.format == &sim::kE2M1 && p_.type.slotBits == 8 ? 2 : 0;
    for (uint32_t k = 0; k < stored_; ++k) {
      const int value = draw();
      line[p_.sparse ? places[k] : k] = value;
      if (!p_.fromCells) putShared(row, k, value, block, 0);
      for (uint32_t fold = 0; p_.fromCells && fold < folds_; ++fold)
        putBits(&before.cell(laneOf(row, fold), kFactorColumn, block), k * p_.type.slotBits, p_.type.slotBits,
                bitsOf(value) << shift);
    }
    scale(line, row, kRowScaleColumn, block, block + 1);
    return line;
  }

  void placeSum(uint32_t row, uint32_t column, std::span<const double> a) {
    const uint32_t width = kProductColumns / folds_;
    const uint32_t block = row / p_.rows;
    const uint32_t lane = laneOf(row % p_.rows, column / width);
    const auto encode = [&](double value) {
      return p_.type.format == nullptr ? static_cast<uint32_t>(static_cast<int32_t>(value))
                                       : std::bit_cast<uint32_t>(static_cast<float>(value));
    };
    const int old = draw();
    double sum = p_.adds ? std::ldexp(old, -static_cast<int>(p_.halvings)) : 0;
    for (uint32_t k = 0; k < depth_; ++k) sum += a[k] * b_[column][k];
    const bool disabled =
        p_.masked && !p_.stationary && (kDisabledLanes.at(4 * block + lane / 32) >> lane % 32 & 1) != 0;
    before.cell(lane, column % width, block) = encode(old);
    after.cell(lane, column % width, block) = encode(disabled ? old : sum);
  }

  CellProduct p_;
  uint32_t stored_;
  uint32_t depth_;
  uint32_t folds_;
  std::mt19937 random_;
  std::vector<std::vector<double>> b_;
};

void checkCellProducts(std::vector<CellProduct> products) {
  const std::string architecture = tensorArchitecture();
  std::erase_if(products, [&](const CellProduct& product) {
    return (architecture == "sm_103a" && product.type.format == nullptr) ||
           (architecture == "sm_110a" && product.halvings != 0);
  });
  const std::vector<CellProductModel> models(products.begin(), products.end());
  std::string ptx;
  for (size_t index = 0; index < models.size(); ++index)
    ptx += cellKernel(fmt::format("k{}", index), models[index].body(), products[index].group, models[index].issuer());
  const Compiled module = compileFor(architecture, ptx);
  for (size_t index = 0; index < models.size(); ++index) {
    INFO(models[index].body());
    checkCells(module, fmt::format("k{}", index), models[index].before, models[index].after);
    if (!products[index].more.empty())
      module.checkSameAsPtxas(cellLaunch(fmt::format("k{}", index), models[index].before));
  }
}

TEST_CASE("dense products in tensor memory", "[tensor]") {
  checkCellProducts({{kHalfCells},
                     {.type = kBrainCells, .rows = 64, .adds = false},
                     {.type = kTf32Cells, .fromCells = true, .opaque = true, .halvings = 2},
                     {.type = kHalfCells, .halvings = 3, .idlePredicate = true},
                     {.type = kByteCells, .adds = false, .opaque = true, .masked = true},
                     {.type = kByteCells, .group = 2, .fromCells = true, .more = ".collector::a::fill"},
                     {.type = kE4m3Cells, .masked = true, .more = ".collector::a::use"},
                     {.type = kE3m2Cells, .rows = 64, .group = 2, .more = ".collector::a::lastuse"},
                     {.type = kE2m1Cells, .fromCells = true, .more = ".ashift"},
                     {.type = kHalfCells, .group = 2, .opaque = true, .masked = true},
                     {.type = kHalfCells, .group = 2, .masked = true, .halvings = 15}});
}

TEST_CASE("a loop of products whose descriptors advance", "[tensor]") {
  constexpr uint32_t kDescriptor = 1 << 4 | 5 << 7 | 5 << 10 | 2 << 17 | 8 << 24;
  std::string body =
      "shfl.sync.idx.b32 %r9, %t, 0, 31, -1; setp.ne.u32 %p, %r9, 0; @%p bra skip; mov.u32 %r1, %zero;"
      "again: .pragma \"nounroll\"; setp.ne.u32 %p, %r1, 0; mad.wide.u32 %d, %r1, 8, %a;";
  for (uint32_t step = 0; step < 5; ++step) {
    body += fmt::format(
        "elect.sync _|%done, -1; add.u64 %d, %d, 8; add.u64 %b, %b, {};"
        "@%done tcgen05.mma.cta_group::1.kind::f8f6f4 [%base+{}], %d, %b, {}, {};",
        step % 2 * 8, step % 2 * 16, kDescriptor, step < 2 ? "%p" : "1");
  }
  body += "add.u32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 3; @%p bra again; skip: mov.b32 %r9, 0";
  compileFor(tensorArchitecture(), cellKernel("k", body)).checkSameAsPtxas(cellLaunch("k", TensorImage()));
}

TEST_CASE("sparse products in tensor memory", "[tensor]") {
  checkCellProducts({{.type = kHalfCells, .sparse = true},
                     {.type = kTf32Cells, .rows = 64, .sparse = true, .fromCells = true, .opaque = true},
                     {.type = kByteCells, .rows = 64, .group = 2, .sparse = true, .masked = true},
                     {.type = kE2m1Cells, .sparse = true, .adds = false}});
}

TEST_CASE("products with block scales", "[tensor]") {
  checkCellProducts({{kScaledBytes},
                     {.type = kScaledBytes, .group = 2, .sparse = true, .fromCells = true, .opaque = true},
                     {.type = kScaledNibbles, .adds = false, .more = ".collector::a::fill"},
                     {.type = kScaledNibbles, .sparse = true, .fromCells = true},
                     {.type = kFinelyScaled, .group = 2, .opaque = true},
                     {.type = kFourScales, .fromCells = true}});
}

TEST_CASE("weight-stationary products", "[tensor]") {
  std::vector<CellProduct> products = {
      {.type = kHalfCells, .more = ".collector::b0::fill"},
      {.type = kByteCells, .rows = 64, .masked = true, .more = ".collector::b1::use"},
      {.type = kE4m3Cells,
       .rows = 32,
       .fromCells = true,
       .opaque = true,
       .masked = true,
       .more = ".collector::b2::lastuse"},
      {.type = kTf32Cells, .rows = 64, .sparse = true, .adds = false, .more = ".collector::b3::discard"}};
  for (CellProduct& product : products) product.stationary = true;
  checkCellProducts(products);
}

}  // namespace
}  // namespace ptxng::test
