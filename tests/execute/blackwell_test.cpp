// The instructions that came with sm_100 and sm_120, but for those of the tensor cores.
#include <fmt/core.h>

#include <array>
#include <catch2/catch.hpp>
#include <cmath>
#include <random>

#include "execute/host_float.h"

namespace ptxng::test {
namespace {

constexpr uint32_t kThreads = 256;
constexpr size_t kWordsPerThread = 8;

/// Special values, small floats with few bits set, and anything.
std::vector<uint32_t> mixedWords() {
  constexpr auto kSpecial = std::to_array<uint32_t>({0, 0x80000000, 1, 0x7f800000, 0xff800000, 0x7fffffff, 0x3f800000});
  std::mt19937 random(100);
  std::vector<uint32_t> words(kThreads * kWordsPerThread);
  for (uint32_t& word : words) {
    const uint32_t style = random() % 8;
    word = random();
    if (style == 0) word = kSpecial.at(word % kSpecial.size());
    if (style > 2) word = (word & 0x83f883c0) + 0x3d003c00;
  }
  return words;
}

/// Each statement changes some of a thread's eight words, `r0` to `r7`. `o` points to them; `x`, `y` and `z` are pairs.
Compiled compileStatements(const std::vector<std::string>& statements, const CompileOptions& options) {
  std::string ptx;
  for (size_t index = 0; index < statements.size(); ++index) {
    ptx += fmt::format(R"(.visible .entry k{}(.param .u64 words) {{
      .reg .b32 r<8>; .reg .b64 o, x, y, z; .reg .b16 g, h; .reg .b8 b;
      ld.param.u64 o, [words]; mov.u32 r0, %tid.x; mad.wide.u32 o, r0, 32, o;
      ld.global.v4.b32 {{r0, r1, r2, r3}}, [o]; ld.global.v4.b32 {{r4, r5, r6, r7}}, [o+16];
      mov.b64 x, {{r0, r1}}; mov.b64 y, {{r2, r3}}; mov.b64 z, {{r4, r5}}; mov.b32 {{g, h}}, r6;
      {};
      st.global.v4.b32 [o], {{r0, r1, r2, r3}}; ret; }}
    )",
                       index, statements[index]);
  }
  return Compiled(ptx, options);
}

sim::Launch statementLaunch(size_t index) {
  return {.kernel = fmt::format("k{}", index), .block = {kThreads}, .arguments = {buffer(mixedWords())}};
}

CompileOptions onBlackwell() { return {.only = {100, 103, 110, 120, 121}}; }

void checkAgainstPtxas(const std::vector<std::string>& statements, const CompileOptions& options = onBlackwell()) {
  const Compiled module = compileStatements(statements, options);
  for (size_t index = 0; index < statements.size(); ++index) {
    INFO(statements[index]);
    module.checkSameAsPtxas(statementLaunch(index));
  }
}

TEST_CASE("arithmetic on pairs of floats, on mixed floats and on three operands", "[blackwell]") {
  checkAgainstPtxas({"add.rz.f32x2 x, x, y; mov.b64 {r0, r1}, x", "sub.ftz.f32x2 x, x, y; mov.b64 {r0, r1}, x",
                     "mul.rm.f32x2 x, x, y; mov.b64 {r0, r1}, x", "fma.rn.f32x2 x, x, y, z; mov.b64 {r0, r1}, x",
                     "add.rn.f32.f16 r0, g, r1", "sub.rz.sat.f32.bf16 r0, g, r1", "fma.rn.f32.f16 r0, g, h, r1",
                     "fma.rz.f32.bf16 r0, g, h, r1", "min.f32 r0, r0, r1, r2", "max.NaN.abs.f32 r0, r0, r1, r2",
                     "max.ftz.f32 r0, r0, r1, r2",
                     "neg.f32 r1, r1; min.f32 r0, r0, r1; min.f32 r0, r2, r0; max.f32 r0, r0, r3",
                     "mov.b64 y, {r2, r2}; sub.rn.f32x2 x, x, y; fma.rz.f32x2 x, y, x, y; mov.b64 {r0, r1}, x",
                     "mov.b64 y, {0f40400000, 0f40400000}; mul.rn.f32x2 x, x, y; mov.b64 {r0, r1}, x"});
  checkAgainstPtxas({"redux.sync.min.f32 r0, r0, -1", "redux.sync.max.abs.NaN.f32 r0, r0, -1"}, {.only = {100, 103}});
}

