#include "execute/table.h"

#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <cstdlib>
#include <optional>
#include <random>

namespace ptxng::test {
namespace {

constexpr size_t kTableBlock = 128;
constexpr size_t kMaxEdgeTuples = 768;
constexpr size_t kImmediatesPerInput = 5;
constexpr size_t kFoldedTuples = 8;
constexpr size_t kUniformLaunches = 24;

struct OperandType {
  std::string_view reg;
  uint32_t bits;
  uint32_t laneBits;
  uint32_t fractionBits;  ///< 0 for integers.
};

const OperandType& operandType(Ty type) {
  static constexpr std::array<OperandType, 11> kTypes = {{{"pred", 1, 1, 0},
                                                          {"b16", 16, 16, 0},
                                                          {"b32", 32, 32, 0},
                                                          {"b64", 64, 64, 0},
                                                          {"b32", 32, 32, 0},
                                                          {"b16", 16, 16, 10},
                                                          {"b16", 16, 16, 7},
                                                          {"b32", 32, 16, 10},
                                                          {"b32", 32, 16, 7},
                                                          {"f32", 32, 32, 23},
                                                          {"f64", 64, 64, 52}}};
  return kTypes.at(static_cast<size_t>(type));
}

uint64_t lowOnes(uint32_t bits) { return llvm::maskTrailingOnes<uint64_t>(bits); }

std::vector<uint64_t> floatEdgeValues(const OperandType& type) {
  const uint64_t unit = uint64_t{1} << type.fractionBits;
  const uint64_t sign = uint64_t{1} << (type.laneBits - 1);
  const uint64_t infinity = sign - unit;
  const uint64_t one = (infinity >> 1) & infinity;
  std::vector<uint64_t> values = {infinity | unit / 2, infinity | 1, sign | (sign - 1)};
  for (const uint64_t magnitude : {uint64_t{0}, uint64_t{1}, unit - 1, unit, one - unit, one - 1, one, one + 1,
                                   one + unit / 2, one + unit + unit / 4, infinity - 1, infinity}) {
    values.insert(values.end(), {magnitude, magnitude | sign});
  }
  if (type.bits == type.laneBits) return values;
  const std::vector<uint64_t> lanes = values;
  for (size_t i = 0; i < lanes.size(); ++i) values[i] |= lanes[(i * 5 + 7) % lanes.size()] << type.laneBits;
  return values;
}

std::vector<uint64_t> edgeValues(Ty ty) {
  const OperandType& type = operandType(ty);
  if (type.fractionBits != 0) return floatEdgeValues(type);
  if (ty == Ty::Pred) return {0, 1};
  if (ty == Ty::Count) return {0, 1, 7, 8, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 255, 256, 0x10003, 0xffffffff};
  const uint64_t sign = uint64_t{1} << (type.bits - 1);
  const uint64_t half = uint64_t{1} << (type.bits / 2);
  std::vector<uint64_t> values = {
      0,        1,    2,     3,        16,           ~uint64_t{0}, ~uint64_t{1}, sign,     sign - 1,       sign + 1,
      half - 1, half, -half, half / 2, half / 2 - 1, 0x80,         0xff,         0x800000, sign | half / 2};
  for (uint64_t& value : values) value &= lowOnes(type.bits);
  return values;
}

uint64_t seededValue(Ty ty, std::mt19937_64& random) {
  const OperandType& type = operandType(ty);
  if (ty == Ty::Count) return random() % 70;
  uint64_t value = 0;
  for (uint32_t at = 0; at < type.bits; at += type.laneBits) {
    uint64_t lane = random() & lowOnes(type.laneBits);
    const uint64_t style = random() % 4;
    if (type.fractionBits == 0 && style == 0) {
      lane = llvm::SignExtend64(lane, type.bits) >> (random() % type.bits);
    } else if (type.fractionBits != 0 && style != 0) {
      // Exponents near the bias make operands interact; short fractions make ties.
      const uint32_t exponentBits = type.laneBits - 1 - type.fractionBits;
      const uint64_t bias = lowOnes(exponentBits - 1);
      const uint64_t exponent = style == 1 ? bias + random() % std::min<uint64_t>(bias, 66) : bias - 4 + random() % 9;
      lane = (lane & ~(lowOnes(exponentBits) << type.fractionBits)) | exponent << type.fractionBits;
      if (random() % 3 == 0) lane &= ~lowOnes(random() % type.fractionBits);
    }
    value |= (lane & lowOnes(type.laneBits)) << at;
  }
  return value;
}

/// The row's own cases, combinations of edge values, then seeded values up to a whole number of blocks.
std::vector<Inputs> inputTuples(const Row& row, uint32_t randomCases, std::mt19937_64& random) {
  std::vector<std::vector<uint64_t>> edges;
  size_t combinations = 1;
  for (const Ty type : row.inputs) combinations *= edges.emplace_back(edgeValues(type)).size();
  std::vector<Inputs> tuples = row.cases;
  for (size_t index = 0; index < std::min(combinations, kMaxEdgeTuples); ++index) {
    size_t digits = combinations <= kMaxEdgeTuples ? index : random() % combinations;
    Inputs& tuple = tuples.emplace_back();
    for (size_t i = 0; i < edges.size(); digits /= edges[i++].size()) tuple[i] = edges[i][digits % edges[i].size()];
  }
  const size_t total = llvm::alignTo(tuples.size() + randomCases, kTableBlock);
  while (tuples.size() < total) {
    Inputs& tuple = tuples.emplace_back();
    for (size_t i = 0; i < edges.size(); ++i) tuple[i] = seededValue(row.inputs[i], random);
  }
  return tuples;
}

/// One copy of a row's statements: the inputs in the masks are immediates or parameters instead of loaded values.
struct RowVariant {
  uint8_t immediates = 0;
  uint8_t parameters = 0;
  Inputs values{};
};

struct RowPlan {
  const Row* row;
  std::string kernel;
  std::vector<Inputs> tuples;
  std::vector<RowVariant> variants;
};

RowPlan planRow(const Row& row, size_t index, uint32_t randomCases) {
  std::seed_seq seed(row.ptx.begin(), row.ptx.end());
  std::mt19937_64 random(seed);
  RowPlan plan = {&row, fmt::format("row{}", index), inputTuples(row, randomCases, random), {RowVariant{}}};
  const auto all = static_cast<uint8_t>(lowOnes(row.inputs.size()));
  const auto addImmediates = [&](uint8_t mask, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      const Inputs& values = plan.tuples[random() % plan.tuples.size()];
      if (mask != all || !row.defined || row.defined(values)) plan.variants.push_back({mask, 0, values});
    }
  };
  for (size_t i = 0; i < row.inputs.size() && all > 1; ++i) {
    if ((row.immediates >> i & 1) != 0 && row.inputs[i] != Ty::Pred) addImmediates(1 << i, kImmediatesPerInput);
  }
  if (all != 0 && (row.immediates & all) == all) addImmediates(all, kFoldedTuples);
  if (row.uniform) {
    plan.variants.push_back({.parameters = all});
    for (size_t i = 0; i < row.inputs.size() && all > 1; ++i) plan.variants.push_back({0, uint8_t(1 << i)});
  }
  return plan;
}

std::string loadStatement(Ty ty, std::string_view reg, std::string_view space, std::string_view address) {
  if (ty != Ty::Pred) return fmt::format("  ld.{}.{} {}, [{}];\n", space, operandType(ty).reg, reg, address);
  return fmt::format("  ld.{}.b32 %word, [{}];\n  setp.ne.u32 {}, %word, 0;\n", space, address, reg);
}

std::string variantStatements(const Row& row, const RowVariant& variant) {
  std::string text;
  std::array<std::string, 5> names = {"%result"};
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    const Ty ty = row.inputs[i];
    std::string& name = names.at(i + 1);
    name = fmt::format("%{}{}", (variant.parameters >> i & 1) != 0 ? "parameter" : "input", i);
    if ((variant.immediates >> i & 1) == 0) continue;
    const uint64_t value = variant.values[i];
    if (ty == Ty::F32 || ty == Ty::F64) {
      name = ty == Ty::F32 ? fmt::format("0f{:08X}", value) : fmt::format("0d{:016X}", value);
    } else if (ty == Ty::Pred || operandType(ty).fractionBits != 0) {  // These have no literal as an operand.
      name = fmt::format("%constant{}", i);
      text += fmt::format("mov.{} {}, {}; ", operandType(ty).reg, name, value);
    } else {
      name = fmt::format("0x{:x}", value);
    }
  }
  for (size_t at = 0; at < row.ptx.size(); ++at) {
    const bool isOperand = row.ptx[at] == '%' && row.ptx[at + 1] >= '0' && row.ptx[at + 1] <= '4';
    text += isOperand ? names.at(row.ptx[++at] - '0') : std::string(1, row.ptx[at]);
  }
  return text;
}

