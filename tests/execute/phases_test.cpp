// Each phase acts on a kernel, which must then give the values that the host computes.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <catch2/catch.hpp>

#include "execute/shapes.h"

namespace ptxng::test {
namespace {

const char* const kFillShared = "mad.lo.u32 a, t, 4, s; st.shared.u32 [a], t; st.shared.u32 [a+256], t; bar.sync 0;";

std::string rolledLoop(std::string_view label, std::string_view body, std::string_view bound) {
  return fmt::format(
      R"(mov.u32 i, 0; {0}: .pragma "nounroll"; {1} add.u32 i, i, 1; setp.lt.u32 p, i, {2}; @p bra {0};)", label, body,
      bound);
}

uint32_t sumBelow(uint32_t count) { return count * (count - 1) / 2; }

TEST_CASE("Values keep their meaning when they are folded or respelled", "[phases]") {
  checkShapes({
      {"blockSize", "mov.u32 a, %ntid.x; mov.u32 b, %tid.y; mad.lo.u32 r, a, t, b;", [](uint32_t t) { return 64 * t; },
       "ReplaceUniformsWithImm", ".reqntid 64"},
      {"boundedSize", "mov.u32 r, %ntid.x;", [](uint32_t) { return 64U; }, {}, ".maxntid 128"},
      {"extremes",
       R"(sub.u32 a, t, 30; setp.lt.s32 p, a, t; selp.b32 b, t, a, p; setp.ge.u32 q, a, t; selp.b32 c, a, t, q;
         setp.gt.u32 p, a, t; selp.b32 d, a, t, !p; mad.lo.u32 r, b, 3, c; mad.lo.u32 r, r, 5, d;)",
       [](uint32_t t) { return (t * 3 + std::max(t - 30, t)) * 5 + std::min(t - 30, t); }, "OriCreateMacroInsts"},
      {"rotation", "mul.lo.u32 a, t, 0x9e3779b9; shl.b32 b, a, 7; shr.u32 c, a, 25; or.b32 r, c, b;",
       [](uint32_t t) { return std::rotl(t * 0x9e3779b9, 7); }, "OriCreateMacroInsts"},
      {"zeros", R"(.reg .f32 x, y; cvt.rn.f32.u32 x, t; fma.rn.f32 y, x, 0fc0000000, 0f80000000; mov.b32 r, y;
         setp.nan.f32 p, x, x; @p mov.u32 r, 1; setp.gtu.f32 q, y, 0f7fc00000; @!q mov.u32 r, 2;)",
       [](uint32_t t) { return std::bit_cast<uint32_t>(static_cast<float>(t) * -2.0F); }, "OptimizeNaNOrZero"},
      {"negatedLowZero", "mov.b64 g, {0, t}; neg.s64 g, g; mov.b64 {a, r}, g;", [](uint32_t t) { return 0 - t; }},
      {"noCarry", "and.b32 a, t, 31; mov.b64 g, {a, 7}; add.u64 g, g, 0xffffffe8; mov.b64 {a, r}, g;",
       [](uint32_t t) { return t % 32 < 24 ? 7U : 8U; }},
      {"nestedChoice",
       R"(setp.lt.u32 p, t, 40; setp.gt.u32 q, t, 9; selp.b32 a, 16, 0, p; selp.b32 a, a, 0, q; setp.ne.u32 p, a, 0;
         and.b32 b, t, 4; shr.u32 b, b, 2; setp.eq.u32 q, b, 0; selp.b32 r, t, 99, p; @q add.u32 r, r, 100;)",
       [](uint32_t t) { return (t > 9 && t < 40 ? t : 99) + ((t & 4) == 0 ? 100 : 0); }},
      {"complement", "not.b32 a, t; mul.lo.u32 b, t, t; add.u32 r, a, b; shr.s32 a, a, 40; add.u32 r, r, a;",
       [](uint32_t t) { return ~t + t * t - 1; }},
      {"signedTerm",
       R"(.reg .b64 w; sub.u32 a, t, 30; mul.lo.u32 b, t, 3; sub.u32 b, b, 70; cvt.s64.s32 g, a; cvt.s64.s32 w, b; add.s64 g, g, w;
         mov.b64 {a, b}, g; mad.lo.u32 r, b, 1000, a;)",
       [](uint32_t t) { return 4 * t - 100 - (t < 25 ? 1000 : 0); }, "LateArchOptimizeSecond"},
  });
  checkShapes(
      {{"wideConstants",
        R"(.reg .f64 x; cvt.rn.f64.u32 x, t; mul.rn.f64 x, x, 0d3fd5555555555555; add.rn.f64 x, x, 0d3fc999999999999a; mov.b64 {r, a}, x;)",
        [](uint32_t t) { return static_cast<uint32_t>(std::bit_cast<uint64_t>(t * (1.0 / 3) + 0.2)); },
        "ExtractShaderConstsFirst"}},
      {"--knob=bank-constants=8"});
}

