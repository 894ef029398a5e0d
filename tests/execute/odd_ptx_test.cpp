// What only old or hand-written PTX has, and what ptxas takes beyond the manual.
#include <fmt/format.h>

#include <catch2/catch.hpp>

#include "common/environment.h"
#include "execute/harness.h"

namespace ptxng::test {
namespace {

/// Runs `k` in one thread, on a buffer that starts as `input`.
void checkOddModule(const std::string& ptx, std::vector<uint32_t> input, const std::vector<uint32_t>& expected,
                    const CompileOptions& options = {}) {
  INFO(ptx);
  input.resize(expected.size());
  for (const Run& run : Compiled(ptx, options).run({.kernel = "k", .block = {1}, .arguments = {buffer(input)}})) {
    INFO(run.compiler);
    CHECK(run.buffer<uint32_t>(0) == expected);
  }
}

TEST_CASE("registers and local variables outside functions are shared by all of them", "[odd]") {
  checkOddModule(R"(.version 2.3
    .target sm_20
    .address_size 64
    .reg .u32 count, %s<2>;
    .reg .v2 .u64 wide;
    .reg .pred flag;
    .local .u32 history[4];
    .func step() {
      .reg .u64 place;
      .reg .u32 own;
      mov.u64 place, history;
      mad.wide.u32 place, count, 4, place;
      mul.lo.u32 own, %s1, 3;
      st.local.u32 [place], own;
      add.u32 %s1, own, 1;
      add.u32 count, count, 1;
      add.u64 wide.y, wide.y, wide.x;
      setp.lt.u32 flag, count, 3;
      ret;
    }
    .func twice() { call step; @flag call step; ret; }
    .entry k(.param .u64 p) {
      .reg .u64 out;
      .reg .u32 a, b;
      ld.param.u64 out, [p];
      ld.global.u32 %s1, [out];
      mov.u32 count, 0;
      mov.v2.u64 wide, {0x80000000, 1};
    again:
      call twice;
      @flag bra again;
      ld.local.u32 a, [history];
      ld.local.u32 b, [history+8];
      st.global.v4.u32 [out], {count, %s1, a, b};
      st.global.u64 [out+16], wide.y;
    })",
                 {5}, {3, 148, 15, 147, 0x80000001, 1},
                 {.oursOnly = true});  // Without the ABI ptxas has no stack frame, which the emulator insists on.
}

TEST_CASE("PTX 1.3 declares parameters in the body, and implies modifiers", "[odd]") {
  checkOddModule(R"(.version 1.3
    .target sm_13
    .global .f32 four = 4.0;
    .entry k {
      .reg .u64 out;
      .param .u64 p;
      .reg .f32 f<4>;
      .reg .f64 d;
      ld.param.u64 out, [p];
      ld.global.f32 f0, [four];
      sqrt.f32 f1, f0;
      div.f32 f2, f1, f0;
      ex2.f32 f3, f0;
      st.global.v4.f32 [out], {f0, f1, f2, f3};
      cvt.f64.f32 d, f0;
      sqrt.f64 d, d;
      mad.f64 d, d, d, d;
      div.f64 d, d, 4.0;
      st.global.f64 [out+16], d;
    })",
                 {}, {0x40800000, 0x40000000, 0x3f000000, 0x41800000, 0, 0x3ff80000});
}

TEST_CASE("sm_1x flushes subnormal singles, and keeps its doubles", "[odd]") {
  const auto target = GENERATE(as<std::string>(), "sm_12, map_f64_to_f32", "sm_13", "sm_20");
  const bool flushes = target != "sm_20";
  checkOddModule(fmt::format(R"(.version 2.0
    .target {}
    .entry k(.param .u64 p) {{
      .reg .u64 out;
      .reg .f32 tiny, sum, larger;
      .reg .u32 positive, rounded;
      .reg .f64 d;
      ld.param.u64 out, [p];
      ld.global.f32 tiny, [out];
      ld.global.f64 d, [out+16];
      add.f32 sum, tiny, tiny;
      max.f32 larger, tiny, 0f00000000;
      set.gt.u32.f32 positive, tiny, 0f00000000;
      cvt.rpi.u32.f32 rounded, tiny;
      add.f64 d, d, d;
      st.global.v2.f32 [out], {{sum, larger}};
      st.global.v2.u32 [out+8], {{positive, rounded}};
      st.global.f64 [out+16], d;
    }})",
                             target),
                 {3, 0, 0, 0, 1, 0x3ff00000},
                 {flushes ? 0U : 6U, flushes ? 0U : 3U, flushes ? 0 : ~0U, flushes ? 0U : 1U, 1, 0x40000000});
}

