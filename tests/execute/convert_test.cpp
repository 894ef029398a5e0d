#include <fmt/core.h>
#include <llvm/ADT/APSInt.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>

#include "common/environment.h"
#include "execute/host_float.h"

namespace ptxng::test {
namespace {

using llvm::APFloat;

struct HostInteger {
  uint32_t bits;
  bool isSigned;

  std::string name() const { return fmt::format("{}{}", isSigned ? 's' : 'u', bits); }
  Ty type() const { return bits == 64 ? Ty::B64 : bits == 32 ? Ty::B32 : Ty::B16; }
  __int128 value(uint64_t raw) const {
    return isSigned ? __int128{llvm::SignExtend64(raw, bits)} : __int128{raw & llvm::maxUIntN(bits)};
  }
  __int128 lowest() const { return isSigned ? llvm::minIntN(bits) : 0; }
  __int128 highest() const { return llvm::maxUIntN(isSigned ? bits - 1 : bits); }
  uint64_t clamp(__int128 number) const { return static_cast<uint64_t>(std::clamp(number, lowest(), highest())); }
};

constexpr auto kHostIntegers = std::to_array<HostInteger>(
    {{8, false}, {8, true}, {16, false}, {16, true}, {32, false}, {32, true}, {64, false}, {64, true}});

std::array<HostFormat, 4> scalarFormats() {
  return {hostFormat("f16"), hostFormat("bf16"), hostFormat("f32"), hostFormat("f64")};
}

std::string cvtStatement(std::string_view modifiers, std::string_view to, std::string_view from) {
  return fmt::format("cvt{}.{}.{} %0, %1;", modifiers, to, from);
}

Row floatToIntegerRow(const HostInteger& to, const HostFormat& from, const std::string& modifiers,
                      llvm::RoundingMode mode) {
  return {cvtStatement(modifiers, to.name(), from.name), to.bits == 8 ? Ty::B32 : to.type(), {from.type}, [=](In x) {
            const APFloat number = from.decode(x[0], mentions(modifiers, ".ftz"));
            if (number.isNaN() && (from.type == Ty::F64 || to.bits == 64))
              return static_cast<uint64_t>(to.value(uint64_t{1} << (to.bits - 1)));
            llvm::APSInt result(to.bits, !to.isSigned);
            bool exact = false;
            number.convertToInteger(result, mode, &exact);
            return static_cast<uint64_t>(to.value(result.getZExtValue()));
          }};
}

Row floatToFloatRow(const HostFormat& to, const HostFormat& from, const std::string& modifiers,
                    llvm::RoundingMode mode = kNearest) {
  const bool flush = mentions(modifiers, ".ftz");
  const auto host = [=](In x) {
    APFloat number = from.decode(x[0], flush && from.type == Ty::F32);
    if (modifiers.size() > 3 && modifiers[3] == 'i') number.roundToIntegral(mode);
    const uint64_t bits = to.encode(number, mode);
    const bool overflows = mentions(modifiers, ".satfinite") && to.decode(bits).isInfinity();
    return to.finish(overflows ? bits - 1 : bits, flush && to.type != Ty::F32 ? "" : modifiers);
  };
  return {cvtStatement(modifiers, to.name, from.name), to.type, {from.type}, host, anyNaN(to.type)};
}

uint64_t toEightBits(const llvm::fltSemantics& semantics, double number, bool relu) {
  if (std::isnan(number)) return 0x7f;
  const double largest = APFloat::getLargest(semantics).convertToDouble();
  const HostFormat format = {"", Ty::B16, &semantics};
  return relu && number <= 0 ? 0 : format.encode(std::clamp(number, -largest, largest));
}

}  // namespace

TEST_CASE("conversions between integers", "[convert]") {
  std::vector<Row> rows;
  for (const HostInteger& to : kHostIntegers) {
    for (const HostInteger& from : kHostIntegers) {
      const auto wrapped = [=](In x) {
        return static_cast<uint64_t>(to.value(static_cast<uint64_t>(from.value(x[0]))));
      };
      // Both registers are wider than the types, where that can be.
      rows.push_back({cvtStatement("", to.name(), from.name()), Ty::B64, {Ty::B64}, wrapped});
      if (from.lowest() >= to.lowest() && from.highest() <= to.highest()) continue;
      rows.push_back(
          {cvtStatement(".sat", to.name(), from.name()), to.bits == 8 ? Ty::B32 : to.type(), {from.type()}, [=](In x) {
             return to.clamp(from.value(x[0]));
           }});
    }
  }
  for (const uint32_t bits : {2, 4, 8, 16}) {
    for (const HostInteger to : {HostInteger{bits, false}, HostInteger{bits, true}}) {
      const auto field = [=](uint64_t x) { return to.clamp(static_cast<int32_t>(x)) & llvm::maxUIntN(bits); };
      rows.push_back(
          {fmt::format("cvt.pack.sat.{}.s32{};", to.name(), bits == 16 ? " %0, %1, %2" : ".b32 %0, %1, %2, %3"),
           Ty::B32,
           {Ty::B32, Ty::B32, Ty::B32},
           [=](In x) { return (x[2] << bits | field(x[0])) << bits | field(x[1]); }});
    }
  }
  checkRows(rows, {.randomCases = 100});
}

TEST_CASE("conversions between integers and floats", "[convert]") {
  std::vector<Row> rows;
  size_t turn = 0;
  for (const HostFormat& format : scalarFormats()) {
    for (const HostInteger& integer : kHostIntegers) {
      if (format.type == Ty::BF16 && integer.bits == 8) continue;
      // The common types get every rounding, and the others one each.
      const bool common = format.laneBits() >= 32 && integer.bits >= 32;
      for (size_t count = 0; count < (common ? 4 : 1); ++count) {
        const HostRounding rounding = hostRoundings().at(turn++ % 4);
        rows.push_back(floatToIntegerRow(integer, format, rounding.name + "i", rounding.mode));
        rows.back().immediates = format.laneBits() >= 32 && count == 0 ? 1 : 0;
        rows.push_back(
            {cvtStatement(rounding.name, format.name, integer.name()), format.type, {integer.type()}, [=](In x) {
               APFloat number(*format.semantics);
               number.convertFromAPInt(llvm::APInt(64, x[0]).trunc(integer.bits), integer.isSigned, rounding.mode);
               return format.encode(number);
             }});
        rows.back().immediates = count == 0 ? 1 : 0;
      }
      if (format.type == Ty::F32)
        rows.push_back(floatToIntegerRow(integer, format, ".rpi.ftz", llvm::RoundingMode::TowardPositive));
    }
    if (format.type == Ty::BF16) continue;
    rows.push_back({cvtStatement(".rn.sat", format.name, "s32"), format.type, {Ty::B32}, [=](In x) {
                      return format.encode(static_cast<int32_t>(x[0]) > 0 ? 1.0 : 0.0);
                    }});
  }
  checkRows(rows, {.randomCases = 200, .sameAsPtxas = true});
}

TEST_CASE("conversions between floats", "[convert]") {
  std::vector<Row> rows;
  const HostFormat single = hostFormat("f32");
  for (const HostFormat& to : scalarFormats()) {
    for (const HostFormat& from : scalarFormats()) {
      const bool same = to.type == from.type;
      const bool exact = same || to.laneBits() > from.laneBits();
      if (exact) rows.push_back(floatToFloatRow(to, from, ""));
      for (const auto& [name, mode] : hostRoundings()) {
        if (same || !exact) rows.push_back(floatToFloatRow(to, from, same ? name + "i" : name, mode));
      }
      if (to.type != Ty::BF16 && from.type != Ty::BF16)
        rows.push_back(floatToFloatRow(to, from, exact ? ".sat" : ".rn.sat"));
      if (to.type == Ty::F32 || from.type == Ty::F32)
        rows.push_back(floatToFloatRow(to, from, exact ? ".ftz" : ".rn.ftz"));
    }
  }
  rows.push_back(floatToFloatRow(single, single, ".rpi.ftz", llvm::RoundingMode::TowardPositive));
  for (const auto& [name, mode] : hostRoundings()) {
    rows.push_back(floatToFloatRow(single, hostFormat("f64"), name + ".ftz", mode));
    for (const double size : {0x1p-126, 0x1.ffffffp-127, 0x1.fffffe8p-127, 0x1.fffffep-127, 0x1.fffffcp-127, 0x1p-140})
      rows.back().cases.insert(rows.back().cases.end(), {{bitsOf(size)}, {bitsOf(-size)}});
  }
  // The manual leaves open whether a result that only the subnormal grid rounds up to 2^-126 is flushed.
  for (Row& row : rows) {
    row.immediates =
        row.ptx.starts_with("cvt.f") || (row.ptx.starts_with("cvt.rn.") && !mentions(row.ptx, "16 %")) ? 1 : 0;
    if (!mentions(row.ptx, ".ftz.f32.f64")) continue;
    row.accept = [](uint64_t got, uint64_t want, In x) {
      return anyNaN(Ty::F32)(got, want, x) || ((got ^ want) == 0x800000 && std::abs(f64(x[0])) < 0x1p-126);
    };
  }
  checkRows(rows, {.randomCases = 200, .sameAsPtxas = true});
}

TEST_CASE("cvt.satfinite clamps to the finite halves on sm_75 too", "[convert]") {
  // There ptxas makes a move of it, or a word that the chip does not have.
  checkRows({floatToFloatRow(hostFormat("f16"), hostFormat("f32"), ".rn.satfinite", kNearest),
             floatToFloatRow(hostFormat("f16"), hostFormat("f32"), ".rz.satfinite", llvm::RoundingMode::TowardZero)},
            {.compile = {.oursOnly = true, .only = {75}}});
}

TEST_CASE("conversions to narrow and packed floats", "[convert]") {
  std::vector<Row> rows;
  const HostFormat single = hostFormat("f32");
  const HostFormat half = hostFormat("f16");
  for (const std::string modifiers : {".rn", ".rz.relu", ".rn.satfinite", ".rz.relu.satfinite"}) {
    if (testedSm() == 75 && mentions(modifiers, ".satfinite")) continue;
    const llvm::RoundingMode mode = modifiers.starts_with(".rz") ? llvm::RoundingMode::TowardZero : kNearest;
    for (const std::string name : {"f16", "bf16"}) {
      rows.push_back(floatToFloatRow(hostFormat(name), single, modifiers, mode));
      const Ty pair = hostFormat(name + "x2").type;
      rows.push_back({fmt::format("cvt{}.{}x2.f32 %0, %1, %2;", modifiers, name),
                      pair,
                      {Ty::F32, Ty::F32},
                      [lane = rows.back().host](In x) { return lane({x[0]}) << 16 | lane({x[1]}); },
                      anyNaN(pair)});
      rows.back().immediates = 3;
    }
  }

  const HostFormat tensor = {"tf32", Ty::F32, &APFloat::FloatTF32()};
  for (const auto& [modifiers, mode] : {HostRounding{".rn", kNearest},
                                        {".rz.relu", llvm::RoundingMode::TowardZero},
                                        {".rna", llvm::RoundingMode::NearestTiesToAway},
                                        {".rna.satfinite", llvm::RoundingMode::NearestTiesToAway}}) {
    Row row = floatToFloatRow(tensor, single, modifiers, mode);
    row.result = Ty::B32;
    row.host = [narrow = row.host](In x) { return narrow(x) << 13; };
    // ptxas's `.rna` cuts the payload of a NaN, and so do we.
    row.accept = [](uint64_t got, uint64_t want, In x) { return std::isnan(f32(x[0])) || got == want; };
    row.cases = {{0x3f801000}, {0xbf803000}, {0x7f7ff000}};
    rows.push_back(row);
  }

  for (const std::string name : {"e4m3x2", "e5m2x2"}) {
    const llvm::fltSemantics* semantics = name == "e4m3x2" ? &APFloat::Float8E4M3FN() : &APFloat::Float8E5M2();
    for (const std::string relu : {"", ".relu"}) {
      const auto pack = [=](double high, double low) {
        return toEightBits(*semantics, high, !relu.empty()) << 8 | toEightBits(*semantics, low, !relu.empty());
      };
      rows.push_back(
          {fmt::format("cvt.rn.satfinite{}.{}.f32 %0, %1, %2;", relu, name), Ty::B16, {Ty::F32, Ty::F32}, [=](In x) {
             return pack(f32(x[0]), f32(x[1]));
           }});
      rows.push_back({cvtStatement(".rn.satfinite" + relu, name, "f16x2"), Ty::B16, {Ty::F16x2}, [=](In x) {
                        return pack(half.value(x[0] >> 16), half.value(x[0]));
                      }});
      const auto unpack = [=](uint64_t x) {
        return half.finish(half.encode(HostFormat{"", Ty::B16, semantics}.decode(x)), relu);
      };
      rows.push_back({cvtStatement(".rn" + relu, "f16x2", name),
                      Ty::F16x2,
                      {Ty::B16},
                      [=](In x) { return unpack(x[0] >> 8) << 16 | unpack(x[0]); },
                      anyNaN(Ty::F16x2)});
    }
  }
  checkRows(rows, {.randomCases = 200, .sameAsPtxas = true});
}

}  // namespace ptxng::test
