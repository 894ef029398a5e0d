#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <cmath>
#include <random>

#include "execute/host_float.h"

namespace ptxng::test {
namespace {

using llvm::APFloat;
using Wide = unsigned __int128;

uint32_t precisionOf(const HostFormat& format) { return APFloat::semanticsPrecision(*format.semantics); }

uint64_t scaledInteger(const HostFormat& format, uint64_t integer, int exponent) {
  return format.encode(std::ldexp(static_cast<double>(integer), exponent));
}

/// Quotients as near to a tie or to a float as can be, and exact ties among the subnormals.
std::vector<Inputs> hardQuotients(const HostFormat& format, size_t count) {
  const int precision = static_cast<int>(precisionOf(format));
  const int lowest = APFloat::semanticsMinExponent(*format.semantics);
  const int highest = APFloat::semanticsMaxExponent(*format.semantics);
  const uint64_t top = uint64_t{1} << precision;
  std::mt19937_64 random(precision);
  std::vector<Inputs> cases;
  const auto add = [&](uint64_t a, int aExponent, uint64_t b, int bExponent) {
    cases.push_back({scaledInteger(format, a, aExponent - precision) | (random() & format.signBit()),
                     scaledInteger(format, b, bExponent - precision) | (random() & format.signBit())});
  };
  for (uint64_t b = top - 8; b <= top + 8; ++b) {
    for (uint64_t a = top - 8; a <= top + 8; ++a) add(a, 0, b, 0);
    add(top - 1, highest + 1, b, 0);
    add(top - 2, highest - 1, b, highest - 1);
    add(top - 1, lowest + 1, b, 1);
  }
  for (size_t index = 0; index < count; ++index) {
    const uint64_t b = (index % 4 == 0 ? top - 1 - random() % 512 : top / 2 + random() % (top / 2)) | 1;
    // b m = a 2^shift +- 1, so a/b misses m 2^-shift by the least that it can.
    const uint32_t shift = precision - 1 + random() % 3;
    const uint64_t inverse = llvm::APInt(shift, b).multiplicativeInverse().getZExtValue();
    const uint64_t m = random() % 2 == 0 ? inverse : (uint64_t{1} << shift) - inverse;
    const auto a = static_cast<uint64_t>((Wide{b} * m + 1) >> shift);
    add(a, 0, b, 0);
    add(a, lowest + 20 - static_cast<int>(random() % 4), b, 20);
    const uint64_t factor = 1 + random() % 1000;
    add(factor * (1 + 2 * (random() % 1000)), lowest + 40, factor, 40 + precision);
  }
  return cases;
}

/// Every number in [1, 4) that is within 256 units of the square of a tie, and the same made tiny.
std::vector<Inputs> hardRoots(const HostFormat& format) {
  const int precision = static_cast<int>(precisionOf(format));
  const int tiny = APFloat::semanticsMinExponent(*format.semantics);
  std::vector<Inputs> cases;
  for (int64_t excess = -255; excess < 256; excess += 8) {
    for (const int shift : {precision + 1, precision + 2}) {
      // Solves m^2 = excess modulo 2^shift a bit at a time. The other roots differ in sign and in the top bit.
      uint64_t root = 1;
      for (int bit = 3; bit < shift; ++bit) root += ((root * root - excess) >> bit & 1) << (bit - 1);
      const uint64_t half = uint64_t{1} << (shift - 1);
      for (const uint64_t m : {root, half - root, half + root, 2 * half - root}) {
        const Wide a = (Wide{m} * m + 256) >> shift;
        if (a >> (precision - 1) != 1) continue;
        for (const int exponent : {0, tiny})
          cases.push_back({scaledInteger(format, static_cast<uint64_t>(a), shift - 2 * precision + exponent)});
      }
    }
  }
  for (uint64_t root = 1; root < 64; ++root) {
    const uint64_t square = scaledInteger(format, root * root, 0);
    cases.insert(cases.end(), {{square - 1}, {square}, {square + 1}});
  }
  return cases;
}

uint64_t hostRoot(const HostFormat& format, double a, llvm::RoundingMode mode) {
  const uint64_t nearest = format.encode(std::sqrt(a));
  if (mode == kNearest || !(a > 0) || std::isinf(a)) return nearest;
  const int scale = a < 1 ? 200 : 0;
  const double root = std::ldexp(format.value(nearest), scale);
  const double rest = std::fma(-root, root, std::ldexp(a, 2 * scale));
  return mode == llvm::RoundingMode::TowardPositive ? nearest + (rest > 0 ? 1 : 0) : nearest - (rest < 0 ? 1 : 0);
}

std::vector<Row> exactRows(size_t hardCount) {
  std::vector<Row> rows;
  for (const HostFormat& format : {hostFormat("f32"), hostFormat("f64")}) {
    const std::vector<Inputs> quotients = hardQuotients(format, hardCount);
    std::vector<Inputs> reciprocals;
    for (const Inputs& pair : quotients) reciprocals.push_back({pair[1]});
    // The one single whose reciprocal the third-order step alone can misround.
    if (format.type == Ty::F32) reciprocals.push_back({0x3fc100c1});
    for (const HostRounding& rounding : hostRoundings()) {
      for (const bool flush : {false, true}) {
        if (flush && format.type == Ty::F64) continue;
        const std::string modifiers = rounding.name + (flush ? ".ftz" : "");
        rows.push_back(arithmeticRow(format, "div" + modifiers, rounding.mode));
        rows.back().cases = quotients;
        rows.push_back(format.row("rcp" + modifiers, 1, [divide = rows.back().host, one = format.encode(1.0)](In x) {
          return divide({one, x[0]});
        }));
        rows.back().cases = reciprocals;
        rows.push_back(format.row("sqrt" + modifiers, 1,
                                  [=](In x) { return hostRoot(format, format.value(x[0], flush), rounding.mode); }));
        rows.back().cases = hardRoots(format);
      }
    }
  }
  return rows;
}

Row integerDivisionRow(bool remainder, bool isSigned, uint32_t bits, std::string_view divisor = "%2") {
  const Ty type = bits == 16 ? Ty::B16 : bits == 32 ? Ty::B32 : Ty::B64;
  const auto value = [=](uint64_t raw) {
    return isSigned ? __int128{llvm::SignExtend64(raw, bits)} : __int128{raw & llvm::maxUIntN(bits)};
  };
  return {fmt::format("{}.{}{} %0, %1, {};", remainder ? "rem" : "div", isSigned ? 's' : 'u', bits, divisor),
          type,
          {type, type},
          [=](In x) {
            if (value(x[1]) == 0) return ~uint64_t{0};
            return static_cast<uint64_t>(remainder ? value(x[0]) % value(x[1]) : value(x[0]) / value(x[1]));
          }};
}

std::vector<Row> integerDivisionRows(size_t hardCount) {
  std::vector<Row> rows;
  std::mt19937_64 random(hardCount);
  for (const uint32_t bits : {16, 32, 64}) {
    // Dividends beside a multiple of the divisor, where an estimate is most likely to be off by one.
    const uint64_t largest = llvm::maxUIntN(bits);
    std::vector<Inputs> cases;
    for (size_t index = 0; index < hardCount; ++index) {
      const uint64_t b = (random() & largest) >> (random() % bits) | 1;
      const uint64_t multiple = (index % 2 == 0 ? largest >> (random() % 2) : random() & largest) / b * b;
      for (const uint64_t a : {multiple, multiple - 1, -multiple, 1 - multiple}) cases.push_back({a & largest, b});
    }
    for (const bool remainder : {false, true}) {
      for (const bool isSigned : {false, true}) {
        rows.push_back(integerDivisionRow(remainder, isSigned, bits));
        rows.back().cases = cases;
      }
    }
  }
  return rows;
}

TableOptions underEveryMufu(uint32_t randomCases) {
  return {.compile = {.oursOnly = true}, .mufu = {sim::MufuMode::Low, sim::MufuMode::High}, .randomCases = randomCases};
}

}  // namespace

TEST_CASE("IEEE division and roots give ptxas's bits", "[divide]") { checkRows(exactRows(16), {.sameAsPtxas = true}); }

// ptxas's routines rely on the real MUFU's bits, so only ours run here.
TEST_CASE("IEEE division and roots survive any MUFU within its bound", "[divide]") {
  checkRows(exactRows(200), underEveryMufu(256));
}

TEST_CASE("IEEE division with a constant operand", "[divide]") {
  std::vector<Row> rows;
  for (const HostFormat& format : {hostFormat("f32"), hostFormat("f64")}) {
    for (const HostRounding& rounding : {hostRoundings()[0], hostRoundings()[2]}) {
      const Row general = arithmeticRow(format, "div" + rounding.name, rounding.mode);
      for (const uint64_t constant : {format.encode(3.0), format.encode(-0.25), format.encode(2.0) - 1,
                                      format.encode(1e30), format.encode(-1e-30), format.encode(1e38)}) {
        const std::string literal =
            fmt::format(fmt::runtime(format.type == Ty::F32 ? "0f{:08x}" : "0d{:016x}"), constant);
        rows.push_back({fmt::format("div{0}.{1} %0, %1, {2};", rounding.name, format.name, literal),
                        format.type,
                        {format.type},
                        [=](In x) { return general.host({x[0], constant}); },
                        general.accept});
        rows.push_back({fmt::format("div{0}.{1} %0, {2}, %1;", rounding.name, format.name, literal),
                        format.type,
                        {format.type},
                        [=](In x) { return general.host({constant, x[0]}); },
                        general.accept});
      }
    }
  }
  checkRows(rows, underEveryMufu(200));
}

TEST_CASE("integer division", "[divide]") {
  checkRows(integerDivisionRows(16));
  checkRows(integerDivisionRows(200), underEveryMufu(256));
}

TEST_CASE("integer division by constants", "[divide]") {
  std::vector<Row> rows;
  for (const uint32_t bits : {16, 32, 64}) {
    for (const int64_t divisor : {int64_t{0}, int64_t{1}, int64_t{-1}, int64_t{2}, int64_t{-16}, int64_t{3}, int64_t{7},
                                  int64_t{-7}, int64_t{14}, llvm::minIntN(bits), llvm::maxIntN(bits)}) {
      for (const uint32_t kind : {0, 1, 2, 3}) {
        Row row = integerDivisionRow(kind / 2 != 0, kind % 2 != 0, bits, std::to_string(divisor));
        row.inputs.pop_back();
        row.host = [general = row.host, divisor](In x) { return general({x[0], static_cast<uint64_t>(divisor)}); };
        rows.push_back(row);
      }
    }
  }
  checkRows(rows, {.compile = {.oursOnly = true}, .randomCases = 100});
}

TEST_CASE("division and roots on a large sample", "[.][soak]") {
  checkRows(exactRows(20000), underEveryMufu(100000));
  checkRows(integerDivisionRows(20000), underEveryMufu(100000));
}

}  // namespace ptxng::test