TEST_CASE("a body may declare functions and aliases, and change the target", "[odd]") {
  if (testedSm() < 90) return;
  checkOddModule(R"(.version 8.0
    .target sm_70
    .address_size 64
    .entry k(.param .u64 p) {
      .reg .u64 out;
      .reg .u32 a, b;
      ld.param.u64 out, [p];
      ld.global.u32 a, [out];
      { .func (.reg .u32 r) triple(.reg .u32 x); }
      .func (.reg .u32 r) thrice(.reg .u32 x);
      .alias thrice, triple;
      call (a), triple, (a);
      call (b), thrice, (a);
      .target sm_90
      min.relu.s32 b, b, 40;
      st.global.v2.u32 [out], {a, b};
    }
    .func (.reg .u32 r) triple(.reg .u32 x) { mul.lo.u32 r, x, 3; ret; })",
                 {5}, {15, 40});
}

TEST_CASE("forms beyond the manual compute what they do under ptxas", "[odd]") {
  struct Row {
    std::string_view code;
    uint32_t result;
  };
  // a is 0x3c004200 (the halves 1 and 3), b is 7, and d is b:a.
  const Row row = GENERATE(values<Row>({
      {"setp.gt.f16x2 q, a, b; setp.eq.and.f16x2 q, a, a, q; selp.u32 r, 11, 22, q;", 11},
      {"vadd.u32.u32.u32 r, a.b1, b, a;", 0x49},
      {"cvt.pack.sat.u16.s32 d, d, b; cvt.u32.u64 r, d;", 0xffff0007},
      {"cvt.rn.f16x2.f32 d, 1.0, 2.0; cvt.u32.u64 r, d;", 0x3c004000},
      {"cvt.u16.u8 h2, b; mov.b32 r, h2;", 7},
      {"add.rn.bf16x2 r, {a}, a;", 0x3c804280},
      {"cvt.u16.u32 h, b; add.cc.u32 r, a, -1; addc.u16 h, h, h; cvt.u32.u16 r, h;", 15},
      {"cvt.u16.u32 h, b; add.cc.u32 r, a, -1; madc.lo.u16 h, h, h, h; cvt.u32.u16 r, h;", 57},
      {"rcp.rn.ftz.f64 d, 0d7fe0000000000000; mov.b64 {_, r}, d;", 0x00080000},
      {"mov.u32 u, b; st.shared.v2.f32 [s], {u, u}; ld.shared.u32 r, [s+4];", 7},
      {"st.shared.u32 [s+4], b; add.u32 r, s+1, 3; ld.shared.u32 r, [r];", 7},
      {"st.shared.u32 [s+4], a; mov.u16 h, 1; ld.shared.u32 r, s[h];", 0x3c004200},
      {"st.shared.u32 s[%laneid+1], b; ld.shared.u32 r, [s+4];", 7},
      {"add.u32 r, %laneid+2, b;", 9},
      {"mov.v4.u16 {h, _, _, _}, %ntid; cvt.u32.u16 r, h;", 1},
      {"mov.u64 d, 0x10000000000000003; cvt.u32.u64 r, d;", 3},
  }));
  checkOddModule(fmt::format(R"(.entry k(.param .u64 p) {{
      .shared .align 8 .u32 s[2];
      .reg .b64 out, d;
      .reg .b32 a, b, r;
      .reg .u32 u;
      .reg .b16 h;
      .reg .f16x2 h2;
      .reg .pred q;
      ld.param.u64 out, [p];
      ld.global.b64 d, [out];
      mov.b64 {{a, b}}, d;
      {}
      st.global.b32 [out], r;
    }})",
                             row.code),
                 {0x3c004200, 7}, {row.result, 7});
}

}  // namespace
}  // namespace ptxng::test
