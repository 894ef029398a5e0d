// Calls that are not inlined. Where a function need not be called, a pointer in memory makes sure that it is.
#include <fmt/format.h>

#include <catch2/catch.hpp>
#include <functional>

#include "cubin/reader.h"
#include "execute/harness.h"
#include "ptxas-ng/compile.h"

namespace ptxng::test {
namespace {

constexpr uint32_t kCallers = 64;

/// Thread `t` runs `body`, and stores `r`.
std::string callingKernel(std::string_view name, std::string_view body) {
  return fmt::format(R"(.visible .entry {}(.param .u64 out) {{
      .reg .b32 t, r, x, y; .reg .b64 a, d, e; .reg .pred p, q;
      mov.u32 t, %tid.x; mov.u32 r, 0;
      {}
      ld.param.u64 a, [out]; mad.wide.u32 a, t, 4, a; st.global.u32 [a], r; ret;
    }}
    )",
                     name, body);
}

sim::Launch launchOfCallers(std::string_view kernel) {
  return {.kernel = std::string(kernel), .block = {kCallers}, .arguments = {zeros<uint32_t>(kCallers)}};
}

void checkEachThread(const Compiled& module, std::string_view kernel, const std::function<uint32_t(uint32_t)>& result) {
  std::vector<uint32_t> expected(kCallers);
  for (uint32_t t = 0; t < kCallers; ++t) expected[t] = result(t);
  for (const Run& run : module.run(launchOfCallers(kernel))) {
    INFO(kernel << " by " << run.compiler);
    CHECK(run.buffer<uint32_t>(0) == expected);
  }
}

std::string repeatNumbered(uint32_t count, std::string_view pattern) {
  std::string text;
  for (uint32_t index = 0; index < count; ++index) {
    text += fmt::format(fmt::runtime(pattern), fmt::arg("i", index), fmt::arg("next", index + 1));
  }
  return text;
}

constexpr std::string_view kRecursiveFunctions = R"(
  .func (.reg .b32 r) fib(.reg .b32 n) {
    .reg .b32 m, s; .reg .pred p;
    mov.u32 r, n; setp.lt.u32 p, n, 2; @p ret;
    sub.u32 m, n, 1; call (r), fib, (m); sub.u32 m, n, 2; call (s), fib, (m); add.u32 r, r, s; ret;
  }
  .func (.reg .b32 r) odd(.reg .b32 n);
  .func (.reg .b32 r) even(.reg .b32 n) {
    .reg .b32 m; .reg .pred p; .local .align 32 .b32 kept;
    mov.u32 r, 1; setp.ne.u32 p, n, 0; sub.u32 m, n, 1; st.local.u32 [kept], n;
    @p call (r), odd, (m);
    ld.local.u32 m, [kept]; mad.lo.u32 r, r, 3, m; mov.u32 m, kept; and.b32 m, m, 31; add.u32 r, r, m; ret;
  }
  .func (.reg .b32 r) odd(.reg .b32 n) {
    .reg .b32 m; .reg .pred p;
    mov.u32 r, 0; setp.ne.u32 p, n, 0; sub.u32 m, n, 1; @p call (r), even, (m); xor.b32 r, r, 5; ret;
  }
  .func (.reg .b32 r) rotate(.reg .b32 n, .reg .b32 a, .reg .b32 b, .reg .b32 c) {
    .reg .b32 m; .reg .pred p;
    mad.lo.u32 r, a, 100, b; setp.ne.u32 p, n, 0; sub.u32 m, n, 1; @p call (r), rotate, (m, b, c, a); add.u32 r, r, 1; ret;
  }
  .func (.reg .b32 r) fibonacci(.reg .b32 n);
  .alias fibonacci, fib;
  .func leave(.reg .b32 n) .noreturn {
    .reg .b32 m; .reg .pred p;
    setp.eq.u32 p, n, 0; @p exit; sub.u32 m, n, 1; call leave, (m); exit;
  }
  .func (.reg .b32 r) butterfly(.reg .b32 v, .reg .b32 step) {
    .reg .b32 m; .reg .pred p;
    shfl.sync.bfly.b32 m, v, step, 31, -1; add.u32 r, v, m; bar.sync 3;
    shr.u32 m, step, 1; setp.ne.u32 p, m, 0; @p call (r), butterfly, (r, m); ret;
  }
)";

uint32_t hostFibonacci(uint32_t n) {
  std::array<uint32_t, 2> pair = {0, 1};
  while (n-- > 0) pair = {pair[1], pair[0] + pair[1]};
  return pair[0];
}

