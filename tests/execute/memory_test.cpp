#include <fmt/format.h>

#include <catch2/catch.hpp>

#include "execute/harness.h"
#include "execute/table.h"

namespace ptxng::test {
namespace {

/// Runs `body` in one thread with a buffer at %out, and checks the words that it leaves there.
void checkWords(std::string_view declarations, std::string_view body, const std::vector<uint32_t>& expected) {
  const Compiled module(fmt::format(R"({}
    .visible .entry k(.param .u64 out, .param .align 4 .b8 pack[12]) {{
      .reg .b64 %out, %d<4>; .reg .b32 %r<8>; .reg .b16 %h<4>; .reg .pred %p<4>;
      ld.param.u64 %out, [out];
      {}
      ret;
    }})",
                                    declarations, body));
  sim::Argument pack = buffer(std::vector<uint32_t>{0x8081f2f3, 22, 33});
  pack.isBuffer = false;
  for (const Run& run : module.run({.kernel = "k", .arguments = {zeros<uint32_t>(expected.size()), pack}})) {
    INFO(run.compiler);
    CHECK(run.buffer<uint32_t>(0) == expected);
  }
}

TEST_CASE("memory: each width and sign comes back from local memory, directly and generically", "[memory]") {
  std::vector<Row> rows;
  for (const std::string space : {".local", ""}) {
    const std::string setup =
        fmt::format(".local .align 16 .b8 m[32]; .reg .b64 a; .reg .b32 w<4>; {} a, m; st{}.v2.u64 [a], {{%1, %2}};",
                    space.empty() ? "cvta.local.u64" : "mov.u64", space);
    const auto add = [&](std::string_view text, const std::function<uint64_t(In)>& host) {
      rows.push_back(
          {setup + fmt::format(fmt::runtime(text), fmt::arg("s", space)), Ty::B64, {Ty::B64, Ty::B64}, host});
    };
    add("ld{s}.s8 %0, [a+1];", [](In x) { return static_cast<int8_t>(x[0] >> 8); });
    add("ld{s}.u8 %0, [a+15];", [](In x) { return x[1] >> 56; });
    add("ld{s}.s16 %0, [a+6];", [](In x) { return static_cast<int16_t>(x[0] >> 48); });
    add("ld{s}.u16 %0, [a+8];", [](In x) { return x[1] & 0xffff; });
    add("ld{s}.s32 %0, [a+4];", [](In x) { return static_cast<int32_t>(x[0] >> 32); });
    add("ld{s}.v4.u32 {{w0, _, w2, w3}}, [a]; mov.b64 %0, {{w3, w0}};", [](In x) { return x[0] << 32 | x[1] >> 32; });
    add("ld{s}.v4.s8 {{w0, w1, w2, w3}}, [a]; add.s32 w0, w0, w3; mov.b64 %0, {{w0, 0}};",
        [](In x) { return static_cast<uint32_t>(static_cast<int8_t>(x[0]) + static_cast<int8_t>(x[0] >> 24)); });
    add("st{s}.u8 [a+2], %2; st{s}.u16 [a+4], %2; ld{s}.u64 %0, [a];",
        [](In x) { return (x[0] & 0xffff0000ff00ffff) | (x[1] & 0xff) << 16 | (x[1] & 0xffff) << 32; });
    add("mov.b64 {{w0, w1}}, %2; st{s}.v4.u8 [a], {{w1, 7, w0, w1}}; ld{s}.u32 %0, [a];",
        [](In x) { return (x[1] >> 32 & 0xff) * 0x1000001 | 0x700 | (x[1] & 0xff) << 16; });
  }
  checkRows(rows);
}

TEST_CASE("memory: variables in every space, by name, by address and generically", "[memory]") {
  checkWords(
      ".global .u32 g[4] = {1, 2, 3, 4}; .const .u32 c[16000] = {5, 6, 7}; .global .u64 pointer = generic(g) + 8;",
      R"(.shared .align 16 .u32 s[4];
      ld.global.u32 %r0, [g+4]; st.global.u32 [%out], %r0;
      ld.global.u64 %d0, [pointer]; ld.u32 %r1, [%d0]; st.global.u32 [%out+4], %r1;
      mov.u64 %d0, c; mad.wide.u32 %d0, %r0, 4, %d0; ld.const.u32 %r1, [%d0+-4]; st.global.u32 [%out+8], %r1;
      ld.const.u32 %r1, [%d0+60000]; ld.const.u32 %r2, [c+60000]; add.s32 %r1, %r1, %r2; st.global.u32 [%out+12], %r1;
      cvta.const.u64 %d0, %d0; ld.u32 %r1, [%d0]; st.global.u32 [%out+16], %r1;
      cvta.to.const.u64 %d0, %d0; ld.const.u32 %r1, [%d0+-8]; st.global.u32 [%out+20], %r1;
      st.shared.v4.u32 [s], {8, 9, 10, %r0}; cvta.shared.u64 %d1, s; ld.u32 %r1, [%d1+4]; st.global.u32 [%out+24], %r1;
      cvta.to.shared.u64 %d2, %d1; cvt.u32.u64 %r2, %d2; ld.volatile.shared.u32 %r1, [%r2+12]; st.global.u32 [%out+28], %r1;
      ld.u32 %r1, [s+8]; st.global.u32 [%out+32], %r1;)",
      {2, 3, 6, 0, 7, 5, 9, 2, 10});
}

