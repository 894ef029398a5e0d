// Code under the options that change it computes the same values, and the safeguards trap when they should.
#include <fmt/core.h>

#include <catch2/catch.hpp>

#include "common/environment.h"
#include "execute/harness.h"

namespace ptxng::test {
namespace {

/// Reaches memory and code in each way that has an address: lane t stores 7 words from `out[8 * t]` on.
constexpr std::string_view kAddressingModule = R"(
.visible .global .u32 base = 1000;
.global .u32 table[4] = {10, 20, 30, 40};
.global .u32 counter;
.global .u64 pointer = generic(table);
.const .u32 constants[2] = {7, 8};
.extern .shared .align 16 .b8 dynamic[];
.extern .func (.param .b32 r) vprintf(.param .b64 format, .param .b64 arguments);
.global .b8 greeting[4] = {104, 105, 10, 0};
.func (.reg .b32 r) twice(.reg .b32 x) { add.u32 r, x, x; ret; }
.func (.reg .b32 r) offset(.reg .b32 x) { ld.global.u32 r, [base]; add.u32 r, r, x; ret; }
.global .u64 functions[2] = {twice, offset};
.visible .func unused() { .reg .b32 %r; ld.global.u32 %r, [table]; call (%r), offset, (%r); st.global.u32 [base], %r; ret; }
.func (.reg .b32 r) sum(.reg .b32 n) {
  .local .align 4 .b8 kept[32]; .reg .pred %p; .reg .b32 %m; .reg .b64 %at;
  mov.u64 %at, kept; mad.wide.u32 %at, n, 4, %at; st.local.u32 [%at], n;
  ld.global.u32 r, [table + 4]; setp.eq.u32 %p, n, 0; @%p ret;
  sub.u32 %m, n, 1; call (r), sum, (%m); ld.local.u32 %m, [%at]; add.u32 r, r, %m; ret;
}
.visible .entry k(.param .u64 out) {
  .shared .u32 tile[32];
  .reg .pred %p; .reg .b32 %t, %i, %x, %s; .reg .b64 %out, %at, %f;
  ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; mad.wide.u32 %out, %t, 32, %out; and.b32 %i, %t, 3;
  ld.global.u64 %at, [pointer]; mad.wide.u32 %at, %i, 4, %at; ld.u32 %x, [%at]; st.global.u32 [%out], %x;
  call (%x), sum, (%i); st.global.u32 [%out + 4], %x;
  and.b32 %x, %t, 1; mov.u64 %at, functions; mad.wide.u32 %at, %x, 8, %at; ld.global.u64 %f, [%at];
  shape: .callprototype (.reg .b32 _) _ (.reg .b32 _);
  call (%x), %f, (%t), shape; st.global.u32 [%out + 8], %x;
  mov.u64 %f, offset; st.volatile.global.u64 [%out + 24], %f; ld.volatile.global.u64 %f, [%out + 24];
  call (%x), %f, (%i), shape; st.global.v2.u32 [%out + 24], {%x, 0};
  rem.u32 %i, %t, 5;
  ways: .branchtargets w0, w1, w2, w1, w4;
  brx.idx %i, ways;
w0: mov.u32 %x, 100; bra join;
w1: mov.u32 %x, 101; bra join;
w2: ld.const.u32 %x, [constants + 4]; bra join;
w4: mov.u32 %x, 104;
join: st.global.u32 [%out + 12], %x;
  mov.u32 %s, tile; mad.lo.u32 %x, %t, 4, %s; st.shared.u32 [%x], %t;
  mov.u32 %x, dynamic; mad.lo.u32 %x, %t, 4, %x; st.shared.u32 [%x], 5;
  red.global.add.u32 [counter], 1; bar.sync 0;
  ld.shared.u32 %x, [tile + 124]; ld.shared.u32 %i, [dynamic + 124]; add.u32 %x, %x, %i; st.global.u32 [%out + 16], %x;
  ld.volatile.global.u32 %x, [counter]; st.global.u32 [%out + 20], %x;
  setp.ne.u32 %p, %t, 0; @%p ret;
  { .param .b64 a; .param .b64 b; .param .b32 r; cvta.global.u64 %at, greeting; st.param.b64 [a], %at; st.param.b64 [b], 0;
    call (r), vprintf, (a, b); }
  ret;
})";

TEST_CASE("No option changes what a program computes", "[options]") {
  const CompileOptions options = GENERATE(
      CompileOptions{.flags = {"-pic=false"}}, CompileOptions{.flags = {"-ewp"}, .linked = true},
      CompileOptions{.flags = {"-pic=true"}, .linked = true}, CompileOptions{.flags = {"-disable-optimizer-consts"}},
      CompileOptions{.flags = {"-flcm=cv", "-dscm=cs", "-make-errors-visible-at-exit"}},
      CompileOptions{.flags = {"-device-stack-protector=true", "-sp-bounds-check"}},
      CompileOptions{.flags = {"-device-stack-protector=true", "-make-errors-visible-at-exit"}, .linked = true});
  CAPTURE(options.flags, options.linked);
  std::vector<uint32_t> expected;
  for (uint32_t t = 0; t < 32; ++t) {
    const uint32_t i = t % 4;
    expected.insert(expected.end(), {10 * (i + 1), 20 + i * (i + 1) / 2, t % 2 == 0 ? 2 * t : 1000 + t,
                                     std::array{100U, 101U, 8U, 101U, 104U}[t % 5], 36, 32, 1000 + i, 0});
  }
  const sim::Launch launch = {
      .kernel = "k", .block = {32}, .dynamicSharedBytes = 128, .arguments = {zeros<uint32_t>(256)}};
  for (const Run& run : Compiled(kAddressingModule, options).run(launch)) {
    INFO(run.compiler);
    CHECK(run.buffer<uint32_t>(0) == expected);
    CHECK(run.outcome.printed == "hi\n");
  }
}

TEST_CASE("An extensible program takes what it lacks from the linker", "[options]") {
  if (!haveNvidiaTool("nvlink") || !haveNvidiaTool("ptxas")) return;
  writeFile(scratchPath("runtime.cubin"), referenceCubin(std::string(kPtxHeader) + R"(
    .visible .global .u32 outside = 30;
    .visible .func (.param .b32 r) launch(.param .b64 kernel) {
      .local .align 4 .b8 room[64]; .reg .pred %p; .reg .b32 %r; .reg .b64 %k, %at;
      mov.u32 %r, %tid.x; mov.u64 %at, room; mad.wide.u32 %at, %r, 4, %at;
      ld.param.b64 %k, [kernel]; setp.ne.u64 %p, %k, 0; selp.u32 %r, 12, 0, %p;
      st.local.u32 [%at], %r; ld.local.u32 %r, [room]; st.param.b32 [r], %r; ret;
    })",
                                                         {"-arch=sm_90", "-c"}));
  const std::string program = std::string(kPtxHeader) + R"(
    .extern .global .u32 outside;
    .extern .func (.param .b32 r) launch(.param .b64 kernel);
    .visible .entry child() { ret; }
    .visible .entry k(.param .u64 out) {
      .reg .b32 %x, %y; .reg .b64 %d;
      { .param .b64 a; .param .b32 r; mov.u64 %d, child; st.param.b64 [a], %d; call (r), launch, (a); ld.param.b32 %x, [r]; }
      ld.global.u32 %y, [outside]; add.u32 %x, %x, %y; ld.param.u64 %d, [out]; st.global.u32 [%d], %x;
    })";
  REQUIRE(runProgram({programPath("ptxas-ng"), "-arch=sm_90", "-ewp", "--verify", "-ias", program, "-o",
                      scratchPath("extensible.cubin")})
              .status == 0);
  REQUIRE(runProgram({"nvlink", "-arch=sm_90", scratchPath("extensible.cubin"), scratchPath("runtime.cubin"), "-o",
                      scratchPath("k.cubin")})
              .status == 0);
  const sim::Outcome outcome =
      sim::Program(readFile(scratchPath("k.cubin"))).run({.kernel = "k", .arguments = {zeros<uint32_t>(1)}});
  REQUIRE(outcome.fault.value_or(sim::Fault()).message.empty());
  CHECK(outcome.arguments[0].as<uint32_t>() == std::vector{42U});
}

