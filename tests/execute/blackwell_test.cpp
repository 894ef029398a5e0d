// The instructions that came with sm_100 and sm_120. These tests run only if PTXNG_ARCH names such an architecture.
#include <fmt/core.h>

#include <array>
#include <catch2/catch.hpp>
#include <random>

#include "common/environment.h"
#include "execute/harness.h"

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
void checkAgainstPtxas(const std::vector<std::string>& statements) {
  if (testedSm() < 100) return;
  std::string ptx = ".version 8.8\n.target sm_90a\n.address_size 64\n";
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
  const Compiled module(ptx);
  for (size_t index = 0; index < statements.size(); ++index) {
    INFO(statements[index]);
    module.checkSameAsPtxas(
        {.kernel = fmt::format("k{}", index), .block = {kThreads}, .arguments = {buffer(mixedWords())}});
  }
}

TEST_CASE("arithmetic on pairs of floats, on mixed floats and on three operands", "[blackwell]") {
  checkAgainstPtxas({"add.rz.f32x2 x, x, y; mov.b64 {r0, r1}, x", "sub.ftz.f32x2 x, x, y; mov.b64 {r0, r1}, x",
                     "mul.rm.f32x2 x, x, y; mov.b64 {r0, r1}, x", "fma.rn.f32x2 x, x, y, z; mov.b64 {r0, r1}, x",
                     "add.rn.f32.f16 r0, g, r1", "sub.rz.sat.f32.bf16 r0, g, r1", "fma.rn.f32.f16 r0, g, h, r1",
                     "fma.rz.f32.bf16 r0, g, h, r1", "min.f32 r0, r0, r1, r2", "max.NaN.abs.f32 r0, r0, r1, r2",
                     "max.ftz.f32 r0, r0, r1, r2", "redux.sync.min.f32 r0, r0, -1",
                     "redux.sync.max.abs.NaN.f32 r0, r0, -1"});
}

TEST_CASE("conversions of the smallest floats", "[blackwell]") {
  checkAgainstPtxas({"cvt.rn.satfinite.e2m1x2.f32 b, r0, r1; cvt.rn.f16x2.e2m1x2 r0, b",
                     "cvt.rn.satfinite.relu.e2m3x2.f32 h, r0, r1; mov.b32 r1, {h, h}; cvt.rn.f16x2.e2m3x2 r0, h",
                     "cvt.rn.satfinite.e3m2x2.f32 h, r0, r1; mov.b32 r1, {h, h}; cvt.rn.relu.f16x2.e3m2x2 r0, h",
                     "cvt.rz.satfinite.ue8m0x2.f32 h, r0, r1; mov.b32 r1, {h, h}; cvt.rn.bf16x2.ue8m0x2 r0, h",
                     "cvt.rp.ue8m0x2.bf16x2 h, r0; mov.b32 r1, {h, h}"});
}

TEST_CASE("accesses of 32 bytes", "[blackwell]") {
  checkAgainstPtxas({"ld.global.v8.b32 {r7, r6, r5, r4, r3, r2, r1, r0}, [o]",
                     "st.global.v8.b32 [o], {r7, r6, r5, r4, r3, r2, r1, r0}",
                     "ld.global.v4.b64 {_, x, _, y}, [o]; mov.b64 {r0, r1}, y; mov.b64 {r2, r3}, x"});
}

TEST_CASE("products of small floats", "[blackwell]") {
  const std::string sums = "and.b32 r0, r0, 0x1b1b1b1b; and.b32 r1, r1, 0x1b1b1b1b; and.b32 r2, r2, 0x1b1b1b1b; ";
  const std::string operands =
      ".f32 {r0, r1, r2, r3}, {r0, r1, r2, r0}, {r1, r2}, {0f3f800000, 0f00000000, 0f00000000, 0f00000000}";
  std::vector<std::string> statements;
  for (const char* types : {"e4m3.e5m2", "e3m2.e2m1", "e2m3.e4m3"})
    statements.push_back(sums + "mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32." + types + operands);
  if (testedSm() >= 120) checkAgainstPtxas(statements);
}

}  // namespace
}  // namespace ptxng::test