TEST_CASE("memory: kernel parameters at an offset, through a register and generically", "[memory]") {
  checkWords("", R"(
      ld.param.s8 %r0, [pack+1]; st.global.u32 [%out], %r0;
      ld.param.v2.u16 {%r0, %r1}, [pack]; st.global.u32 [%out+4], %r1;
      mov.u32 %r2, %ntid.x; mov.u64 %d0, pack; mad.wide.u32 %d0, %r2, 4, %d0;
      ld.param.u32 %r0, [%d0+4]; st.global.u32 [%out+8], %r0;
      cvta.param.u64 %d1, %d0; ld.u32 %r0, [%d1]; st.global.u32 [%out+12], %r0;)",
             {0xfffffff2, 0x8081, 33, 22});
}

TEST_CASE("memory: isspacep tells the windows apart, and aligned locals are aligned", "[memory]") {
  std::string body =
      ".shared .u32 s; .local .align 64 .u32 l; cvta.shared.u64 %d0, s; cvta.local.u64 %d1, l; mov.b64 %d2, %out;";
  size_t offset = 0;
  for (const char* space : {"shared", "local", "global"}) {
    for (int pointer = 0; pointer < 3; ++pointer, offset += 4) {
      body += fmt::format("isspacep.{} %p0, %d{}; selp.u32 %r0, 1, 0, %p0; st.global.u32 [%out+{}], %r0;", space,
                          pointer, offset);
    }
  }
  body += "cvta.to.local.u64 %d1, %d1; cvt.u32.u64 %r0, %d1; rem.u32 %r0, %r0, 64; st.global.u32 [%out+36], %r0;";
  checkWords("", body, {1, 0, 0, 0, 1, 0, 0, 0, 1, 0});
}

TEST_CASE("memory: cache operators, orderings and fences keep the value", "[memory]") {
  const std::vector<std::string> stores = {
      "wb", "cg", "cs", "wt", "volatile", "relaxed.cta", "release.gpu", "release.sys", "L1::evict_last"};
  const std::vector<std::string> loads = {
      "ca", "cg", "cs", "lu", "cv", "acquire.cta", "acquire.gpu", "relaxed.sys", "L1::no_allocate.L2::128B"};
  const std::vector<std::string> between = {"membar.cta;",         "membar.gl;",         "membar.sys;",
                                            "fence.sc.gpu;",       "fence.acq_rel.cta;", "prefetch.global.L2 [%out];",
                                            "prefetch.L1 [%out];", "nanosleep.u32 20;",  "pmevent 3;"};
  std::string body = "mov.u32 %r0, 1;";
  std::vector<uint32_t> expected;
  for (uint32_t index = 0; index < stores.size(); ++index) {
    body +=
        fmt::format("st.{1}.global.u32 [%out+{0}], %r0; {3} ld.{2}.global.u32 %r1, [%out+{0}]; add.s32 %r0, %r1, 1;",
                    4 * index, stores[index], loads[index], between[index]);
    expected.push_back(index + 1);
  }
  checkWords("", body, expected);
}

