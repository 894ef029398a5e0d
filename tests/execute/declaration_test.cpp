// Addresses and parameters that only the loader or the linker can give meaning to.
#include <fmt/format.h>

#include <catch2/catch.hpp>

#include "common/environment.h"
#include "execute/harness.h"

namespace ptxng::test {
namespace {

/// Runs the kernel `k` on `words`, in a whole program and linked from an object.
void checkWholeAndLinked(std::string_view ptx, const std::vector<uint32_t>& words,
                         const std::vector<uint32_t>& expected, bool oursOnly = false) {
  for (const bool linked : {false, true}) {
    const Compiled module(ptx, {.oursOnly = oursOnly, .linked = linked});
    for (const Run& run : module.run({.kernel = "k", .arguments = {buffer(words)}})) {
      INFO(run.compiler << (linked ? " -c" : ""));
      CHECK(run.buffer<uint32_t>(0) == expected);
    }
  }
}

TEST_CASE("A kernel's address is the same in code and in data", "[declarations]") {
  checkWholeAndLinked(R"(.visible .entry first() { ret; } .visible .entry second() { ret; }
    .global .u64 table[2] = {first, second}; .const .u64 favourite = second; .global .u8 lowest[1] = {0xff(second)};
    .visible .entry k(.param .u64 out) { .reg .b64 o, a, b, c; .reg .b32 r<4>, low;
      ld.param.u64 o, [out]; mov.u64 a, first; mov.u64 b, second;
      ld.global.u64 c, [table]; set.eq.u32.u64 r0, a, c; set.eq.u32.u64 r1, b, c;
      ld.const.u64 c, [favourite]; set.eq.u32.u64 r2, b, c;
      ld.global.u8 r3, [lowest]; cvt.u32.u64 low, b; and.b32 low, low, 255; set.eq.u32.u32 r3, r3, low;
      st.global.v4.u32 [o], {r0, r1, r2, r3}; ret; })",
                      {7, 7, 7, 7}, {~0U, 0, ~0U, ~0U});
}

TEST_CASE("A narrow initialiser holds the low part of an address, and spares its neighbour", "[declarations]") {
  checkWholeAndLinked(R"(.global .u32 target; .global .u32 pair[2] = {generic(target), 9};
    .visible .entry k(.param .u64 out) { .reg .b64 o, a; .reg .b32 r<2>, low;
      ld.param.u64 o, [out]; cvta.global.u64 a, target; cvt.u32.u64 low, a; ld.global.u32 r0, [pair];
      ld.global.u32 r1, [pair+4]; set.eq.u32.u32 r0, r0, low; st.global.v2.u32 [o], {r0, r1}; ret; })",
                      {0, 0}, {~0U, 9}, true);
}

TEST_CASE("A .ptr .const parameter points to global memory, and so do constants beside it", "[declarations]") {
  if (testedSm() < 90) return;
  checkWholeAndLinked(R"(.const .u32 gains[2] = {3, 5};
    .visible .entry k(.param .u64 .ptr .const .align 4 words) { .reg .b64 w, g; .reg .b32 r<3>; .reg .pred p;
      ld.param.u64 w, [words]; ld.const.u32 r0, [w+4]; ld.const.u32 r1, [gains];
      setp.eq.u32 p, r0, 20; mov.u64 g, gains; selp.b64 g, g, w, p; ld.const.u32 r2, [g+4];
      mad.lo.u32 r0, r0, r1, r2; st.global.u32 [w], r0; ret; })",
                      {10, 20}, {65, 20});
}

TEST_CASE("Before sm_90 a .ptr .const parameter names a bank, and so do addresses of constants", "[declarations]") {
  const std::string ptx = R"(.const .u32 first = 1; .const .u32 gains[2] = {3, 5};
    .visible .entry k(.param .u64 .ptr .const .align 8 words, .param .u64 out) { .reg .b64 w, g, o; .reg .b32 r<6>; .reg .pred p;
      ld.param.u64 w, [words]; ld.const.v2.u32 {r0, r1}, [w]; ld.const.u32 r2, [gains]; ld.const.u32 r5, [first];
      setp.eq.u32 p, r0, 10; mov.u64 g, gains; add.s64 o, g, 4; ld.const.u8 r4, [o];
      selp.b64 g, g, w, p; ld.const.u32 r3, [g+4]; mad.lo.u32 r2, r2, r4, r5;
      ld.param.u64 o, [out]; st.global.v4.u32 [o], {r0, r1, r2, r3}; ret; })";
  // With -c, ptxas leaves a variable's offset out of its address.
  const bool linked = GENERATE(false, true);
  const Compiled module(ptx, {.oursOnly = linked, .linked = linked, .only = {80, 75, 86, 87, 88, 89}});
  for (const uint32_t first : {10, 11}) {
    for (const Run& run :
         module.run({.kernel = "k", .arguments = {buffer<uint32_t>({first, 20}), zeros<uint32_t>(4)}})) {
      INFO(run.compiler);
      CHECK(run.buffer<uint32_t>(1) == std::vector<uint32_t>{first, 20, 16, first == 10 ? 5U : 20U});
    }
  }
}

TEST_CASE("An argument can be written and read at any offset", "[declarations]") {
  checkWholeAndLinked(R"(.func (.reg .b32 r) middle(.param .align 4 .b8 packed[8]) { ld.param.u32 r, [packed+2]; ret; }
    .visible .entry k(.param .u64 out) { .reg .b64 o; .reg .b32 r; .param .align 4 .b8 a[8];
      ld.param.u64 o, [out]; ld.global.u32 r, [o]; st.param.v2.u32 [a], {0, -1}; st.param.u32 [a+1], r;
      call (r), middle, (a); st.global.u32 [o], r; ret; })",
                      {0x44332211}, {0xff443322}, true);
}

TEST_CASE("A kernel can call the driver's functions for graphs and aligned blocks", "[declarations]") {
  const std::string ptx = R"(.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
    .extern .func (.param .b64 block) __cuda_syscall_aligned_malloc(.param .b64 size, .param .b64 alignment);
    .visible .entry k(.param .u64 out) { .reg .b64 o, b; .reg .b32 r; .param .b64 x, y, z; .param .b32 v;
      st.param.b64 [x], 64; st.param.b64 [y], 64; call (z), __cuda_syscall_aligned_malloc, (x, y); ld.param.b64 b, [z];
      ld.param.u64 o, [out]; ld.global.u32 r, [o]; st.volatile.u32 [b+60], r;
      { .param .b64 h; st.param.b64 [h], 0x500000006; st.param.b32 [v], r; call cudaGraphSetConditional, (h, v); }
      ld.volatile.u32 r, [b+60]; st.global.u32 [o+4], r; ret; })";
  checkWholeAndLinked(ptx, {7, 0}, {7, 7});
  for (const Run& run : Compiled(ptx).run({.kernel = "k", .arguments = {buffer<uint32_t>({7, 0})}})) {
    REQUIRE(run.outcome.regions.size() == 1);
    CHECK(run.outcome.regions[0].name == "cudaGraphSetConditional 0x6 0x5 0x7");
  }
}

}  // namespace
}  // namespace ptxng::test
