// Logic, shifts, bit fields and byte permutes, against the PTX manual's definitions.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <catch2/catch.hpp>

#include "common/environment.h"
#include "execute/integer_rows.h"

namespace ptxng::test {
namespace {

constexpr uint64_t kNoBit = 0xffffffff;

/// The word whose bit i is `bit(i)`.
template <typename Bit>
uint64_t fromBits(uint32_t count, Bit bit) {
  uint64_t word = 0;
  for (uint32_t i = 0; i < count; ++i) word |= static_cast<uint64_t>(bit(i) & 1) << i;
  return word;
}

uint64_t extractField(const IntegerType& t, In x) {
  const uint64_t start = x[1] & 0xff, length = x[2] & 0xff, top = t.bits - 1;
  const uint64_t fill = t.isSigned && length != 0 ? x[0] >> std::min(start + length - 1, top) : 0;
  return fromBits(t.bits, [&](uint32_t i) { return i < length && start + i <= top ? x[0] >> (start + i) : fill; });
}

uint64_t insertField(const IntegerType& t, In x) {
  const uint64_t start = x[2] & 0xff, length = x[3] & 0xff;
  return fromBits(t.bits,
                  [&](uint32_t i) { return i >= start && i < start + length ? x[0] >> (i - start) : x[1] >> i; });
}

uint64_t topSignificantBit(const IntegerType& t, uint64_t value) {
  const uint64_t bits = t(value) < 0 ? t.truncate(~value) : value;
  return bits == 0 ? kNoBit : 63 - std::countl_zero(bits);
}

uint64_t nthSetBit(In x) {
  const auto offset = static_cast<int64_t>(kS32(x[2]));
  if (offset == 0) return (x[0] >> x[1] & 1) != 0 ? x[1] : kNoBit;
  int64_t remaining = std::abs(offset);
  for (uint64_t position = x[1]; position < 32; position += offset > 0 ? 1 : -1) {
    if ((x[0] >> position & 1) != 0 && --remaining == 0) return position;
  }
  return kNoBit;
}

uint64_t lookUpBits(uint32_t table, In x) {
  return fromBits(32,
                  [&](uint32_t i) { return table >> ((x[0] >> i & 1) * 4 + (x[1] >> i & 1) * 2 + (x[2] >> i & 1)); });
}

struct PermuteMode {
  std::string_view name;
  uint64_t (*source)(uint64_t selector, uint64_t byte);
};

constexpr std::array<PermuteMode, 6> kPermuteModes = {{
    {"f4e", [](uint64_t selector, uint64_t byte) { return selector + byte; }},
    {"b4e", [](uint64_t selector, uint64_t byte) { return (selector - byte) % 8; }},
    {"rc8", [](uint64_t selector, uint64_t) { return selector; }},
    {"ecl", [](uint64_t selector, uint64_t byte) { return std::max(selector, byte); }},
    {"ecr", [](uint64_t selector, uint64_t byte) { return std::min(selector, byte); }},
    {"rc16", [](uint64_t selector, uint64_t byte) { return selector % 2 * 2 + byte % 2; }},
}};

}  // namespace

TEST_CASE("logic and shifts", "[integer]") {
  RowList rows;
  for (const IntegerType& t : kIntegerTypes) {
    const auto shift = [&](std::string_view ptx, auto host) {
      // ptxas 13.0 cuts a literal count of a 16-bit shift to 16 bits.
      rows.add(t, ptx, t.ty, {t.ty, Ty::Count}, host).ptxasIsWrong = [t](In x) {
        return t.bits == 16 && x[1] > 0xffff;
      };
    };
    shift("shr.$T %0, %1, %2;", [t](In x) { return t(x[0]) >> std::min<uint64_t>(x[1], t.bits); });
    if (t.isSigned) continue;
    shift("shr.$B %0, %1, %2;", [t](In x) { return x[1] < t.bits ? x[0] >> x[1] : 0; });
    shift("shl.$B %0, %1, %2;", [t](In x) { return x[1] < t.bits ? x[0] << x[1] : 0; });
    rows.add(t, "and.$B %0, %1, %2;", 2, [](In x) { return x[0] & x[1]; });
    rows.add(t, "or.$B %0, %1, %2;", 2, [](In x) { return x[0] | x[1]; });
    rows.add(t, "xor.$B %0, %1, %2;", 2, [](In x) { return x[0] ^ x[1]; });
    rows.add(t, "not.$B %0, %1;", 1, [](In x) { return ~x[0]; });
    rows.add(t, "cnot.$B %0, %1;", 1, [](In x) { return x[0] == 0; });
  }
  const auto onPredicates = [&](std::string_view ptx, size_t inputs, auto host) {
    rows.add(kU32, ptx, Ty::Pred, std::vector(inputs, Ty::Pred), host);
  };
  onPredicates("and.pred %0, %1, %2;", 2, [](In x) { return x[0] & x[1]; });
  onPredicates("or.pred %0, %1, !%2;", 2, [](In x) { return x[0] | ~x[1]; });
  onPredicates("xor.pred %0, %1, %2;", 2, [](In x) { return x[0] ^ x[1]; });
  onPredicates("not.pred %0, %1;", 1, [](In x) { return ~x[0]; });
  onPredicates("mov.pred %0, %1; @%2 mov.pred %0, %3;", 3, [](In x) { return x[1] != 0 ? x[2] : x[0]; });
  onPredicates("xor.pred %0, %1, %2; not.pred %0, %0; or.pred %0, %0, %3; and.pred %0, %0, %4;", 4,
               [](In x) { return (~(x[0] ^ x[1]) | x[2]) & x[3]; });
  for (const uint32_t table : {0x00, 0x1b, 0x6a, 0x96, 0xca, 0xe8, 0xf0, 0xff}) {
    rows.add(kU32, fmt::format("lop3.b32 %0, %1, %2, %3, {};", table), 3,
             [table](In x) { return lookUpBits(table, x); });
  }
  for (const bool either : {false, true}) {
    rows.add(kU32, fmt::format(".reg .b32 v; lop3.{}.b32 v|%0, %1, %2, %3, 0x40, %4;", either ? "or" : "and"), Ty::Pred,
             {Ty::B32, Ty::B32, Ty::B32, Ty::Pred}, [either](In x) {
               return either ? lookUpBits(0x40, x) != 0 || x[3] != 0 : lookUpBits(0x40, x) != 0 && x[3] != 0;
             });
  }
  for (const bool wraps : {false, true}) {
    const auto count = [wraps](In x) { return wraps ? x[2] % 32 : std::min<uint64_t>(x[2], 32); };
    const std::string rest = fmt::format("{}.b32 %0, %1, %2, %3;", wraps ? "wrap" : "clamp");
    rows.add(kU32, "shf.l." + rest, Ty::B32, {Ty::B32, Ty::B32, Ty::Count},
             [=](In x) { return (x[1] << 32 | x[0]) << count(x) >> 32; });
    rows.add(kU32, "shf.r." + rest, Ty::B32, {Ty::B32, Ty::B32, Ty::Count},
             [=](In x) { return (x[1] << 32 | x[0]) >> count(x); });
  }
  rows.check();
}

TEST_CASE("bit fields and counts", "[integer]") {
  RowList rows;
  for (const IntegerType& t : {kU32, kS32, kU64, kS64}) {
    const Ty ty = t.ty;
    Row& extract =
        rows.add(t, "bfe.$T %0, %1, %2, %3;", ty, {ty, Ty::Count, Ty::Count}, [t](In x) { return extractField(t, x); });
    extract.immediates = 0b001;
    extract.defined = [](In x) { return std::max(x[1], x[2]) < 256; };
    rows.add(t, "bfind.$T %0, %1;", Ty::B32, {ty}, [t](In x) { return topSignificantBit(t, x[0]); });
    rows.add(t, "bfind.shiftamt.$T %0, %1;", Ty::B32, {ty}, [t](In x) {
      const uint64_t position = topSignificantBit(t, x[0]);
      return position == kNoBit ? kNoBit : t.bits - 1 - position;
    });
    // Literal positions and lengths must be below 256, so they are spelled out.
    for (const auto& [start, length] : {std::pair<uint64_t, uint64_t>{0, 8},
                                        {8, 8},
                                        {5, 0},
                                        {3, 11},
                                        {16, 16},
                                        {28, 9},
                                        {0, 32},
                                        {35, 40},
                                        {200, 4}}) {
      const Inputs literals = {start, length};
      Row& literal = rows.add(t, fmt::format("bfe.$T %0, %1, {}, {};", start, length), 1,
                              [=](In x) { return extractField(t, {x[0], literals[0], literals[1]}); });
      // ptxas 13.0 folds a signed field that starts past the word to -1.
      literal.ptxasIsWrong = [=](In x) { return t.isSigned && t.bits == 32 && literals[0] >= 32 && t(x[0]) >= 0; };
      if (t.isSigned) continue;
      rows.add(t, fmt::format("bfi.$B %0, %1, %2, {}, {};", start, length), 2,
               [=](In x) { return insertField(t, {x[0], x[1], literals[0], literals[1]}); });
    }
    if (t.isSigned) continue;
    Row& insert = rows.add(t, "bfi.$B %0, %1, %2, %3, %4;", ty, {ty, ty, Ty::Count, Ty::Count},
                           [t](In x) { return insertField(t, x); });
    insert.immediates = 0b0011;
    insert.defined = [](In x) { return std::max(x[2], x[3]) < 256; };
    rows.add(t, "popc.$B %0, %1;", Ty::B32, {ty}, [](In x) { return std::popcount(x[0]); });
    rows.add(t, "clz.$B %0, %1;", Ty::B32, {ty}, [t](In x) { return std::countl_zero(x[0]) - (64 - t.bits); });
    rows.add(t, "brev.$B %0, %1;", 1,
             [t](In x) { return fromBits(t.bits, [&](uint32_t i) { return x[0] >> (t.bits - 1 - i); }); });
  }
  for (const bool wraps : {false, true}) {
    const std::string_view mode = wraps ? "wrap" : "clamp";
    const auto limit = [wraps](uint64_t count) {
      return static_cast<uint32_t>(wraps ? count % 32 : std::min<uint64_t>(count, 32));
    };
    rows.add(kU32, fmt::format("bmsk.{}.b32 %0, %1, %2;", mode), Ty::B32, {Ty::Count, Ty::Count}, [=](In x) {
      return fromBits(32, [&](uint32_t i) { return i >= limit(x[0]) && i < limit(x[0]) + limit(x[1]) ? 1 : 0; });
    });
    for (const IntegerType& t : {kU32, kS32}) {
      Row& row = rows.add(t, fmt::format("szext.{}.$T %0, %1, %2;", mode), Ty::B32, {Ty::B32, Ty::Count},
                          [=](In x) { return limit(x[1]) == 0 ? 0 : IntegerType{limit(x[1]), t.isSigned}(x[0]); });
      // Before sm_90 ptxas reads such a count from a bank that does not exist.
      row.uniform = testedSm() >= 90;
    }
  }
  Row& search = rows.add(kU32, "fns.b32 %0, %1, %2, %3;", Ty::B32, {Ty::B32, Ty::Count, Ty::Count}, nthSetBit);
  search.defined = [](In x) { return x[1] < 32; };
  search.immediates = 0b101;
  for (uint64_t back = 1; back <= 33; ++back) search.cases.push_back({0xdeadbeef, 31 - back % 5, kU32.truncate(-back)});
  rows.check();
}

TEST_CASE("byte permutes, packing and unpacking", "[integer]") {
  RowList rows;
  const auto byteOf = [](In x, uint64_t index) { return (x[1] << 32 | x[0]) >> 8 * index & 0xff; };
  rows.add(kU32, "prmt.b32 %0, %1, %2, %3;", 3, [=](In x) {
    return fromBits(32, [&](uint32_t i) {
      const uint64_t selector = x[2] >> i / 8 * 4;
      return byteOf(x, selector & 7) >> ((selector & 8) != 0 ? 7 : i % 8);
    });
  });
  for (const PermuteMode& mode : kPermuteModes) {
    rows.add(kU32, fmt::format("prmt.b32.{} %0, %1, %2, %3;", mode.name), 3, [=](In x) {
      return fromBits(32, [&](uint32_t i) { return byteOf(x, mode.source(x[2] % 4, i / 8)) >> i % 8; });
    });
  }
  rows.add(kU32, "mov.b32 %0, {%1, %2};", Ty::B32, {Ty::B16, Ty::B16}, [](In x) { return x[0] | x[1] << 16; })
      .immediates = 0b01;
  rows.add(kU32, "mov.b64 %0, {%1, %2};", Ty::B64, {Ty::B32, Ty::B32}, [](In x) { return x[0] | x[1] << 32; })
      .immediates = 0b10;
  rows.add(kU32, "mov.b64 %0, {%1, %2, %3, %4};", Ty::B64, std::vector(4, Ty::B16),
           [](In x) { return x[0] | x[1] << 16 | x[2] << 32 | x[3] << 48; })
      .immediates = 0;
  rows.add(kU32, "mov.b32 {_, %0}, %1;", Ty::B16, {Ty::B32}, [](In x) { return x[0] >> 16; });
  rows.add(kU32, ".reg .b32 v; mov.b64 {%0, v}, %1; sub.u32 %0, %0, v;", Ty::B32, {Ty::B64},
           [](In x) { return x[0] - (x[0] >> 32); });
  rows.add(kU64, ".reg .b16 v<4>; mov.b64 {v0, v1, v2, v3}, %1; mov.b64 %0, {v3, v0, v2, v1};", 1,
           [](In x) { return x[0] >> 48 | (x[0] & 0xffff) << 16 | (x[0] & 0xffff00000000) | x[0] >> 16 << 48; });
  rows.add(kU32, ".reg .b8 v<4>; mov.b32 {v0, v1, v2, v3}, %1; mov.b32 %0, {v1, v2, v3, v0};", 1,
           [](In x) { return x[0] >> 8 | x[0] << 24; });
  rows.check();
}

}  // namespace ptxng::test