/// Thread t reads tuple t and writes one 64-bit slot per variant.
std::string rowKernel(const RowPlan& plan) {
  const Row& row = *plan.row;
  std::string text = fmt::format(
      ".visible .entry {}(.param .u64 inputs, .param .u64 outputs, .param .b64 p0, .param .b64 p1, .param .b64 p2, "
      ".param .b64 p3) {{\n  .reg .b32 %word, %thread;\n  .reg .b64 %from, %to;\n  .reg .{} %result;\n"
      "  mov.u32 %word, %ctaid.x;\n  mov.u32 %thread, %tid.x;\n  mad.lo.u32 %thread, %word, {}, %thread;\n"
      "  ld.param.u64 %from, [inputs];\n  mad.wide.u32 %from, %thread, {}, %from;\n"
      "  ld.param.u64 %to, [outputs];\n  mad.wide.u32 %to, %thread, {}, %to;\n",
      plan.kernel, operandType(row.result).reg, kTableBlock, sizeof(Inputs), plan.variants.size() * 8);
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    const Ty ty = row.inputs[i];
    text += fmt::format("  .reg .{0} %input{1}, %parameter{1}, %constant{1};\n", operandType(ty).reg, i);
    text += loadStatement(ty, fmt::format("%input{}", i), "global", fmt::format("%from+{}", i * 8));
    if (row.uniform) text += loadStatement(ty, fmt::format("%parameter{}", i), "param", fmt::format("p{}", i));
  }
  for (size_t index = 0; index < plan.variants.size(); ++index) {
    text += fmt::format("  {{ {} }}\n", variantStatements(row, plan.variants[index]));
    text += row.result == Ty::Pred
                ? fmt::format("  selp.u32 %word, 1, 0, %result;\n  st.global.b32 [%to+{}], %word;\n", index * 8)
                : fmt::format("  st.global.{} [%to+{}], %result;\n", operandType(row.result).reg, index * 8);
  }
  return text + "  ret;\n}\n";
}