TEST_CASE("Lanes leave a barrier that a callee has saved", "[call]") {
  const std::string work = repeatNumbered(12, "mad.lo.u32 r, r, 3, t;");
  const std::string call = "and.b32 x, t, 7; call (r), fib, (x); bra JOIN;";
  const std::string skip = "and.b32 y, t, 2; setp.ne.u32 q, y, 0; @q bra SKIP; bra JOIN;";
  const std::string test = "and.b32 y, t, 1; setp.ne.u32 p, y, 0;";
  const std::string rest = "JOIN:" + work + "SKIP: bar.sync 0;" + work;
  const Compiled module(std::string(kRecursiveFunctions) +
                        callingKernel("callFirst", test + "@!p bra OTHER;" + call + "OTHER:" + skip + rest) +
                        callingKernel("skipFirst", test + "@p bra OTHER;" + skip + "OTHER:" + call + rest));
  for (uint64_t seed = 1; seed <= 16; ++seed) {
    for (const std::string_view kernel : {"callFirst", "skipFirst"}) {
      for (const Run& run : module.run(launchOfCallers(kernel), {.seed = seed})) {
        for (uint32_t t = 0; t < kCallers; ++t) {
          uint32_t expected = t % 2 != 0 ? hostFibonacci(t % 8) : 0;
          for (uint32_t step = 0; step < (t % 4 == 2 ? 12 : 24); ++step) expected = expected * 3 + t;
          CHECK(run.buffer<uint32_t>(0)[t] == expected);
        }
      }
    }
  }
}

TEST_CASE("Recursive calls", "[call]") {
  // Thirty values, nine predicates and nine nested divergent branches are live across the call.
  std::string crowded = ".reg .b32 v<30>; .reg .pred c<9>; mul.lo.u32 y, t, t;" +
                        repeatNumbered(30, "mul.hi.u32 v{i}, y, 0x10654321 + ({i} << 20);") +
                        repeatNumbered(9, "setp.gt.u32 c{i}, v{i}, 7;") +
                        repeatNumbered(9, "setp.eq.u32 p, t, {i}; @p bra L{i};") +
                        "and.b32 x, t, 7; call (r), fib, (x);";
  for (uint32_t label = 8; label > 0; --label) {
    crowded += fmt::format("L{}: {}", label, repeatNumbered(12, "mad.lo.u32 r, r, 3, t;"));
  }
  crowded += "L0:" + repeatNumbered(30, "add.u32 r, r, v{i};") + repeatNumbered(9, "@c{i} add.u32 r, r, 1 << {i};");
  const Compiled module(
      std::string(kRecursiveFunctions) + callingKernel("twice", "and.b32 x, t, 7; call (r), fibonacci, (x);") +
      callingKernel("mutual", "and.b32 x, t, 7; call (r), even, (x);") +
      callingKernel("permuted", "and.b32 x, t, 3; call (r), rotate, (x, t, 7, 9);") +
      callingKernel("leaving", "and.b32 x, t, 3; setp.ne.u32 p, x, 0; @p call leave, (x); mov.u32 r, 8;") +
      callingKernel("together", "call (r), butterfly, (t, 16);") + callingKernel("crowded", crowded));
  checkEachThread(module, "twice", [](uint32_t t) { return hostFibonacci(t % 8); });
  checkEachThread(module, "mutual", [](uint32_t t) {
    uint32_t r = t % 2 == 0 ? 1 : 0;
    for (uint32_t n = 0; n <= t % 8; ++n) r = (t - n) % 2 == 0 ? 3 * r + n : r ^ 5;
    return r;
  });
  checkEachThread(module, "permuted", [](uint32_t t) {
    const std::array<uint32_t, 3> values = {t, 7, 9};
    return 100 * values[t % 4 % 3] + values[(t % 4 + 1) % 3] + t % 4 + 1;
  });
  checkEachThread(module, "leaving", [](uint32_t t) { return t % 4 == 0 ? 8 : 0; });
  checkEachThread(module, "together", [](uint32_t t) { return 496 + t / 32 * 1024; });
  checkEachThread(module, "crowded", [](uint32_t t) {
    uint32_t r = t > 8 ? hostFibonacci(t % 8) : 0;
    for (uint32_t step = 0; step < 12 * std::min(t, 8U); ++step) r = 3 * r + t;
    for (uint32_t i = 0; i < 30; ++i) {
      const auto value = static_cast<uint32_t>(uint64_t{t * t} * (0x10654321 + (i << 20)) >> 32);
      r += value + (i < 9 && value > 7 ? 1U << i : 0);
    }
    return r;
  });
}