TEST_CASE("a product of pairs fuses with a sum if contraction is on", "[blackwell]") {
  CompileOptions options = onBlackwell();
  options.fmad = true;
  const Compiled module = compileStatements({"mul.f32x2 x, x, y; sub.f32x2 x, z, x; mov.b64 {r0, r1}, x"}, options);
  const std::vector<uint32_t> in = mixedWords();
  for (const Run& run : module.run(statementLaunch(0))) {
    if (run.compiler.ends_with("O0")) continue;
    const std::vector<uint32_t> out = run.buffer<uint32_t>(0);
    size_t wrong = 0;
    for (size_t at = 0; at < in.size(); at += at % 2 == 0 ? 1 : kWordsPerThread - 1) {
      const float fused = std::fma(-f32(in[at]), f32(in[at + 2]), f32(in[at + 4]));
      wrong += std::isnan(fused) ? !std::isnan(f32(out[at])) : bitsOf(fused) != out[at];
    }
    INFO(run.compiler);
    CHECK(wrong == 0);
  }
}

TEST_CASE("stochastic rounding goes away from zero where the random bits carry", "[blackwell]") {
  const CompileOptions options = {.only = {100, 103}};
  std::vector<Row> rows;
  for (const std::string name : {"f16", "bf16"}) {
    const HostFormat format = hostFormat(name);
    const uint32_t cut = name == "f16" ? 13 : 16;
    const auto lane = [=](uint64_t bits, uint64_t random) {
      return format.encode(llvm::APFloat(f32(bits + random % (1U << cut))), llvm::RoundingMode::TowardZero);
    };
    const auto isNormal = [](uint64_t bits) { return std::abs(f32(bits)) >= 0x1p-14 && std::abs(f32(bits)) < 0x1p15; };
    rows.push_back({.ptx = fmt::format("cvt.rs.{}x2.f32 %0, %1, %2, %3;", name),
                    .inputs = {Ty::F32, Ty::F32, Ty::B32},
                    .host = [=](In x) { return lane(x[0], x[2] >> 16) << 16 | lane(x[1], x[2]); },
                    .defined = [=](In x) { return isNormal(x[0]) && isNormal(x[1]); },
                    .cases = {{0x3f800001, 0xbf800001, 0x1fff1ffe}, {0x3f808000, 0xc0001000, 0x80000fff}}});
  }
  // 1.0625, 2.125, 4.25 and -8.5 lie halfway between two numbers of e4m3.
  rows.push_back({.ptx = "cvt.rs.satfinite.e4m3x4.f32 %0, {0f3f880000, 0f40080000, 0f40880000, 0fc1080000}, %1;",
                  .inputs = {Ty::B32},
                  .host = [](In x) { return 0x384048d0 + (x[0] & 0x01010101); },
                  .defined = [](In x) { return x[0] == 0 || x[0] == 0xffff || x[0] == 0xffff0000; },
                  .cases = {{0}, {0xffff}, {0xffff0000}}});
  checkRows(rows, {.compile = options});
  checkAgainstPtxas(
      {"cvt.rs.relu.satfinite.f16x2.f32 r0, r0, r1, r2", "cvt.rs.satfinite.bf16x2.f32 r0, r0, r1, r2",
       "cvt.rs.satfinite.e2m1x4.f32 h, {r0, r1, r2, r3}, r4; mov.b32 r0, {h, h}",
       "cvt.rs.satfinite.relu.e2m3x4.f32 r0, {r0, r1, r2, r3}, r4",
       "cvt.rs.satfinite.e3m2x4.f32 r0, {r0, r1, r2, r3}, r4", "cvt.rs.satfinite.e5m2x4.f32 r0, {r0, r1, r2, r3}, r4"},
      options);
}

TEST_CASE("conversions of the smallest floats", "[blackwell]") {
  checkAgainstPtxas({"cvt.rn.satfinite.e2m1x2.f32 b, r0, r1; cvt.rn.f16x2.e2m1x2 r0, b",
                     "cvt.rn.satfinite.relu.e2m3x2.f32 h, r0, r1; mov.b32 r1, {h, h}; cvt.rn.f16x2.e2m3x2 r0, h",
                     "cvt.rn.satfinite.e3m2x2.f32 h, r0, r1; mov.b32 r1, {h, h}; cvt.rn.relu.f16x2.e3m2x2 r0, h",
                     "cvt.rz.satfinite.ue8m0x2.f32 h, r0, r1; mov.b32 r1, {h, h}; cvt.rn.bf16x2.ue8m0x2 r0, h",
                     "cvt.rp.ue8m0x2.bf16x2 h, r0; mov.b32 r1, {h, h}"});
}