TEST_CASE("Loops compute the same when they are fused, overlapped or relieved", "[phases]") {
  const auto firstPart = [](uint32_t t) { return sumBelow(std::max(t, 1U)); };
  checkShapes({
      {"idle", rolledLoop("IDLE", "", "t") + "mov.u32 r, t;", [](uint32_t t) { return t; }, "OriPerformLiveDeadFirst"},
      {"fused",
       kFillShared + rolledLoop("FIRST", "add.u32 r, r, i;", "t") + "mov.u32 c, 1;" +
           rolledLoop("SECOND", "mad.lo.u32 b, i, 4, s; ld.shared.u32 b, [b]; add.u32 c, c, b;", "t") +
           "mad.lo.u32 r, r, 7, c;",
       [&](uint32_t t) { return 8 * firstPart(t) + 1; }, "OriLoopFusion"},
      {"dependent",
       "mad.lo.u32 s, t, 4, s;" + rolledLoop("WRITES", "st.shared.u32 [s], i;", "t") +
           rolledLoop("READS", "ld.shared.u32 b, [s]; add.u32 r, r, b;", "t"),
       [](uint32_t t) { return t == 0 ? 0 : t * (t - 1); }},
      // The last load is the buffer's last word, so one too many would fault.
      {"ahead",
       "mad.wide.u32 g, t, 4, o; st.global.u32 [g], t; bar.sync 0; add.u32 c, t, 1;" +
           rolledLoop("AHEAD",
                      "mad.wide.u32 g, i, 4, o; ld.global.u32 b, [g]; add.u32 r, r, b;" +
                          forEachNumber(18, "mad.lo.u32 r, r, 3, t;"),
                      "c") +
           "bar.sync 0;",
       [](uint32_t t) {
         uint32_t r = 0;
         for (uint32_t step = 0; step < 18 * (t + 1); ++step) r = (r + (step % 18 == 0 ? step / 18 : 0)) * 3 + t;
         return r;
       },
       "OriPipelining"},
      {"reloaded",
       "mov.u32 a, %ntid.x; mul.lo.u32 r, a, t;" + rolledLoop("BETWEEN", "add.u32 r, r, i;", "t") + "add.u32 r, r, a;",
       [&](uint32_t t) { return 64 * t + firstPart(t) + 64; }, "OriSplitLiveRanges"},
      {"sunk", "mul.lo.u32 a, t, 77;" + rolledLoop("PAST", "add.u32 r, r, i;", "t") + "xor.b32 r, r, a;",
       [&](uint32_t t) { return firstPart(t) ^ (77 * t); }, "SinkRemat"},
      {"inStep", "mov.u32 c, 5;" + rolledLoop("STEP", "xor.b32 r, r, c; add.u32 r, r, i; add.u32 c, c, 1;", "t"),
       [](uint32_t t) {
         uint32_t r = 0;
         for (uint32_t i = 0; i < std::max(t, 1U); ++i) r = (r ^ (i + 5)) + i;
         return r;
       },
       "OriDoRematEarly"},
      {"lastValue", rolledLoop("LAST", "mov.u32 c, i; add.u32 r, r, i;", "t") + "mad.lo.u32 r, r, 100, c;",
       [&](uint32_t t) { return 100 * firstPart(t) + std::max(t, 1U) - 1; }, "OriDoRemat"},
      {"stages",
       kFillShared + std::string("mov.u32 d, %ntid.x; mov.u32 c, 0;") +
           rolledLoop(
               "STAGE",
               R"(mul.lo.u32 v0, d, d; add.u32 c, c, 1; setp.eq.u32 q, c, 3; selp.b32 c, 0, c, q; mad.lo.u32 b, c, 4, s;
             ld.shared.u32 b, [b]; add.u32 v1, v0, i; mad.lo.u32 r, b, t, r; add.u32 r, r, v1;)",
               "d") +
           "add.u32 r, r, c;",
       [](uint32_t t) { return 64 * t + 64 * 64 * 64 + sumBelow(64) + 1; }, "ConvertToUniformReg"},
      {"barrierLoop",
       kFillShared +
           std::string(R"(mov.u32 d, %ntid.x; sub.u32 d, d, 57; mov.u32 i, 0; xor.b32 c, t, 37; mad.lo.u32 c, c, 4, s;
         ROUND: ld.shared.u32 r, [c]; bar.sync 0; add.u32 r, r, i; st.shared.u32 [a], r; bar.sync 0; add.u32 i, i, 1; setp.lt.u32 p, i, d; @p bra ROUND;)"),
       [](uint32_t t) { return (t ^ 37) + sumBelow(7); }, "OriLoopUnrolling"},
      {"wholeRounds",
       kFillShared + std::string("mov.u32 i, 0; WHOLE: ld.shared.u32 b, [s]; add.u32 s, s, 4; mad.lo.u32 r, b, t, r; "
                                 "add.u32 i, i, 1; setp.lt.u32 p, i, 128; @p bra WHOLE;"),
       [](uint32_t t) { return 2 * sumBelow(64) * t; }, "OriLoopUnrolling"},
  });
}