TEST_CASE("Indirect calls", "[call]") {
  const Compiled module(
      R"(
    .shared .u32 common[64];
    .func (.reg .b32 r) twice(.reg .b32 n) { add.u32 r, n, n; ret; }
    .func (.reg .b32 r) square(.reg .b32 n) { mul.lo.u32 r, n, n; ret; }
    .func (.reg .b32 r) choose(.reg .b32 n) {
      .reg .b32 i; T: .branchtargets A, B, C, A;
      bfe.u32 i, n, 2, 2; brx.idx i, T;
      A: mov.u32 r, 11; ret; B: sub.u32 r, 0, n; ret; C: mov.u32 r, 13; ret;
    }
    .func (.reg .b32 r) fetch(.reg .b32 n) {
      .reg .b32 i; mov.u32 i, common; mad.lo.u32 i, n, 4, i; st.shared.u32 [i], n; ld.volatile.shared.u32 r, [i]; not.b32 r, r; ret;
    }
    .func (.reg .b32 r) late(.reg .b32 n) { add.u32 r, n, 1000; ret; }
    .global .u64 table[4] = {twice, square, choose, fetch};
    .const .u64 methods[3] = {0, square, twice};
    )" +
      callingKernel("tabled",
                    "and.b32 x, t, 3; mov.u64 a, table; mad.wide.u32 a, x, 8, a; ld.global.u64 d, [a];"
                    "call (r), d, (t), table;") +
      callingKernel("switching", R"(
      .shared .u32 own[64]; mov.u32 y, own; mad.lo.u32 y, t, 4, y; st.volatile.shared.u32 [y], t;
      P: .callprototype (.reg .b32 _) _ (.reg .b32 _); T: .branchtargets A, B;
      and.b32 x, t, 1; brx.idx x, T;
      A: ld.global.u64 d, [table+16]; bra C; B: ld.global.u64 d, [table+24];
      C: call (r), d, (t), P; ld.volatile.shared.u32 y, [y]; add.u32 r, r, y;)") +
      callingKernel("listed", R"(
      L: .calltargets square, late; ld.const.u64 d, [methods+8]; mov.u64 e, late; setp.lt.u32 p, t, 20; selp.b64 d, d, e, p;
      call (r), d, (t), L; mov.u64 e, square; setp.eq.u64 q, d, e; @q add.u32 r, r, 1;)"));
  const auto choose = [](uint32_t t) { return std::array<uint32_t, 4>{11, 0 - t, 13, 11}[t / 4 % 4]; };
  checkEachThread(module, "tabled", [&](uint32_t t) { return std::array{2 * t, t * t, choose(t), ~t}[t % 4]; });
  checkEachThread(module, "switching", [&](uint32_t t) { return (t % 2 == 0 ? choose(t) : ~t) + t; });
  checkEachThread(module, "listed", [](uint32_t t) { return t < 20 ? t * t + 1 : t + 1000; });
}

