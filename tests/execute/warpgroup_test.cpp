// wgmma in every type and layout, against products computed here.
#include <fmt/format.h>

#include <array>
#include <bit>
#include <catch2/catch.hpp>
#include <cstring>
#include <random>

#include "execute/harness.h"
#include "execute/host_float.h"
#include "execute/warpgroup.h"

namespace ptxng::test {
namespace {

constexpr uint32_t kRows = 64;
/// A and B each have this much of shared memory.
constexpr uint32_t kMatrixBytes = 20 << 10;

struct ProductCase {
  std::string sum, a, b;
  uint32_t n = 8;
  bool sparse = false;
  bool inRegisters = false;
  uint32_t swizzle = 16;  ///< The bytes in a row of a tile; 16 is no swizzle.
  bool transposeA = false, transposeB = false;
  int signA = 1, signB = 1;
  bool saturate = false;
  bool adds = true;

  /// Eight single bits count as one element.
  uint32_t elementBytes() const { return a == "tf32" ? 4 : a.ends_with("16") ? 2 : 1; }
  uint32_t stored() const { return 32 / elementBytes(); }
  uint32_t depth() const { return stored() * (sparse ? 2 : 1); }
  uint32_t sumWords() const { return n / (sum == "f16" ? 4 : 2); }
  uint32_t selector() const { return elementBytes() > 1 && inRegisters ? 1 : 0; }
};

uint32_t encodeSmall(const std::string& type, int64_t value) {
  using llvm::APFloat;
  if (type[0] == 's' || type[0] == 'u' || type == "b1") return static_cast<uint32_t>(value);
  APFloat number(static_cast<double>(value));
  bool inexact = false;
  number.convert(type == "e4m3"   ? APFloat::Float8E4M3FN()
                 : type == "e5m2" ? APFloat::Float8E5M2()
                                  : *hostFormat(type == "tf32" ? "f32" : type).semantics,
                 kNearest, &inexact);
  return number.bitcastToAPInt().getZExtValue();
}

/// The manual's canonical layouts, in bytes.
class TileLayout {
 public:
  TileLayout(const ProductCase& c, bool transposed, uint32_t lines, uint32_t depth)
      : bytes_(c.elementBytes()), width_(c.swizzle), transposed_(transposed) {
    const uint32_t tile = 8 * width_;
    if (!transposed) {
      leading_ = tile * lines / 8;
      stride_ = tile;
    } else if (width_ == 16) {
      leading_ = tile;
      stride_ = tile * depth / 8;
    } else {
      stride_ = tile;
      leading_ = tile * depth / 8;
    }
  }

  uint32_t offset(uint32_t line, uint32_t k) const {
    const uint32_t t = 16 / bytes_;
    const uint32_t run = width_ / bytes_;
    const uint32_t plain =
        !transposed_ ? line % 8 * width_ + line / 8 * stride_ + k % t * bytes_ + k / t * (width_ == 16 ? leading_ : 16)
        : width_ == 16 ? line % t * bytes_ + line / t * stride_ + k % 8 * 16 + k / 8 * leading_
                       : line % run * bytes_ + line / run * leading_ + k % 8 * width_ + k / 8 * stride_;
    return plain ^ (plain >> 3 & (width_ - 16));
  }

  uint64_t descriptor(uint32_t start) const {
    const uint64_t mode = width_ == 128 ? 1 : width_ == 64 ? 2 : width_ == 32 ? 3 : 0;
    return mode << 62 | uint64_t{stride_ / 16} << 32 | leading_ / 16 << 16 | start / 16;
  }