void checkTraps(const Compiled& module, uint32_t argument, bool expected) {
  for (const Run& run :
       module.runAllowingFaults({.kernel = "k", .arguments = {zeros<uint32_t>(1), scalar(argument)}})) {
    INFO(run.compiler << ", argument " << argument << ": " << run.outcome.fault.value_or(sim::Fault()).message);
    CHECK(run.outcome.fault.has_value() == expected);
    if (run.outcome.fault) CHECK(run.outcome.fault->kind == sim::FaultKind::Trap);
  }
}

std::string callerOf(std::string_view function) {
  return fmt::format(R"({}
    .visible .entry k(.param .u64 out, .param .u32 n) {{
      .reg .b32 %n; .reg .b64 %out; ld.param.u32 %n, [n]; call (%n), f, (%n); ld.param.u64 %out, [out]; st.global.u32 [%out], %n;
    }})",
                     function);
}

TEST_CASE("The stack protector traps when an array is overrun", "[options]") {
  // A weak function of an object is called; the other is inlined.
  const bool called = GENERATE(false, true);
  const Compiled module(callerOf(fmt::format(R"({} .func (.reg .b32 r) f(.reg .b32 n) {{
      .local .align 8 .b8 array[32]; .reg .pred %p; .reg .b64 %at;
      mov.u64 %at, array;
    fill: st.local.u32 [%at], n; add.u64 %at, %at, 4; sub.u32 n, n, 1; setp.ne.u32 %p, n, 0; @%p bra fill;
      ld.local.u32 r, [array]; ret;
    }})",
                                             called ? ".weak" : "")),
                        {.oursOnly = true, .flags = {"-device-stack-protector=true"}, .linked = called});
  checkTraps(module, 8, false);
  checkTraps(module, 9, true);
}