TEST_CASE("Arguments and results of every shape", "[call]") {
  const std::string_view mixed =
      "(.param .b8 a, .param .b64 b, .param .b16 c, .param .align 16 .b8 s[32], .param .b64 d, "
      ".param .align 1 .b8 e[3], .param .align 4 .b8 big[64])";
  const Compiled module(
      fmt::format(".func (.param .align 16 .b8 R[64]) mix{}", mixed) + R"({
      .reg .b32 r, x; .reg .b64 w;
      ld.param.s8 r, [a]; ld.param.b32 x, [b+4]; mad.lo.u32 r, r, 3, x; ld.param.u16 x, [c]; mad.lo.u32 r, r, 3, x;
      ld.param.b32 x, [s+28]; mad.lo.u32 r, r, 3, x; ld.param.b32 x, [d]; mad.lo.u32 r, r, 3, x;
      ld.param.u8 x, [e+2]; mad.lo.u32 r, r, 3, x; st.param.b32 [R+60], r;
      mov.u64 w, big; ld.local.b32 x, [w+56]; st.param.b32 [R], x; ret;
    }
    .func (.reg .v2 .b32 r) swap(.reg .v2 .b32 v, .reg .v2 .b16 h, .reg .b32 n) {
      .reg .b32 x; .reg .pred p;
      cvt.u32.u16 x, h.y; add.u32 r.x, v.y, x; mov.u32 r.y, v.x; setp.eq.u32 p, n, 0; @p ret;
      sub.u32 x, n, 1; call (r), swap, (r, h, x); ret;
    }
    .func (.param .b32 R) total(.param .b32 count, .param .align 4 .b8 rest[]) {
      .reg .b32 r, n, x; .reg .b64 w; .reg .pred p;
      mov.u32 r, 0; ld.param.b32 n, [count]; mov.u64 w, rest;
      L: setp.eq.u32 p, n, 0; @p bra E; ld.local.u32 x, [w]; add.u32 r, r, x; add.u64 w, w, 4; sub.u32 n, n, 1; bra L;
      E: st.param.b32 [R], r; ret;
    }
    .global .u64 pointer = mix;
    )" +
      callingKernel("aggregates", fmt::format("P: .callprototype (.param .align 16 .b8 _[64]) _ {};", mixed) + R"({
      .param .b8 A; .param .b64 B; .param .b16 C; .param .align 16 .b8 S[32]; .param .b64 D; .param .align 1 .b8 E[3];
      .param .align 4 .b8 G[64]; .param .align 16 .b8 R[64];
      neg.s32 x, t; st.param.b8 [A], x; st.param.b64 [B], 0x200000001; st.param.b16 [C], x; st.param.b32 [S+28], t;
      st.param.b64 [D], 5; st.param.b8 [E+2], 200; st.param.b32 [G+56], t; ld.global.u64 d, [pointer];
      call (R), d, (A, B, C, S, D, E, G), P; ld.param.b32 r, [R+60]; ld.param.b32 x, [R]; xor.b32 r, r, x; })") +
      callingKernel("vectors", R"(.reg .v2 .b32 v; .reg .v2 .b16 h; mov.v2.b32 v, {t, 7}; mov.v2.b16 h, {1, 300};
      call (v), swap, (v, h, 1); mad.lo.u32 r, v.x, 1000, v.y;)") +
      callingKernel("variadic", R"({ .param .b32 N; .param .align 4 .b8 V[12]; .param .b32 R; and.b32 x, t, 3;
      st.param.b32 [N], x; st.param.b32 [V], t; st.param.b32 [V+4], 100; st.param.b32 [V+8], 1000;
      call (R), total, (N, V); ld.param.b32 r, [R]; }
      { .param .b32 N; .param .b32 R; st.param.b32 [N], 0; call (R), total, (N); ld.param.b32 x, [R]; add.u32 r, r, x; })"));
  checkEachThread(module, "aggregates", [](uint32_t t) {
    uint32_t r = 0;
    for (const uint32_t term : {0 - t, 2U, (0 - t) & 0xffff, t, 5U, 200U}) r = 3 * r + term;
    return r ^ t;
  });
  checkEachThread(module, "vectors", [](uint32_t t) { return 1000 * (t + 300) + 307; });
  checkEachThread(module, "variadic",
                  [](uint32_t t) { return std::array<uint32_t, 4>{0, t, t + 100, t + 1100}[t % 4]; });
}

TEST_CASE("Several results and predicates pass through a call", "[call]") {
  // ptxas compiles such functions without its ABI, and so without recursion.
  const Compiled module(R"(
    .func (.reg .pred parity, .reg .b64 power) count(.reg .pred start, .reg .b32 n) {
      .reg .b32 m; .reg .pred p;
      mov.pred parity, start; mov.u64 power, 1; setp.eq.u32 p, n, 0; @p ret;
      sub.u32 m, n, 1; call (parity, power), count, (start, m); not.pred parity, parity; shl.b64 power, power, 6; ret;
    })" + callingKernel("k",
                        "setp.lt.u32 p, t, 30; and.b32 x, t, 7; call (q, d), count, (p, x); clz.b64 r, d;"
                        "@q add.u32 r, r, 100;"),
                        {.oursOnly = true});
  checkEachThread(module, "k", [](uint32_t t) { return 63 - t % 8 * 6 + ((t < 30) == (t % 2 == 0) ? 100 : 0); });
}

TEST_CASE("The stack instructions", "[call]") {
  const Compiled module(R"(
    .func (.param .b32 R) last(.param .align 8 .b8 S[56], .param .b64 block) {
      .reg .b32 r, x; .reg .b64 w, own;
      ld.param.b32 r, [S+52]; cvt.u64.u32 w, r; add.u64 w, w, 4; alloca.u64 own, w, 4; st.local.u32 [own], 77;
      ld.param.b64 w, [block]; ld.u32 x, [w]; add.u32 r, r, x; ld.local.u32 x, [own]; add.u32 r, r, x;
      st.param.b32 [R], r; ret;
    })" + callingKernel("k", R"(
      .local .b32 fixed; .reg .b64 top; st.local.u32 [fixed], t; mov.u32 y, 0;
      L: stacksave.u64 top; cvt.u64.u32 d, t; add.u64 d, d, 900; alloca.u64 e, d, 32; st.local.u32 [e], y;
      cvt.u32.u64 x, e; and.b32 x, x, 31; add.u32 r, r, x; cvta.local.u64 e, e;
      { .param .align 8 .b8 S[56]; .param .b64 B; .param .b32 R; st.param.b32 [S+52], t; st.param.b64 [B], e;
        call (R), last, (S, B); ld.param.b32 x, [R]; add.u32 r, r, x; }
      stackrestore.u64 top; add.u32 y, y, 1; setp.lt.u32 p, y, 20; @p bra L;
      ld.local.u32 x, [fixed]; add.u32 r, r, x;)"));
  checkEachThread(module, "k", [](uint32_t t) { return 20 * (t + 77) + 190 + t; });
}