 private:
  uint32_t bytes_, width_;
  bool transposed_;
  uint32_t leading_ = 0, stride_ = 0;
};

/// Each thread's words: A, the metadata, then the sums.
constexpr uint32_t kMetadataWord = 4;
constexpr uint32_t kFirstSumWord = 5;

std::string productKernel(const ProductCase& c, size_t number) {
  std::string tail = number % 2 == 0 ? "%adds" : c.adds ? "1" : "0";
  if (c.sum != "s32") tail += fmt::format(", {}, {}", c.signA, c.signB);
  if (c.elementBytes() == 2)
    tail +=
        c.inRegisters ? fmt::format(", {:d}", c.transposeB) : fmt::format(", {:d}, {:d}", c.transposeA, c.transposeB);
  const std::string product = fmt::format(
      "wgmma.mma_async{}.sync.aligned.m64n{}k{}{}.{}.{}.{}{} {}, {}, %descB, {}{};", c.sparse ? ".sp" : "", c.n,
      c.a == "b1" ? 256 : c.depth(), c.saturate ? ".satfinite" : "", c.sum, c.a, c.b, c.a == "b1" ? ".and.popc" : "",
      wordList(kFirstSumWord, c.sumWords()), c.inRegisters ? wordList(0, 4) : "%descA",
      c.sparse ? fmt::format("%w{}, {}, ", kMetadataWord, c.selector()) : "", tail);
  return warpgroupKernel(fmt::format("k{}", number), ".maxnreg 200", kFirstSumWord + c.sumWords(),
                         fmt::format("setp.ne.u32 %adds, %n, 0; {} {} {} {}", kFence, product, kCommit, waitGroup(0)));
}

class ProductData {
 public:
  ProductData(const ProductCase& c, uint32_t seed)
      : c_(c),
        random_(seed),
        layoutA_(c, c.transposeA, kRows, c.stored()),
        layoutB_(c, c.transposeB, c.n, c.depth()),
        words_(size_t{kFirstSumWord + c.sumWords()} * kWarpgroupThreads) {
    for (uint32_t row = 0; row < kRows; ++row) fillRow(row);
    for (uint32_t column = 0; column < c.n; ++column) {
      for (uint32_t k = 0; k < c.depth(); ++k)
        place(kMatrixBytes + layoutB_.offset(column, k), c.b, b_.emplace_back(draw(c.b)));
    }
    expected_ = words_;
    for (uint32_t row = 0; row < kRows; ++row) {
      for (uint32_t column = 0; column < c.n; ++column) fillSum(row, column);
    }
  }

  void check(const Compiled& module, size_t number) const {
    const sim::Launch launch = warpgroupLaunch(fmt::format("k{}", number), image_, words_, layoutA_.descriptor(0),
                                               layoutB_.descriptor(kMatrixBytes), c_.adds ? 1 : 0);
    for (const Run& run : module.run(launch)) {
      INFO(run.compiler);
      CHECK_THAT(firstMismatch(run.buffer<uint32_t>(1), expected_), Catch::Equals(""));
    }
  }

 private:
  int64_t draw(const std::string& type) {
    if (type == "u8" || type == "b1") return static_cast<int64_t>(random_() % 256);
    return type == "s8" ? static_cast<int64_t>(random_() % 256) - 128 : static_cast<int64_t>(random_() % 7) - 3;
  }

  void place(uint32_t offset, const std::string& type, int64_t value) {
    const uint32_t bits = encodeSmall(type, value);
    std::memcpy(&image_.at(offset), &bits, c_.elementBytes());
  }

  static void setBits(std::vector<uint32_t>& words, uint32_t row, uint32_t member, uint32_t word, uint32_t first,
                      uint32_t count, uint32_t bits) {
    const uint32_t thread = row / 16 * 32 + row % 8 * 4 + member;
    words.at(word * kWarpgroupThreads + thread) &= ~(~0U >> (32 - count) << first);
    words.at(word * kWarpgroupThreads + thread) |= (bits & ~0U >> (32 - count)) << first;
  }

  /// Chooses where the stored elements of one chunk go, and writes that into the metadata.
  std::array<uint32_t, 2> thin(uint32_t row, uint32_t chunk) {
    constexpr std::array<uint32_t, 6> kPairs = {0xe, 0x4, 0x8, 0x9, 0xc, 0xd};
    const uint32_t nibble = kPairs.at(random_() % (c_.a == "tf32" ? 2 : 6));
    const uint32_t lower = row % 16 / 8;
    if (c_.elementBytes() == 1) {
      setBits(words_, row, lower + chunk / 8 * 2, kMetadataWord, chunk % 8 * 4, 4, nibble);
    } else {
      setBits(words_, row, 2 * c_.selector() + chunk / 4, kMetadataWord, lower * 16 + chunk % 4 * 4, 4, nibble);
    }
    if (c_.a == "tf32") return {2 * chunk + (nibble == 0xe ? 1 : 0), 0};
    return {4 * chunk + nibble % 4, 4 * chunk + nibble / 4};
  }