TEST_CASE("A loop with a barrier is unrolled only if all threads count alike", "[phases]") {
  const auto kernelWithBound = [](std::string_view bound) {
    return fmt::format(R"(.entry k() {{ .reg .b32 i, n, x; .reg .pred p; .shared .b32 word; mov.u32 n, {}; mov.u32 i, 0;
      NEXT: ld.shared.u32 x, [word]; bar.sync 0; st.shared.u32 [word], x; add.u32 i, i, 1; setp.lt.u32 p, i, n; @p bra NEXT; ret; }})",
                       bound);
  };
  CHECK(phaseActs("OriLoopUnrolling", kernelWithBound("%ctaid.x")));
  CHECK_FALSE(phaseActs("OriLoopUnrolling", kernelWithBound("%tid.x")));
}

TEST_CASE("Only the stores, barriers and fences that nothing needs are removed", "[phases]") {
  const std::string readPartner = "xor.b32 c, t, 37; mad.lo.u32 c, c, 4, s;";
  checkShapes({
      {"overwritten",
       "mad.lo.u32 a, t, 4, s; st.shared.u32 [a], 1; st.shared.u32 [a], 2; ld.shared.u32 b, [a]; st.shared.u32 [a], t; "
       "bar.sync 0;" +
           readPartner + "ld.shared.u32 r, [c]; add.u32 r, r, b;",
       [](uint32_t t) { return (t ^ 37) + 2; }, "OriPerformLiveDeadThird"},
      {"twice",
       kFillShared + readPartner +
           "bar.sync 0; ld.shared.u32 r, [c]; bar.sync 0; ld.shared.u32 b, [c+256]; bar.sync 0; st.shared.u32 [a], 0; "
           "add.u32 r, r, b;",
       [](uint32_t t) { return 2 * (t ^ 37); }, "OriRemoveRedundantBarriers"},
      // The second barrier of one warp is the partner of the other's, with a store before it.
      {"partners", R"(setp.lt.u32 p, t, 32; @p bra PRODUCE; bar.sync 0; bar.sync 0; ld.shared.u32 r, [s]; bra DONE;
         PRODUCE: st.shared.u32 [s], 1; bar.sync 0; st.shared.u32 [s], 2; bar.sync 0; DONE:)",
       [](uint32_t t) { return t < 32 ? 0U : 2U; }},
      {"fences",
       "mad.lo.u32 a, t, 4, s; st.shared.u32 [a], t; membar.gl; membar.gl; bar.sync 0;" + readPartner +
           "ld.shared.u32 r, [c];",
       [](uint32_t t) { return t ^ 37; }, "OptimizeSyncInstructions"},
      {"generic", "mov.u64 g, frame; cvta.local.u64 g, g; st.u32 [g+4], t; ld.u32 r, [g+4];",
       [](uint32_t t) { return t; }, "ConvertUnsupportedOps"},
      {"retry",
       R"(.shared .align 8 .b64 gate; setp.eq.u32 p, t, 0; @p mbarrier.init.shared.b64 [gate], 64; bar.sync 0; mad.lo.u32 a, t, 4, s; st.shared.u32 [a], t;
         mbarrier.arrive.shared.b64 g, [gate]; mbarrier.try_wait.parity.shared.b64 p, [gate], 0; @p bra OPEN;
         RETRY: mbarrier.try_wait.parity.shared.b64 p, [gate], 0; @!p bra RETRY; OPEN:)" +
           readPartner + "ld.shared.u32 r, [c];",
       [](uint32_t t) { return t ^ 37; }, "OptimizeHotColdInLoop"},
  });
}

TEST_CASE("Comparisons that are repeated under pressure give the same outcomes", "[phases]") {
  checkShapes({{"manyPredicates",
                ".reg .pred m<9>;" + forEachNumber(9, "setp.lt.u32 m{n}, t, 7*{n}; @m{n} add.u32 r, r, 1;") +
                    rolledLoop("WAIT", "add.u32 r, r, 0x100; xor.b32 r, r, 0x10000;", "t") +
                    "setp.eq.u32 p, t, 99; @p bra SKIP;" + forEachNumber(9, "@m{n} add.u32 r, r, 16;") +
                    "SKIP: bar.sync 0; add.u32 r, r, t;",
                [](uint32_t t) {
                  const uint32_t trips = std::max(t, 1U);
                  return 17 * (8 - std::min(t / 7, 8U)) + 0x100 * trips + 0x10000 * (trips % 2) + t;
                },
                "OriSplitHighPressureLiveRanges"}});
}

}  // namespace
}  // namespace ptxng::test