/// Runs tuples through every cubin, and reports each compiler at most once per row.
class RowJudge {
 public:
  RowJudge(const RowPlan& plan, const Compiled& module, const TableOptions& options)
      : plan_(plan), row_(*plan.row), module_(module), options_(options) {}

  void check(const std::vector<Inputs>& tuples, const Inputs& parameters) {
    const size_t slots = tuples.size() * plan_.variants.size();
    const auto block = static_cast<uint32_t>(std::min(tuples.size(), kTableBlock));
    sim::Launch launch = {.kernel = plan_.kernel,
                          .grid = {static_cast<uint32_t>(tuples.size() / block)},
                          .block = {block},
                          .arguments = {buffer(tuples), zeros<uint64_t>(slots)}};
    for (const uint64_t parameter : parameters) launch.arguments.push_back(scalar(parameter));
    expect(tuples, parameters);
    for (const sim::MufuMode mode : options_.mufu) {
      const std::vector<Run> runs = module_.runAllowingFaults(launch, {.mufu = mode});
      for (const Run& run : runs) {
        if (std::ranges::find(reported_, run.compiler) != reported_.end()) continue;
        std::string problem = run.outcome.fault ? run.outcome.fault->message : firstWrongValue(run);
        if (problem.empty() && options_.sameAsPtxas) problem = firstDisagreement(run, runs);
        if (!problem.empty()) reported_.push_back(run.compiler);
        INFO(run.compiler << ", " << plan_.kernel << ", MUFU mode " << int(mode) << ": " << row_.ptx);
        INFO(problem);
        CHECK(problem.empty());
      }
    }
  }

 private:
  struct Expectation {
    Inputs inputs;
    std::optional<uint64_t> want;
  };

  void expect(const std::vector<Inputs>& tuples, const Inputs& parameters) {
    expected_.clear();
    const uint64_t mask = lowOnes(operandType(row_.result).bits);
    for (const Inputs& tuple : tuples) {
      for (const RowVariant& variant : plan_.variants) {
        Expectation& slot = expected_.emplace_back(Expectation{tuple});
        for (size_t i = 0; (variant.immediates | variant.parameters) >> i != 0; ++i) {
          if ((variant.immediates >> i & 1) != 0) slot.inputs[i] = variant.values[i];
          if ((variant.parameters >> i & 1) != 0) slot.inputs[i] = parameters[i];
        }
        if (!row_.defined || row_.defined(slot.inputs)) slot.want = row_.host(slot.inputs) & mask;
      }
    }
  }