  void fillRow(uint32_t row) {
    a_.resize(a_.size() + c_.depth());
    const uint32_t perWord = 4 / c_.elementBytes();
    const uint32_t perChunk = std::min(perWord, 2U);
    std::array<uint32_t, 2> columns{};
    for (uint32_t k = 0; k < c_.stored(); ++k) {
      if (c_.sparse && k % perChunk == 0) columns = thin(row, k / perChunk);
      const int64_t value = a_[row * c_.depth() + (c_.sparse ? columns.at(k % perChunk) : k)] = draw(c_.a);
      if (!c_.inRegisters) place(layoutA_.offset(row, k), c_.a, value);
      const uint32_t bits = 32 / perWord;
      if (c_.inRegisters)
        setBits(words_, row, k / perWord % 4, k / perWord / 4 * 2 + row % 16 / 8, k % perWord * bits, bits,
                encodeSmall(c_.a, value));
    }
  }

  void fillSum(uint32_t row, uint32_t column) {
    const int64_t start = c_.sum == "s32" ? (column % 2 == 0 ? INT32_MAX - 999 : INT32_MIN + 999) : draw(c_.sum);
    int64_t sum = c_.adds ? start : 0;
    for (uint32_t k = 0; k < c_.depth(); ++k) {
      const int64_t a = a_[row * c_.depth() + k];
      const int64_t b = b_[column * c_.depth() + k];
      sum += c_.a == "b1" ? std::popcount<uint64_t>(a & b) : a * c_.signA * b * c_.signB;
    }
    if (c_.saturate) sum = std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX);
    const uint32_t bits = c_.sum == "f16" ? 16 : 32;
    const uint32_t first = (column / 8 * 4 + row % 16 / 8 * 2 + column % 2) * bits;
    setBits(words_, row, column % 8 / 2, kFirstSumWord + first / 32, first % 32, bits, encodeSmall(c_.sum, start));
    setBits(expected_, row, column % 8 / 2, kFirstSumWord + first / 32, first % 32, bits, encodeSmall(c_.sum, sum));
  }

  const ProductCase& c_;
  std::mt19937 random_;
  TileLayout layoutA_, layoutB_;
  std::vector<uint8_t> image_ = std::vector<uint8_t>(size_t{2} * kMatrixBytes);
  std::vector<uint32_t> words_, expected_;
  std::vector<int64_t> a_, b_;
};

/// Each type meets each of dense and sparse, and A in either place. The other choices rotate.
std::vector<ProductCase> productCases() {
  const std::vector<ProductCase> types = {{"f16", "f16", "f16"},   {"f32", "f16", "f16"},   {"f32", "bf16", "bf16"},
                                          {"f32", "tf32", "tf32"}, {"f16", "e4m3", "e5m2"}, {"f32", "e5m2", "e4m3"},
                                          {"s32", "s8", "u8"},     {"s32", "u8", "s8"},     {"s32", "b1", "b1"}};
  std::vector<ProductCase> cases;
  for (ProductCase c : types) {
    for (uint32_t variant = 0; variant < (c.a == "b1" ? 2 : 4); ++variant) {
      const size_t turn = cases.size() + cases.size() / 4;
      c.inRegisters = variant % 2 != 0;
      c.sparse = variant >= 2;
      c.n = 8 + turn % 3 * 8;
      c.swizzle = 16 << turn % 4;
      if (c.sparse && c.swizzle == 32) c.swizzle = 64;
      c.adds = turn % 7 != 3;
      c.saturate = c.sum == "s32" && c.a != "b1" && turn % 3 != 0;
      c.signA = c.sum != "s32" && turn % 5 < 2 ? -1 : 1;
      c.signB = c.sum != "s32" && turn % 3 == 1 ? -1 : 1;
      cases.push_back(c);
    }
  }
  for (uint32_t turn = 0; turn < 4; ++turn) {
    cases.push_back({"f32", "f16", "f16", 72, turn == 3, false, 16U << turn, true, true});
  }
  cases.push_back({"f32", "bf16", "bf16", 256, false, true, 128, false, true, -1, -1});
  cases.push_back({"f16", "f16", "f16", 16, false, false, 32, true, false});
  return cases;
}

TEST_CASE("wgmma computes the product in every type and layout", "[wgmma]") {
  const std::vector<ProductCase> cases = productCases();
  std::string ptx(kWarpgroupHeader);
  for (size_t number = 0; number < cases.size(); ++number) ptx += productKernel(cases[number], number);
  const Compiled module(ptx);
  for (size_t number = 0; number < cases.size(); ++number) {
    INFO("kernel " << number << ": " << cases[number].a);
    ProductData(cases[number], number).check(module, number);
  }
}

}  // namespace
}  // namespace ptxng::test
