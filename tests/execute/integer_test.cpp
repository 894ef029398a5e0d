// Integer arithmetic, comparison and selection, against the PTX manual's definitions.
#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <catch2/catch.hpp>

#include "execute/integer_rows.h"

namespace ptxng::test {
namespace {

uint64_t saturated32(Exact value) { return static_cast<uint64_t>(std::clamp<Exact>(value, INT32_MIN, INT32_MAX)); }

Exact distance(Exact a, Exact b) { return a < b ? b - a : a - b; }

struct IntegerComparison {
  std::string_view name;
  std::string_view unsignedName;
  bool (*holds)(Exact, Exact);
};

constexpr std::array<IntegerComparison, 6> kIntegerComparisons = {{
    {"eq", "eq", [](Exact a, Exact b) { return a == b; }},
    {"ne", "ne", [](Exact a, Exact b) { return a != b; }},
    {"lt", "lo", [](Exact a, Exact b) { return a < b; }},
    {"le", "ls", [](Exact a, Exact b) { return a <= b; }},
    {"gt", "hi", [](Exact a, Exact b) { return a > b; }},
    {"ge", "hs", [](Exact a, Exact b) { return a >= b; }},
}};

bool combinePredicates(std::string_view how, bool a, bool b) {
  return how == "and" ? a && b : how == "or" ? a || b : a != b;
}

void addCarryRows(RowList& rows, const IntegerType& t) {
  const Ty ty = t.ty;
  const auto carry = [t](uint64_t a, uint64_t b, uint64_t in = 0) {
    return static_cast<uint64_t>((Exact{a} + b + in) >> t.bits);
  };
  rows.add(t, "add.cc.$T %0, %1, %2;", 2, [](In x) { return x[0] + x[1]; });
  rows.add(t, "add.cc.$T %0, %1, %2; addc.$T %0, %3, %4;", 4, [=](In x) { return x[2] + x[3] + carry(x[0], x[1]); });
  rows.add(t, "sub.cc.$T %0, %1, %2; subc.$T %0, %3, %4;", 4, [](In x) { return x[2] - x[3] - (x[0] < x[1] ? 1 : 0); });
  rows.add(t, "add.cc.$T %0, %1, %2; addc.cc.$T %0, %3, %4; addc.$T %0, 0, 0;", 4,
           [=](In x) { return carry(x[2], x[3], carry(x[0], x[1])); });
  rows.add(t, "sub.cc.$T %0, %1, %2; subc.cc.$T %0, %3, %4; subc.$T %0, 0, 0;", 4,
           [](In x) { return Exact{x[2]} - x[3] - (x[0] < x[1] ? 1 : 0) < 0 ? ~uint64_t{0} : 0; });
  rows.add(t, "add.cc.$T %0, %1, %2; addc.$T %0, %3, 0; addc.$T %0, %0, 0;", 3,
           [=](In x) { return x[2] + 2 * carry(x[0], x[1]); });
  rows.add(t, "add.cc.$T %0, %1, %2; @%3 add.cc.$T %0, %1, %1; addc.$T %0, 0, 0;", ty, {ty, ty, Ty::Pred},
           [=](In x) { return carry(x[0], x[2] != 0 ? x[0] : x[1]); });
  for (const bool high : {false, true}) {
    const auto part = [=](In x) { return high ? t.highProduct(x[0], x[1]) : t.truncate(x[0] * x[1]); };
    const auto text = [=](std::string_view pattern) { return fmt::format(fmt::runtime(pattern), high ? "hi" : "lo"); };
    rows.add(t, text("mad.{}.cc.$T %0, %1, %2, %3; addc.$T %0, %0, %0;"), 3,
             [=](In x) { return 2 * (part(x) + x[2]) + carry(part(x), x[2]); });
    rows.add(t, text("add.cc.$T %0, %3, %4; madc.{}.$T %0, %1, %2, %3;"), 4,
             [=](In x) { return part(x) + x[2] + carry(x[2], x[3]); });
    rows.add(t, text("add.cc.$T %0, %3, %4; madc.{}.cc.$T %0, %1, %2, %3; addc.$T %0, %0, %0;"), 4, [=](In x) {
      const uint64_t in = carry(x[2], x[3]);
      return 2 * (part(x) + x[2] + in) + carry(part(x), x[2], in);
    });
  }
  rows.add(t, "mad.lo.cc.$T %0, %1, %2, %3; madc.hi.$T %0, %1, %2, %4;", 4,
           [=](In x) { return t.highProduct(x[0], x[1]) + x[3] + carry(t.truncate(x[0] * x[1]), x[2]); });
}

}  // namespace

TEST_CASE("integer arithmetic", "[integer]") {
  RowList rows;
  for (const IntegerType& t : kIntegerTypes) {
    rows.add(t, "add.$T %0, %1, %2;", 2, [](In x) { return x[0] + x[1]; });
    rows.add(t, "sub.$T %0, %1, %2;", 2, [](In x) { return x[0] - x[1]; });
    rows.add(t, "mul.lo.$T %0, %1, %2;", 2, [](In x) { return x[0] * x[1]; });
    rows.add(t, "mul.hi.$T %0, %1, %2;", 2, [t](In x) { return t.highProduct(x[0], x[1]); });
    rows.add(t, "mad.lo.$T %0, %1, %2, %3;", 3, [](In x) { return x[0] * x[1] + x[2]; });
    rows.add(t, "mad.hi.$T %0, %1, %2, %3;", 3, [t](In x) { return t.highProduct(x[0], x[1]) + x[2]; });
    rows.add(t, "min.$T %0, %1, %2;", 2, [t](In x) { return std::min(t(x[0]), t(x[1])); });
    rows.add(t, "max.$T %0, %1, %2;", 2, [t](In x) { return std::max(t(x[0]), t(x[1])); });
    rows.add(t, "sad.$T %0, %1, %2, %3;", 3, [t](In x) { return distance(t(x[0]), t(x[1])) + x[2]; });
    if (t.isSigned) {
      rows.add(t, "neg.$T %0, %1;", 1, [](In x) { return -x[0]; });
      rows.add(t, "abs.$T %0, %1;", 1, [t](In x) { return distance(t(x[0]), 0); });
    }
    if (t.bits == 64) continue;
    const Ty wide = t.bits == 16 ? Ty::B32 : Ty::B64;
    rows.add(t, "mul.wide.$T %0, %1, %2;", wide, {t.ty, t.ty}, [t](In x) { return t(x[0]) * t(x[1]); });
    rows.add(t, "mad.wide.$T %0, %1, %2, %3;", wide, {t.ty, t.ty, wide},
             [t](In x) { return t(x[0]) * t(x[1]) + x[2]; });
  }
  rows.add(kS32, "add.sat.s32 %0, %1, %2;", 2, [](In x) { return saturated32(kS32(x[0]) + kS32(x[1])); });
  rows.add(kS32, "sub.sat.s32 %0, %1, %2;", 2, [](In x) { return saturated32(kS32(x[0]) - kS32(x[1])); });
  rows.add(kS32, "mad.hi.sat.s32 %0, %1, %2, %3;", 3,
           [](In x) { return saturated32(kS32(kS32.highProduct(x[0], x[1])) + kS32(x[2])); });
  rows.add(kS32, "min.relu.s32 %0, %1, %2;", 2,
           [](In x) { return std::max<Exact>(std::min(kS32(x[0]), kS32(x[1])), 0); });
  rows.add(kS32, "max.relu.s32 %0, %1, %2;", 2, [](In x) { return std::max<Exact>({kS32(x[0]), kS32(x[1]), 0}); });
  rows.check();
}

TEST_CASE("24-bit products, dot products and packed halves", "[integer]") {
  RowList rows;
  for (const IntegerType& t : {kU32, kS32}) {
    const IntegerType narrow = {24, t.isSigned};
    const auto product = [narrow](In x) { return narrow(x[0]) * narrow(x[1]); };
    rows.add(t, "mul24.lo.$T %0, %1, %2;", 2, product);
    rows.add(t, "mul24.hi.$T %0, %1, %2;", 2, [=](In x) { return product(x) >> 16; });
    rows.add(t, "mad24.lo.$T %0, %1, %2, %3;", 3, [=](In x) { return product(x) + x[2]; });
    rows.add(t, "mad24.hi.$T %0, %1, %2, %3;", 3, [=](In x) { return (product(x) >> 16) + x[2]; });
    if (t.isSigned)
      rows.add(t, "mad24.hi.sat.s32 %0, %1, %2, %3;", 3,
               [=](In x) { return saturated32((product(x) >> 16) + t(x[2])); });

    for (const IntegerType& second : {kU32, kS32}) {
      const auto dot = [&](std::string_view name, uint32_t bitsA, uint32_t firstByte) {
        rows.add(t, fmt::format("{}.$T.{} %0, %1, %2, %3;", name, second.name()), 3, [=](In x) {
          Exact sum = x[2];
          for (uint32_t i = 0; i < 32 / bitsA; ++i) {
            sum += IntegerType{bitsA, t.isSigned}(x[0] >> i * bitsA) *
                   IntegerType{8, second.isSigned}(x[1] >> 8 * (firstByte + i));
          }
          return sum;
        });
      };
      dot("dp4a", 8, 0);
      dot("dp2a.lo", 16, 0);
      dot("dp2a.hi", 16, 2);
    }

    const IntegerType half = {16, t.isSigned};
    const auto packed = [&](std::string_view name, Exact (*each)(Exact, Exact)) {
      rows.add(t, fmt::format("{}.{}x2 %0, %1, %2;", name, half.name()), 2,
               [=](In x) {
                 const auto lane = [&](uint32_t at) {
                   return half.truncate(each(half(x[0] >> at), half(x[1] >> at))) << at;
                 };
                 return lane(0) | lane(16);
               })
          .immediates = 0;
    };
    packed("add", [](Exact a, Exact b) { return a + b; });
    packed("min", [](Exact a, Exact b) { return std::min(a, b); });
    packed("max", [](Exact a, Exact b) { return std::max(a, b); });
    if (!t.isSigned) continue;
    packed("min.relu", [](Exact a, Exact b) { return std::max<Exact>(std::min(a, b), 0); });
    packed("max.relu", [](Exact a, Exact b) { return std::max<Exact>({a, b, 0}); });
  }
  rows.check();
}

TEST_CASE("carry chains", "[integer]") {
  RowList rows;
  for (const IntegerType& type : {kU32, kS32, kU64, kS64}) addCarryRows(rows, type);
  rows.check();
}

TEST_CASE("integer comparison and selection", "[integer]") {
  RowList rows;
  size_t turn = 0;
  for (const IntegerType& t : kIntegerTypes) {
    const Ty ty = t.ty;
    for (const IntegerComparison& comparison : kIntegerComparisons) {
      const auto test = [t, holds = comparison.holds](In x) { return holds(t(x[0]), t(x[1])); };
      const std::string_view name = t.isSigned ? comparison.name : comparison.unsignedName;
      rows.add(t, fmt::format("setp.{}.$T %0, %1, %2;", comparison.name), Ty::Pred, {ty, ty}, test);
      // Each way to combine meets each comparison and each type, though not every pair of them.
      const std::string_view how = std::array{"and", "or", "xor"}.at((turn + turn / 6) % 3);
      const bool negated = turn++ % 4 < 2;
      const auto other = [negated](In x) { return (x[2] != 0) != negated; };
      rows.add(t,
               fmt::format(
                   ".reg .pred p, q; setp.{}.{}.$T p|q, %1, %2, {}%3; selp.u32 %0, 1, 0, p; @q add.u32 %0, %0, 2;",
                   name, how, negated ? "!" : ""),
               Ty::B32, {ty, ty, Ty::Pred},
               [=](In x) {
                 return int{combinePredicates(how, test(x), other(x))} +
                        2 * int{combinePredicates(how, !test(x), other(x))};
               })
          .immediates = 0b10;
      rows.add(t,
               fmt::format("set.{}.{}.{}.$T %0, %1, %2, {}%3;", name, how, negated ? "f32" : "s32", negated ? "!" : ""),
               Ty::B32, {ty, ty, Ty::Pred},
               [=](In x) { return !combinePredicates(how, test(x), other(x)) ? 0
                                  : negated                                  ? bitsOf(1.0F)
                                                                             : ~0U; })
          .immediates = 0;
    }
    rows.add(t, "set.lt.u32.$T %0, %1, %2;", Ty::B32, {ty, ty}, [t](In x) { return t(x[0]) < t(x[1]) ? ~0U : 0; });
    rows.add(t, "selp.$T %0, %1, %2, %3;", ty, {ty, ty, Ty::Pred}, [](In x) { return x[2] != 0 ? x[0] : x[1]; });
    if (t.isSigned) continue;
    rows.add(t, "setp.ne.$B %0, %1, %2;", Ty::Pred, {ty, ty}, [](In x) { return x[0] != x[1]; });
    rows.add(t, "slct.$B.s32 %0, %1, %2, %3;", ty, {ty, ty, Ty::B32},
             [](In x) { return kS32(x[2]) >= 0 ? x[0] : x[1]; });
    rows.add(t, "slct.$B.f32 %0, %1, %2, %3;", ty, {ty, ty, Ty::F32},
             [](In x) { return f32(x[2]) >= 0 ? x[0] : x[1]; });
    rows.add(t, "slct.ftz.$B.f32 %0, %1, %2, %3;", ty, {ty, ty, Ty::F32},
             [](In x) { return f32(x[2]) > -0x1p-126F ? x[0] : x[1]; });
  }
  rows.check();
}

// The runs of operations that a compiler is likely to select as one instruction, with the values that break a careless
// fold.
TEST_CASE("integer operations that fuse", "[integer]") {
  RowList rows;
  for (const IntegerType& t : {kS16, kS32, kS64}) {
    const IntegerType u = {t.bits, false};
    rows.add(t, "add.$T %0, %1, %2; add.$T %0, %0, %3;", 3, [](In x) { return x[0] + x[1] + x[2]; });
    rows.add(t, "neg.$T %0, %1; sub.$T %0, %0, %2; sub.$T %0, %0, %3;", 3, [](In x) { return -x[0] - x[1] - x[2]; });
    rows.add(t, "not.$B %0, %1; add.$T %0, %0, %2;", 2, [](In x) { return ~x[0] + x[1]; });
    rows.add(t, "mul.lo.$T %0, %1, %2; sub.$T %0, %3, %0;", 3, [](In x) { return x[2] - x[0] * x[1]; });
    rows.add(t, "mul.lo.$T %0, %1, %2; sub.$T %0, %0, %3;", 3, [](In x) { return x[0] * x[1] - x[2]; });
    rows.add(t, "shl.$B %0, %1, 3; add.$T %0, %0, %2;", 2, [](In x) { return (x[0] << 3) + x[1]; });
    rows.add(t, "shl.$B %0, %1, 13; sub.$T %0, %2, %0;", 2, [](In x) { return x[1] - (x[0] << 13); });
    rows.add(t, "shr.$T %0, %1, 5; add.$T %0, %0, %2;", 2, [t](In x) { return (t(x[0]) >> 5) + x[1]; });
    rows.add(u, "shr.$T %0, %1, 5; sub.$T %0, %2, %0;", 2, [](In x) { return x[1] - (x[0] >> 5); });
    rows.add(t, "not.$B %0, %1; and.$B %0, %0, %2; xor.$B %0, %0, %3; or.$B %0, %0, %4;", 4,
             [](In x) { return ((~x[0] & x[1]) ^ x[2]) | x[3]; });
    rows.add(t, "add.$T %0, %1, %2; max.$T %0, %0, %3; min.$T %0, %0, %4;", 4,
             [t](In x) { return std::min(std::max(t(x[0] + x[1]), t(x[2])), t(x[3])); });
    rows.add(u, "add.$T %0, %1, %2; shr.$T %0, %0, 1;", 2, [u](In x) { return u(x[0] + x[1]) >> 1; });
    rows.add(t, ".reg .$B v; and.$B v, %1, %2; setp.eq.$T %0, v, 0;", Ty::Pred, {t.ty, t.ty},
             [](In x) { return (x[0] & x[1]) == 0; });
    // ptxas 13.0 negates 16 bits in 32, and compares without wrapping.
    rows.add(t, ".reg .$B v; sub.$T v, %1, %2; setp.lt.$T %0, v, 0;", Ty::Pred, {t.ty, t.ty},
             [t](In x) { return t(x[0] - x[1]) < 0; })
        .ptxasIsWrong = [t](In x) { return t.bits == 16 && x[0] == 0 && x[1] == 0x8000; };
    rows.add(t, "mov.$B %0, %1; @!%3 add.$T %0, %0, %2;", t.ty, {t.ty, t.ty, Ty::Pred},
             [](In x) { return x[0] + (x[2] != 0 ? 0 : x[1]); });
  }
  for (const IntegerType& t : {kU32, kS32}) {
    const auto address = [&](std::string_view ptx, auto host) {
      // ptxas 13.0 sign-extends in `cvt.s64.u32` when it fuses that into a shift and an add.
      rows.add(t, ptx, Ty::B64, {Ty::B32, Ty::B64}, host).ptxasIsWrong = [t, shifts = ptx.find("shl") !=
                                                                                      std::string_view::npos](In x) {
        return shifts && !t.isSigned && x[0] > INT32_MAX;
      };
    };
    address("cvt.s64.$T %0, %1; add.s64 %0, %0, %2;", [t](In x) { return t(x[0]) + x[1]; });
    address("cvt.s64.$T %0, %1; shl.b64 %0, %0, 2; add.s64 %0, %0, %2;", [t](In x) { return t(x[0]) * 4 + x[1]; });
    address("cvt.s64.$T %0, %1; shl.b64 %0, %0, 31; sub.s64 %0, %2, %0;",
            [t](In x) { return x[1] - t(x[0]) * 0x80000000; });
    address("cvt.s64.$T %0, %1; shl.b64 %0, %0, 33; add.s64 %0, %0, %2;",
            [t](In x) { return t(x[0]) * 0x200000000 + x[1]; });
    address("cvt.s64.$T %0, %1; mul.lo.s64 %0, %0, %2;", [t](In x) { return t(x[0]) * x[1]; });
    address("cvt.s64.$T %0, %1; mad.lo.s64 %0, %0, -12, %2;", [t](In x) { return t(x[0]) * -12 + x[1]; });
    address("cvt.s64.$T %0, %1; mad.lo.s64 %0, %0, 0xf0000000, %2;", [t](In x) { return t(x[0]) * 0xf0000000 + x[1]; });
    address("mul.wide.$T %0, %1, 8; add.s64 %0, %2, %0; add.s64 %0, %0, -16;",
            [t](In x) { return t(x[0]) * 8 + x[1] - 16; });
  }
  rows.check();
}

}  // namespace ptxng::test