  std::string describe(size_t slot, uint64_t got, std::string_view source, uint64_t want) const {
    const RowVariant& variant = plan_.variants[slot % plan_.variants.size()];
    std::string text =
        fmt::format("got {:#x}, {} {:#x}; thread {}, inputs", got, source, want, slot / plan_.variants.size());
    for (size_t i = 0; i < row_.inputs.size(); ++i) {
      text += fmt::format(" {:#x}{}{}", expected_[slot].inputs[i], (variant.immediates >> i & 1) != 0 ? "(imm)" : "",
                          (variant.parameters >> i & 1) != 0 ? "(param)" : "");
    }
    return text;
  }

  std::string firstWrongValue(const Run& run) const {
    const std::vector<uint64_t> results = run.buffer<uint64_t>(1);
    for (size_t slot = 0; slot < results.size(); ++slot) {
      const auto& [inputs, want] = expected_[slot];
      if (!want || (row_.accept ? row_.accept(results[slot], *want, inputs) : results[slot] == *want)) continue;
      if (row_.ptxasIsWrong && run.compiler.starts_with("ptxas") && row_.ptxasIsWrong(inputs)) continue;
      return describe(slot, results[slot], "the host gives", *want);
    }
    return "";
  }

  std::string firstDisagreement(const Run& run, const std::vector<Run>& runs) const {
    const auto reference =
        std::ranges::find(runs, run.compiler.ends_with("O0") ? "ptxas-O0" : "ptxas-O3", &Run::compiler);
    if (reference == runs.end() || reference->outcome.fault) return "";
    const std::vector<uint64_t> got = run.buffer<uint64_t>(1);
    const std::vector<uint64_t> want = reference->buffer<uint64_t>(1);
    for (size_t slot = 0; slot < got.size(); slot += plan_.variants.size()) {
      if (expected_[slot].want && got[slot] != want[slot]) return describe(slot, got[slot], "ptxas gives", want[slot]);
    }
    return "";
  }

  const RowPlan& plan_;
  const Row& row_;
  const Compiled& module_;
  const TableOptions& options_;
  std::vector<Expectation> expected_;
  std::vector<std::string> reported_;
};

}  // namespace

void checkRows(const std::vector<Row>& rows, const TableOptions& options) {
  const char* filter = std::getenv("PTXNG_ROWS");
  std::vector<RowPlan> plans;
  std::string ptx;
  for (const Row& row : rows) {
    if (filter != nullptr && row.ptx.find(filter) == std::string::npos) continue;
    ptx += rowKernel(plans.emplace_back(planRow(row, plans.size(), options.randomCases)));
  }
  if (plans.empty()) return;
  const Compiled module(ptx, options.compile);
  for (const RowPlan& plan : plans) {
    RowJudge judge(plan, module, options);
    const size_t count = plan.tuples.size();
    judge.check(plan.tuples, plan.tuples.back());
    for (size_t launch = 0; plan.row->uniform && launch < kUniformLaunches; ++launch) {
      judge.check({plan.tuples.end() - 4, plan.tuples.end()}, plan.tuples[launch * 131 % count]);
    }
  }
}

Accept withinUlps(Ty type, uint64_t ulps) {
  return [format = operandType(type), ulps](uint64_t got, uint64_t want, In) {
    const uint64_t sign = uint64_t{1} << (format.laneBits - 1);
    const uint64_t infinity = sign - (uint64_t{1} << format.fractionBits);
    for (uint32_t at = 0; at < format.bits; at += format.laneBits) {
      const uint64_t a = got >> at & (sign - 1);
      const uint64_t b = want >> at & (sign - 1);
      const bool sameSign = ((got ^ want) >> at & sign) == 0;
      if (a > infinity && b > infinity) continue;
      if (a > infinity || b > infinity || (ulps == 0 && !sameSign)) return false;
      if ((sameSign ? std::max(a, b) - std::min(a, b) : a + b) > ulps) return false;
    }
    return true;
  };
}

}  // namespace ptxng::test