TEST_CASE("memory: on sm_75 a strong access with a priority takes a form that ptxas emits", "[memory]") {
  const Compiled module(R"(.visible .entry k(.param .u64 out) { .reg .b64 o; .reg .b32 r; ld.param.u64 o, [out];
    st.relaxed.gpu.global.L1::evict_first.u32 [o], 7; ld.acquire.cta.L1::evict_last.u32 r, [o];
    st.release.sys.L1::no_allocate.u32 [o+4], r; ret; })",
                        {.oursOnly = true, .flags = {"--verify"}, .only = {75}});
  for (const Run& run : module.run({.kernel = "k", .arguments = {zeros<uint32_t>(2)}}))
    CHECK(run.buffer<uint32_t>(0) == std::vector<uint32_t>{7, 7});
}

TEST_CASE("memory: cache policies have the machine's format, and advice keeps the value", "[memory]") {
  checkWords("", R"(
      createpolicy.fractional.L2::evict_last.b64 %d0; mov.b64 {%r0, %r1}, %d0; st.global.L2::cache_hint.u32 [%out], %r1, %d0;
      createpolicy.fractional.L2::evict_normal.L2::evict_first.b64 %d1, 0.25; mov.b64 {%r0, %r1}, %d1; st.global.u32 [%out+4], %r1;
      mov.u32 %r2, %ntid.x; cvt.rn.f32.u32 %r3, %r2;
      createpolicy.fractional.L2::evict_first.b64 %d1, %r3; mov.b64 {%r0, %r1}, %d1; st.global.u32 [%out+8], %r1;
      mul.wide.u32 %d2, %r2, 0x6000; mul.lo.u32 %r3, %r2, 0xc0000;
      createpolicy.range.L2::evict_last.b64 %d1, [%d2], 0x5000, %r3; mov.b64 {%r0, %r1}, %d1; st.global.u32 [%out+12], %r1;
      applypriority.global.L2::evict_normal [%out], 128;
      ld.global.L2::cache_hint.u32 %r0, [%out+4], %d0; st.global.u32 [%out+16], %r0;
      mov.u32 %r0, %reserved_smem_offset_cap; st.global.u32 [%out+20], %r0;)",
             {0x14f00000, 0x17300000, 0x12f00000, 0x1c103060, 0x17300000, 0x400});
}

TEST_CASE("calls: structs, narrow and register parameters, guards, and parameters whose address is taken", "[call]") {
  checkWords(R"(
    .func (.param .align 4 .b8 r[8]) swap(.param .align 4 .b8 a[8]) {
      .reg .b32 x, y;
      ld.param.s8 x, [a+1]; ld.param.u16 y, [a+6]; st.param.b32 [r], y; st.param.b32 [r+4], x; ret;
    }
    .func (.reg .b32 r) twice(.reg .b32 a) { .reg .pred p; mov.b32 r, 0; setp.eq.s32 p, a, 0; @p ret; add.s32 r, a, a; }
    .func (.param .b32 r) pick(.param .align 4 .b8 a[8], .param .b32 index) {
      .local .b32 saved; .reg .b64 p; .reg .b32 i;
      ld.param.b32 i, [index]; st.local.b32 [saved], i; call (i), twice, (i);
      mov.u64 p, a; mad.wide.u32 p, i, 2, p; ld.local.b32 i, [p]; ld.local.u32 p, [saved];
      { .reg .b32 j; cvt.u32.u64 j, p; add.s32 i, i, j; } st.param.b32 [r], i; ret;
    })",
             R"(
      mov.u32 %r7, %ntid.x; setp.eq.s32 %p0, %r7, 1;
      { .param .align 4 .b8 a[8]; .param .align 4 .b8 r[8];
        st.param.b8 [a], 1; st.param.b8 [a+1], 0xfe; st.param.v2.b16 [a+4], {3, 4};
        call (r), swap, (a); ld.param.b32 %r0, [r]; ld.param.b32 %r1, [r+4]; }
      st.global.v2.u32 [%out], {%r0, %r1};
      @%p0 call (%r0), twice, (%r0); @!%p0 call (%r0), twice, (100); st.global.u32 [%out+8], %r0;
      { .param .align 4 .b8 a[8]; .param .b32 i; .param .b32 r;
        st.param.b32 [a], 50; st.param.b32 [a+4], 60; st.param.b32 [i], %r7;
        call (r), pick, (a, i); ld.param.b32 %r0, [r]; }
      st.global.u32 [%out+12], %r0;)",
             {4, 0xfffffffe, 8, 61});
}