TEST_CASE("The bounds check traps when the stack overflows", "[options]") {
  const Compiled module(callerOf(R"(.func (.reg .b32 r) f(.reg .b32 n) {
      .reg .b64 %block; cvt.u64.u32 %block, n; alloca.u64 %block, %block;
      st.local.u32 [%block], n; ld.local.u32 r, [%block]; ret;
    })"),
                        {.oursOnly = true, .flags = {"-sp-bounds-check"}});
  checkTraps(module, 64, false);
  checkTraps(module, 1 << 22, true);
  checkTraps(module, 1 << 30, true);
}

TEST_CASE("Each of several inputs keeps its own names to itself", "[options]") {
  const auto input = [](std::string_view kernel, int value) {
    return fmt::format(R"({0} .global .u32 own = {2};
      .func (.reg .b32 r) read() {{ ld.global.u32 r, [own]; add.u32 r, r, {2}; ret; }}
      .visible .entry {1}(.param .u64 out) {{
        .reg .b32 %x; .reg .b64 %out; call (%x), read, (); ld.param.u64 %out, [out]; st.global.u32 [%out], %x;
      }})",
                       retargeted(std::string(kPtxHeader)), kernel, value);
  };
  writeFile(scratchPath("b.ptx"), "\xef\xbb\xbf" + input("b", 2) + " // no last newline");
  const Compiled module(
      input("a", 1),
      {.oursOnly = true, .flags = {scratchPath("b.ptx"), "-ias", input("c", 3)}, .linked = GENERATE(false, true)});
  for (const auto& [kernel, value] : {std::pair("a", 2U), {"b", 4U}, {"c", 6U}}) {
    for (const Run& run : module.run({.kernel = kernel, .arguments = {zeros<uint32_t>(1)}})) {
      INFO(run.compiler << ", " << kernel);
      CHECK(run.buffer<uint32_t>(0) == std::vector{value});
    }
  }
}

}  // namespace
}  // namespace ptxng::test