std::string globalText(std::string_view name, std::string_view text) {
  const std::vector<int> codes(text.begin(), text.end());
  return fmt::format(".global .b8 {}[] = {{{}, 0}};\n", name, fmt::join(codes, ", "));
}

TEST_CASE("The driver's functions", "[call]") {
  const Compiled module(R"(
    .extern .func (.param .b32 r) vprintf(.param .b64 format, .param .b64 arguments);
    .extern .func (.param .b64 r) malloc(.param .b64 size);
    .extern .func free(.param .b64 block);
    .extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e) .noreturn;
    )" + globalText("format", "%02d %s %.1f%%\n") +
                        globalText("word", "ok") + R"(
    .func (.reg .b32 r) nest(.reg .b32 n) {
      .reg .b64 block; .reg .b32 m; .reg .pred p;
      call (block), malloc, (16); st.u32 [block+12], n; mov.u32 r, 0; sub.u32 m, n, 1; setp.ne.u32 p, n, 0;
      @p call (r), nest, (m);
      ld.u32 m, [block+12]; add.u32 r, r, m; call free, (block); ret;
    })" + callingKernel("printing", R"(
      .local .align 8 .b8 list[24]; st.local.u32 [list], t; cvta.global.u64 d, word; st.local.u64 [list+8], d;
      st.local.f64 [list+16], 0d4004000000000000; cvta.local.u64 e, list; cvta.global.u64 d, format;
      and.b32 x, t, 31; setp.eq.u32 p, x, 3; @p call (r), vprintf, (d, e); @!p mov.u32 r, t;)") +
                        callingKernel("heap", "and.b32 x, t, 3; call (r), nest, (x);") +
                        callingKernel("failing",
                                      "cvta.global.u64 d, word; setp.eq.u32 p, t, 40;"
                                      "@p call __assertfail, (d, d, 12, d, 1);"));
  checkEachThread(module, "printing", [](uint32_t t) { return t % 32 == 3 ? 3 : t; });
  for (const Run& run : module.run(launchOfCallers("printing")))
    CHECK(run.outcome.printed == "03 ok 2.5%\n35 ok 2.5%\n");
  checkEachThread(module, "heap", [](uint32_t t) { return t % 4 * (t % 4 + 1) / 2; });
  for (const Run& run : module.runAllowingFaults(launchOfCallers("failing"))) {
    CHECK_THAT(run.outcome.fault.value_or(sim::Fault()).message, Catch::Contains("ok:12: ok: assertion `ok` failed"));
  }
}

/// Each function calls the one before it twice.
std::string doublingChain(uint32_t length) {
  return std::string(kPtxHeader) + ".func (.reg .b32 r) f0(.reg .b32 n) { mad.lo.u32 r, n, 3, 1; ret; }\n" +
         repeatNumbered(
             length,
             ".func (.reg .b32 r) f{next}(.reg .b32 n) {{ call (r), f{i}, (n); call (r), f{i}, (r); ret; }}\n") +
         callingKernel("k", fmt::format("call (r), f{}, (t);", length));
}

TEST_CASE("Code grows linearly with a call tree, and the stack covers its deepest chain", "[call]") {
  checkEachThread(Compiled(doublingChain(11), {.oursOnly = true}), "k", [](uint32_t r) {
    for (uint32_t call = 0; call < 1U << 11; ++call) r = 3 * r + 1;
    return r;
  });
  const CompileResult result = compile(doublingChain(60), {"-arch=sm_90"});
  REQUIRE(result.succeeded);
  const cubin::File file(result.cubin);
  const cubin::Kernel& kernel = file.kernels().front();
  CHECK(kernel.code.size() < 60 * 2000 * 16);
  uint32_t frames = kernel.frameSize;
  for (const cubin::InternalFunction& function : kernel.functions) frames += function.frameSize;
  CHECK(frames != 0);
  CHECK(kernel.stackSize == frames);
}

}  // namespace
}  // namespace ptxng::test
