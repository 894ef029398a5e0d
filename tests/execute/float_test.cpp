#include <fmt/core.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>

#include "execute/host_float.h"

namespace ptxng::test {
namespace {

/// A result may be off by `relative` of itself, by `absolute`, or by two subnormal steps.
Row approximateRow(const std::string& operation, double (*exact)(double, double), double relative,
                   double absolute = 0) {
  const HostFormat format = hostFormat("f32");
  const bool flush = mentions(operation, ".ftz");
  Row row = format.row(operation, operation.starts_with("div") ? 2 : 1, [=](In x) {
    return format.finish(format.encode(exact(format.value(x[0], flush), format.value(x[1], flush))), operation);
  });
  row.accept = [=](uint64_t got, uint64_t want, In x) {
    const double bound = std::max({relative * std::abs(f32(want)), absolute, flush ? 0x1p-126 : 0.0});
    return withinUlps(Ty::F32, 2)(got, want, x) || (std::isfinite(bound) && std::abs(f32(got) - f32(want)) <= bound);
  };
  return row;
}

}  // namespace

TEST_CASE("float arithmetic", "[float]") {
  std::vector<Row> rows;
  for (const HostFormat& format : {hostFormat("f32"), hostFormat("f64")}) {
    const bool single = format.type == Ty::F32;
    for (const std::string operation : {"add", "sub", "mul", "fma", "mad"}) {
      for (const auto& [name, mode] : hostRoundings()) rows.push_back(arithmeticRow(format, operation + name, mode));
      const bool fused = operation == "fma" || operation == "mad";
      rows.push_back(arithmeticRow(format, operation + (fused ? ".rn" : "")));
      rows.back().immediates = kAllImmediates;
      rows.back().uniform = true;
      if (!single) continue;
      rows.push_back(arithmeticRow(format, operation + ".rz.ftz", llvm::RoundingMode::TowardZero));
      rows.push_back(arithmeticRow(format, operation + ".rn.sat"));
    }
    for (const std::string operation : {"min", "max"}) {
      rows.push_back(minMaxRow(format, operation));
      rows.back().immediates = kAllImmediates;
      rows.back().uniform = true;
      for (const char* modifiers : {".ftz", ".NaN", ".xorsign.abs", ".ftz.NaN.xorsign.abs"}) {
        if (single) rows.push_back(minMaxRow(format, operation + modifiers));
      }
    }
    for (const std::string operation : {"neg", "abs"}) {
      rows.push_back(signRow(format, operation));
      rows.back().immediates = kAllImmediates;
      if (single) rows.push_back(signRow(format, operation + ".ftz"));
    }
    rows.push_back(
        format.row("copysign", 2, [sign = format.signBit()](In x) { return (x[0] & sign) | (x[1] & ~sign); }));
    rows.back().immediates = kAllImmediates;
  }
  checkRows(rows, {.sameAsPtxas = true});
}

TEST_CASE("float comparisons", "[float]") {
  std::vector<Row> rows;
  for (const HostFormat& format : {hostFormat("f32"), hostFormat("f64")}) {
    const Ty type = format.type;
    const auto add = [&](const std::string& operation, Ty result, const std::string& relation, uint64_t truth) {
      const bool flush = mentions(operation, ".ftz");
      rows.push_back({fmt::format("{}.{} %0, %1, %2;", operation, format.name), result, {type, type}, [=](In x) {
                        return relationHolds(relation, format.value(x[0], flush), format.value(x[1], flush)) ? truth
                                                                                                             : 0;
                      }});
      rows.back().immediates = 3;
    };
    for (const std::string& relation : floatRelations()) add("setp." + relation, Ty::Pred, relation, 1);
    add("set.ltu.f32", Ty::F32, "ltu", bitsOf(1.0F));
    add("set.ge.s32", Ty::B32, "ge", ~0U);
    add("set.ne.f16", Ty::F16, "ne", 0x3c00);
    add("set.le.bf16", Ty::BF16, "le", 0x3f80);
    if (type == Ty::F32) {
      add("setp.eq.ftz", Ty::Pred, "eq", 1);
      add("set.gt.ftz.f32", Ty::F32, "gt", bitsOf(1.0F));
    }
    rows.push_back({fmt::format(".reg .pred p; setp.lt.xor.{} p|%0, %1, %2, !%3;", format.name),
                    Ty::Pred,
                    {type, type, Ty::Pred},
                    [=](In x) { return (format.value(x[0]) < format.value(x[1])) != (x[2] != 0); }});

    using Class = bool (*)(const llvm::APFloat&);
    for (const auto& [name, holds] : std::initializer_list<std::pair<const char*, Class>>{
             {"finite", [](const llvm::APFloat& a) { return a.isFinite(); }},
             {"infinite", [](const llvm::APFloat& a) { return a.isInfinity(); }},
             {"number", [](const llvm::APFloat& a) { return !a.isNaN(); }},
             {"notanumber", [](const llvm::APFloat& a) { return a.isNaN(); }},
             {"normal", [](const llvm::APFloat& a) { return a.isNormal() || a.isZero(); }},
             {"subnormal", [](const llvm::APFloat& a) { return a.isDenormal(); }}}) {
      rows.push_back(
          {fmt::format("testp.{}.{} %0, %1;", name, format.name), Ty::Pred, {type}, [format, test = holds](In x) {
             return test(format.decode(x[0]));
           }});
    }
  }
  checkRows(rows);
}

TEST_CASE("approximate functions give ptxas's bits", "[float]") {
  std::vector<Row> rows;
  for (const std::string flush : {"", ".ftz"}) {
    const std::string approx = ".approx" + flush;
    rows.push_back(approximateRow("rcp" + approx, [](double a, double) { return 1 / a; }, 0));
    rows.push_back(approximateRow("sqrt" + approx, [](double a, double) { return std::sqrt(a); }, 0));
    rows.push_back(approximateRow("rsqrt" + approx, [](double a, double) { return 1 / std::sqrt(a); }, 0));
    rows.push_back(approximateRow("lg2" + approx, [](double a, double) { return std::log2(a); }, 0x1p-21, 0x1p-21));
    rows.push_back(approximateRow("ex2" + approx, [](double a, double) { return std::exp2(a); }, 0x1p-20));
    rows.back().cases = {{bitsOf(-126.0F)}, {bitsOf(-126.5F)}, {bitsOf(-140.25F)}, {bitsOf(-149.0F)}};
    rows.push_back(approximateRow("sin" + approx, [](double a, double) { return std::sin(a); }, 0, 0x1p-19));
    rows.back().defined = [](In x) { return !(std::abs(f32(x[0])) > 6); };
    rows.push_back(approximateRow("cos" + approx, [](double a, double) { return std::cos(a); }, 0, 0x1p-19));
    rows.back().defined = [](In x) { return !(std::abs(f32(x[0])) > 6); };
    rows.push_back(approximateRow("div.full" + flush, [](double a, double b) { return a / b; }, 0x1p-22));
    rows.back().immediates = 2;
    const auto quotient = [](double a, double b) { return std::abs(b) > 0x1p126 ? a * std::copysign(0, b) : a / b; };
    rows.push_back(approximateRow("div" + approx, quotient, 0x1p-22));
    rows.back().immediates = 2;
    rows.push_back(rows.back());
    rows.back().ptx = "div" + approx + ".f32 %0, 1.0, %2;";
    rows.back().host = [divide = rows.back().host](In x) { return divide({bitsOf(1.0F), x[1]}); };
  }
  rows.push_back(approximateRow("tanh.approx", [](double a, double) { return std::tanh(a); }, 0x1p-10));

  const HostFormat wide = hostFormat("f64");
  rows.push_back(wide.row("rsqrt.approx", 1, [](In x) { return bitsOf(1 / std::sqrt(f64(x[0]))); }));
  rows.back().accept = withinUlps(Ty::F64, 2);
  for (const std::string operation : {"rcp.approx.ftz", "rsqrt.approx.ftz"}) {
    rows.push_back(wide.row(operation, 1, [=](In x) {
      const double a = wide.value(x[0] >> 32 << 32, true);
      return wide.finish(bitsOf(1 / (operation.starts_with("rcp") ? a : std::sqrt(a))), operation);
    }));
    rows.back().accept = withinUlps(Ty::F64, uint64_t{2} << 32);
  }
  checkRows(rows, {.mufu = {sim::MufuMode::Nearest, sim::MufuMode::Mixed}, .sameAsPtxas = true});
}

}  // namespace ptxng::test
