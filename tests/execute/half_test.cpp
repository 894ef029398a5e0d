#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <cmath>

#include "execute/host_float.h"

namespace ptxng::test {

TEST_CASE("half arithmetic", "[half]") {
  std::vector<Row> rows;
  for (const std::string name : {"f16", "f16x2", "bf16", "bf16x2"}) {
    const HostFormat format = hostFormat(name);
    const bool brain = name.starts_with("bf");
    for (const std::string operation : {"add", "sub", "mul", "fma.rn"}) {
      rows.push_back(arithmeticRow(format, operation));
      rows.back().immediates = kAllImmediates;
      rows.back().uniform = true;
      if (brain) continue;
      rows.push_back(arithmeticRow(format, operation + ".sat"));
      rows.push_back(arithmeticRow(format, operation + ".ftz"));
    }
    rows.push_back(arithmeticRow(format, "fma.rn.relu"));
    rows.push_back(arithmeticRow(format, "fma.rn.oob"));
    for (const std::string operation : {"min", "max", "min.NaN", "max.xorsign.abs"}) {
      rows.push_back(minMaxRow(format, operation));
      rows.back().immediates = kAllImmediates;
    }
    if (!brain) rows.push_back(minMaxRow(format, "min.ftz.NaN.xorsign.abs"));
    for (const std::string operation : {"neg", "abs"}) {
      rows.push_back(signRow(format, operation));
      rows.back().immediates = kAllImmediates;
      if (!brain) rows.push_back(signRow(format, operation + ".ftz"));
    }

    const std::string power = brain ? "ex2.approx.ftz" : "ex2.approx";
    rows.push_back(
        format.row(power, 1, [=](In x) { return format.finish(format.encode(std::exp2(format.value(x[0]))), power); }));
    rows.back().accept = withinUlps(format.type, 1);
    rows.push_back(format.row("tanh.approx", 1, [=](In x) { return format.encode(std::tanh(format.value(x[0]))); }));
    rows.back().accept = withinUlps(format.type, 1);
  }
  checkRows(rows, {.sameAsPtxas = true});
}

TEST_CASE("moves, signs and conversions of halves fold into their readers", "[half]") {
  std::vector<Row> rows;
  for (const std::string name : {"f16", "bf16"}) {
    const HostFormat half = hostFormat(name);
    const Ty pair = hostFormat(name + "x2").type;
    const auto add = [&](const char* ptx, Ty result, std::vector<Ty> inputs, std::function<uint64_t(In)> host) {
      rows.push_back({".reg .b16 a, b, c; .reg .b32 t; " + fmt::format(fmt::runtime(ptx), name), result,
                      std::move(inputs), std::move(host), anyNaN(result)});
      rows.back().immediates = kAllImmediates;
    };
    const auto product = [=](double a, double b) { return half.encode(a * b); };
    add("mov.b32 {{a, b}}, %1; neg.{0} b, b; abs.{0} a, a; mul.{0} %0, a, b;", half.type, {pair},
        [=](In x) { return product(std::abs(half.value(x[0])), -half.value(x[0] >> 16)); });
    add("neg.{0}x2 t, %1; mov.b32 {{a, b}}, t; cvt.f32.{0} %0, b;", Ty::F32, {pair},
        [=](In x) { return bitsOf(static_cast<float>(-half.value(x[0] >> 16))); });
    add("mov.b32 {{a, b}}, %1; mov.b32 t, {{b, b}}; mul.{0}x2 %0, t, %2;", pair, {pair, pair}, [=](In x) {
      const double factor = half.value(x[0] >> 16);
      return product(factor, half.value(x[1] >> 16)) << 16 | product(factor, half.value(x[1]));
    });
    add("mov.b32 {{a, b}}, %1; mov.b32 t, {{b, a}}; mul.{0}x2 %0, t, %2;", pair, {pair, pair}, [=](In x) {
      return product(half.value(x[0]), half.value(x[1] >> 16)) << 16 |
             product(half.value(x[0] >> 16), half.value(x[1]));
    });
    add("cvt.rn.{0}.f32 a, %1; cvt.rn.{0}.f32 b, %2; mov.b32 %0, {{a, b}};", pair, {Ty::F32, Ty::F32},
        [=](In x) { return half.encode(f32(x[1])) << 16 | half.encode(f32(x[0])); });
    add("cvt.rn.{0}x2.f32 t, %1, %2; mov.b32 {{a, b}}, t; cvt.rn.{0}.f32 c, %3; mov.b32 %0, {{b, c}};", pair,
        {Ty::F32, Ty::F32, Ty::F32}, [=](In x) { return half.encode(f32(x[2])) << 16 | half.encode(f32(x[0])); });
    add("neg.{0} a, %1; min.xorsign.abs.{0} %0, a, a; max.xorsign.abs.{0} %0, %0, a;", half.type, {half.type},
        [=](In x) { return x[0] ^ half.signBit(); });
    add("neg.f32 t, %1; cvt.rm.{0}.f32 %0, t;", half.type, {Ty::F32},
        [=](In x) { return half.encode(llvm::APFloat(-f32(x[0])), llvm::RoundingMode::TowardNegative); });
  }
  checkRows(rows);
}

TEST_CASE("half comparisons", "[half]") {
  std::vector<Row> rows;
  for (const std::string name : {"f16", "f16x2", "bf16", "bf16x2"}) {
    const HostFormat format = hostFormat(name);
    const bool pair = format.lanes == 2;
    // A true lane gives `truth`, and the upper one that shifted by 16. Input 3 is a predicate that `.or` may use.
    const auto add = [&](const std::string& ptx, Ty result, const std::string& relation, uint64_t truth) {
      const bool flush = mentions(ptx, ".ftz");
      const auto lane = [=](In x, uint32_t at) {
        const bool holds = relationHolds(relation, format.value(x[0] >> at, flush), format.value(x[1] >> at, flush));
        return holds || (mentions(ptx, ".or") && x[2] == 0) ? truth << at : 0;
      };
      rows.push_back(
          {fmt::format(fmt::runtime(ptx), relation, name), result, {format.type, format.type, Ty::Pred}, [=](In x) {
             return lane(x, 0) | (pair ? lane(x, 16) : 0);
           }});
      rows.back().immediates = 3;
    };
    const auto addSetp = [&](const std::string& modifiers, const std::string& relation, const std::string& last) {
      const std::string start = ".reg .pred p, q; .reg .b32 t; setp.{}" + modifiers + ".{} ";
      if (!pair) return add(start + "%0, %1, %2" + last + ";", Ty::Pred, relation, 1);
      add(start + "p|q, %1, %2" + last + "; selp.b32 t, 65536, 0, q; selp.b32 %0, 1, 0, p; or.b32 %0, %0, t;", Ty::B32,
          relation, 1);
    };
    for (const char* relation : {"eq", "neu", "lt", "geu", "nan"}) addSetp("", relation, "");
    addSetp(".or", "le", ", !%3");
    add("set.{0}.{1}.{1} %0, %1, %2;", format.type, "gt", format.encode(1.0));
    add("set.{0}.or.{1}.{1} %0, %1, %2, !%3;", format.type, "ltu", format.encode(1.0));
    add("set.{}.u32.{} %0, %1, %2;", Ty::B32, "ne", pair ? 0xffff : ~0U);
    if (!pair) add("set.{}.s16.{} %0, %1, %2;", Ty::B16, "num", 0xffff);
    if (name == "f16") add("set.{}.bf16.{} %0, %1, %2;", Ty::BF16, "ge", 0x3f80);
    if (name.starts_with("bf")) continue;
    addSetp(".ftz", "eq", "");
    add("set.{0}.ftz.{1}.{1} %0, %1, %2;", format.type, "le", format.encode(1.0));
  }
  checkRows(rows);
}

}  // namespace ptxng::test