TEST_CASE("special registers give the launch's geometry and the lane's place", "[special]") {
  const std::vector<std::string> names = {
      "tid.x",  "tid.y",       "tid.z",       "ntid.y",      "ctaid.y",          "nctaid.y",
      "laneid", "lanemask_lt", "lanemask_ge", "lanemask_eq", "dynamic_smem_size"};
  std::string body;
  for (size_t index = 0; index < names.size(); ++index) {
    body += fmt::format("mov.u32 r, %{}; red.global.add.u32 [d+{}], r;", names[index], 4 * index);
  }
  const Compiled module(".visible .entry k(.param .u64 out) { .reg .b32 r; .reg .b64 d; ld.param.u64 d, [out];" + body +
                        "}");
  std::vector<uint32_t> sums(names.size());
  for (uint32_t block = 0; block < 2; ++block) {
    for (uint32_t thread = 0; thread < 60; ++thread) {
      const uint32_t bit = 1U << thread % 32;
      const std::vector<uint32_t> values = {thread % 5,  thread / 5 % 4, thread / 20, 4,   block, 2,
                                            thread % 32, bit - 1,        ~(bit - 1),  bit, 48};
      for (size_t index = 0; index < sums.size(); ++index) sums[index] += values[index];
    }
  }
  for (const Run& run : module.run({"k", {1, 2, 1}, {5, 4, 3}, 48, {zeros<uint32_t>(names.size())}})) {
    INFO(run.compiler);
    CHECK(run.buffer<uint32_t>(0) == sums);
  }
}

TEST_CASE("control flow: loops that swap values, two entries, and indexed branches", "[control]") {
  const auto fibonacci = [](In x) {
    std::pair<uint64_t, uint64_t> state = {x[1], 1};
    for (uint64_t step = 0; step < (x[0] & 15); ++step) state = {state.second, state.first + state.second};
    return state.first;
  };
  const auto tangle = [](In x) {
    uint64_t value = x[1];
    bool skipFirst = (value & 1) != 0;
    for (uint64_t step = 0; step <= (x[0] & 7); ++step)
      value = (std::exchange(skipFirst, false) ? value : value * 3) + 5;
    return value;
  };
  checkRows({
      {".reg .b32 a, b, c, n; .reg .pred p; mov.b32 a, %2; mov.b32 b, 1; and.b32 n, %1, 15; top: setp.eq.s32 p, n, 0;"
       "@p bra end; add.s32 c, a, b; mov.b32 a, b; mov.b32 b, c; sub.s32 n, n, 1; bra top; end: mov.b32 %0, a;",
       Ty::B32,
       {Ty::B32, Ty::B32},
       fibonacci},
      {".reg .b32 v, n; .reg .pred p; and.b32 v, %2, 1; setp.ne.s32 p, v, 0; mov.b32 v, %2; and.b32 n, %1, 7; @p bra "
       "two;"
       "one: mul.lo.s32 v, v, 3; two: add.s32 v, v, 5; sub.s32 n, n, 1; setp.ge.s32 p, n, 0; @p bra one; mov.b32 %0, "
       "v;",
       Ty::B32,
       {Ty::B32, Ty::B32},
       tangle},
      {".reg .b32 i; and.b32 i, %1, 3; mov.b32 %0, %2; list: .branchtargets a, b, a, end; brx.idx i, list;"
       "a: add.s32 %0, %0, 10; b: add.s32 %0, %0, 1; end:",
       Ty::B32,
       {Ty::B32, Ty::B32},
       [](In x) { return x[1] + std::array{11, 1, 11, 0}[x[0] & 3]; }},
  });
}

TEST_CASE("trap ends the launch only where its guard holds", "[control]") {
  const Compiled module(
      ".visible .entry k(.param .u32 n) { .reg .b32 r; .reg .pred p; ld.param.u32 r, [n]; setp.eq.s32 p, r, 1; @p "
      "trap; }");
  CHECK_FALSE(module.run({.kernel = "k", .arguments = {scalar<uint32_t>(0)}}).empty());
  for (const Run& run : module.runAllowingFaults({.kernel = "k", .arguments = {scalar<uint32_t>(1)}})) {
    CHECK(run.outcome.fault.has_value());
  }
}

}  // namespace
}  // namespace ptxng::test