TEST_CASE("multimem reduces bytes that are floats", "[blackwell]") {
  checkAgainstPtxas({"multimem.ld_reduce.add.e5m2x4 r0, [o]",
                     "multimem.ld_reduce.add.acc::f16.v2.e4m3x4 {r1, r0}, [o+8]",
                     "multimem.ld_reduce.min.v4.e5m2x4 {r0, r1, r2, r3}, [o+16]",
                     "multimem.ld_reduce.max.v2.e4m3x2 {g, h}, [o]; mov.b32 r0, {h, g}"});
}

TEST_CASE("accesses of 32 bytes, and stores that release later", "[blackwell]") {
  // For each of a thread's words, the one that it ends up with.
  const std::vector<std::pair<std::string, std::array<uint32_t, kWordsPerThread>>> cases = {
      {"ld.global.v8.b32 {r7, r6, r5, r4, r3, r2, r1, r0}, [o]", {7, 6, 5, 4, 4, 5, 6, 7}},
      {"st.v8.b32 [o], {r7, r6, r5, r4, r3, r2, r1, r0}", {0, 1, 2, 3, 3, 2, 1, 0}},
      {"ld.global.L2::evict_last.v4.b64 {_, x, _, y}, [o]; mov.b64 {r0, r1}, y; mov.b64 {r2, r3}, x",
       {6, 7, 2, 3, 4, 5, 6, 7}},
      {"add.s64 x, o, -4; st.global.v8.b32 [x+4], {_, _, _, _, r0, _, r1, r2}", {0, 1, 2, 3, 0, 5, 1, 2}},
      {"add.s64 x, o, -0x400000; st.global.v4.b64 [x+0x400000], {z, _, _, y}", {0, 1, 2, 3, 4, 5, 2, 3}},
      {"st.global.b32 [o+28], r0; createpolicy.fractional.L2::evict_first.b64 z; add.s64 x, o, 64;"
       "ld.global.L2::cache_hint.v8.b32 {r4, r5, r6, r7, r3, r2, r0, r1}, [x+-64], z",
       {6, 0, 5, 4, 4, 5, 6, 0}},
      {"st.async.release.gpu.global.b64 [o+16], x", {0, 1, 2, 3, 0, 1, 6, 7}},
      {"sub.s32 r5, r0, r5; red.async.release.sys.add.u32 [o+20], r5", {0, 1, 2, 3, 4, 0, 6, 7}},
      {"st.async.gpu.b64 [o+16], x", {0, 1, 2, 3, 0, 1, 6, 7}},
      {"sub.s32 r5, r0, r5; red.async.relaxed.gpu.global.add.u32 [o+20], r5", {0, 1, 2, 3, 4, 0, 6, 7}},
      {"sub.s32 r5, r0, r5; red.async.mmio.release.sys.add.s32 [o+20], r5", {0, 1, 2, 3, 4, 0, 6, 7}},
      {"mov.b64 z, {r6, r7}; sub.s64 z, x, z; red.async.mmio.release.sys.global.add.u64 [o+24], z",
       {0, 1, 2, 3, 4, 5, 0, 1}},
  };
  std::vector<std::string> statements;
  statements.reserve(cases.size());
  for (const auto& each : cases) statements.push_back(each.first);
  const Compiled module = compileStatements(statements, onBlackwell());
  const std::vector<uint32_t> words = mixedWords();
  for (size_t index = 0; index < cases.size(); ++index) {
    std::vector<uint32_t> expected(words.size());
    for (size_t at = 0; at < words.size(); ++at)
      expected[at] = words[at - at % kWordsPerThread + cases[index].second.at(at % kWordsPerThread)];
    for (const Run& run : module.run(statementLaunch(index))) {
      INFO(run.compiler << ": " << statements[index]);
      CHECK((run.buffer<uint32_t>(0) == expected));
    }
  }
}

}  // namespace
}  // namespace ptxng::test
