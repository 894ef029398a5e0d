// Kernels in the shapes that single optimisations look for, with the cases that each must leave alone.
#include <fmt/format.h>

#include <array>
#include <catch2/catch.hpp>
#include <functional>

#include "execute/harness.h"
#include "execute/shapes.h"

namespace ptxng::test {
namespace {

TEST_CASE("Memory keeps its contents when accesses are joined, shared or removed", "[optimizer]") {
  checkShapes({
      {"bytesOfLocals",
       R"(mov.u64 g, frame; cvta.local.u64 g, g; mul.lo.u32 a, t, 0x01030507; st.u32 [g+4], a;
          st.local.u8 [frame+5], 0x91; st.local.u16 [frame+6], t; setp.lt.u32 p, t, 9; @p st.u8 [g+7], 0xf0;
          ld.s8 a, [g+5]; ld.local.s16 b, [frame+6]; ld.local.u8 c, [frame+4]; ld.u32 d, [g+4];
          add.u32 r, a, b; add.u32 r, r, c; xor.b32 r, r, d;)",
       [](uint32_t t) {
         const uint32_t word = (t * 7 & 0xff) | 0x9100 | t << 16 | (t < 9 ? 0xf0000000 : 0);
         return (static_cast<int8_t>(0x91) + static_cast<int16_t>(word >> 16) + (word & 0xff)) ^ word;
       }},
      {"localsInLoop",
       R"(st.local.v2.u32 [frame], {0, 1}; mov.u32 i, 0;
          NEXT: .pragma "nounroll"; ld.local.v2.u32 {a, b}, [frame]; add.u32 c, a, b; st.local.v2.u32 [frame], {b, c};
          add.u32 i, i, 1; setp.le.u32 p, i, t; @p bra NEXT; ld.local.u32 r, [frame];)",
       [](uint32_t t) {
         std::array<uint32_t, 2> pair = {0, 1};
         for (uint32_t i = 0; i <= t; ++i) pair = {pair[1], pair[0] + pair[1]};
         return pair[0];
       }},
      {"neighbours",
       "mad.lo.u32 s, t, 32, s;" + forEachNumber(8, "add.u32 a, t, {n}; st.shared.u32 [s+4*{n}], a;") + "bar.sync 0;" +
           forEachNumber(7, "ld.shared.u32 a, [s+4+4*{n}]; mad.lo.u32 r, r, 3, a;"),
       [](uint32_t t) {
         uint32_t r = 0;
         for (uint32_t n = 1; n < 8; ++n) r = r * 3 + t + n;
         return r;
       }},
      {"aliasBetween",
       R"(mad.lo.u32 s, t, 16, s; st.shared.v2.u32 [s], {1, 2}; bar.sync 0; and.b32 i, t, 1; mad.lo.u32 i, i, 4, s;
          ld.shared.u32 a, [s]; st.shared.u32 [i], 7; ld.shared.u32 b, [s+4]; ld.shared.u32 c, [s];
          mad.lo.u32 r, a, 10, b; mad.lo.u32 r, r, 10, c;)",
       [](uint32_t t) { return t % 2 == 0 ? 127 : 171; }},
      {"constantsInIndices",
       R"(mad.lo.u32 a, t, 4, s; st.shared.u32 [a], t; st.shared.u32 [a+256], t; bar.sync 0;
          add.u32 i, t, 3; shl.b32 i, i, 2; add.u32 i, i, s; ld.shared.u32 a, [i];
          sub.u32 i, 70, t; mad.lo.u32 i, i, 4, s; ld.shared.u32 b, [i]; mad.lo.u32 r, a, 100, b;)",
       [](uint32_t t) { return (t + 3) % 64 * 100 + (70 - t) % 64; }},
  });
}

TEST_CASE("Branches keep their outcomes when they are joined or code moves into them", "[optimizer]") {
  const std::string work = forEachNumber(20, "mad.lo.u32 r, r, 3, b;");
  const auto worked = [](uint32_t r, uint32_t b) {
    for (int step = 0; step < 20; ++step) r = r * 3 + b;
    return r;
  };
  checkShapes(
      {
          {"twoTests",
           "mul.lo.u32 b, t, t; mov.u32 r, 5; setp.lt.u32 p, t, 9; @p bra DONE; mov.u32 r, 6; and.b32 a, t, 3; "
           "setp.eq.u32 "
           "q, a, 0; @q bra DONE;" +
               work + "DONE:",
           [&](uint32_t t) { return t < 9        ? 5
                                    : t % 4 == 0 ? 6
                                                 : worked(6, t * t); }},
          {"chainOfCases",
           "sub.u32 a, t, 3; mov.u32 r, 1;" + forEachNumber(11, "setp.eq.u32 p, a, (7*{n}) % 11*2-2; @p bra CASE{n};") +
               "mov.u32 r, 2; bra DONE;" + forEachNumber(11, "CASE{n}: add.u32 r, r, t; st.shared.u32 [s+4*{n}], r;") +
               "DONE:",
           [](uint32_t t) {
             for (uint32_t n = 0; n < 11; ++n) {
               if (t - 3 == 7 * n % 11 * 2 - 2) return 1 + (11 - n) * t;
             }
             return 2U;
           }},
          {"equalEnds",
           "setp.lt.u32 p, t, 20; @p bra OTHER; mul.lo.u32 b, t, 7;" + work +
               "xor.b32 r, r, t; bra DONE; OTHER: mul.lo.u32 b, t, 7; mov.u32 r, t;" + work + "xor.b32 r, r, t; DONE:",
           [&](uint32_t t) { return worked(t < 20 ? t : 0, 7 * t) ^ t; }},
          {"testAtTop",
           "mov.u32 i, 0; TOP: mul.lo.u32 a, i, 3; setp.ge.u32 p, a, t; @p bra DONE; add.u32 r, r, a; add.u32 i, i, 1; "
           "bra TOP; DONE: mad.lo.u32 r, r, 100, a;",
           [](uint32_t t) {
             const uint32_t trips = (t + 2) / 3;
             return 3 * trips * (trips - 1) / 2 * 100 + 3 * trips;
           }},
          {"unreachedTrap", "setp.lt.u32 p, t, 99; @p bra FINE; st.shared.u32 [s], t; trap; FINE: mov.u32 r, t;",
           [](uint32_t t) { return t; }},
          {"twoCounters",
           R"(mov.u32 a, 0; mov.u32 b, 0; mov.u32 c, 0; NEXT: mad.lo.u32 r, b, c, r; add.u32 a, a, 2; add.u32 b, b, 2; add.u32 c, c, 3;
          setp.lt.u32 p, a, t; @p bra NEXT;)",
           [](uint32_t t) {
             uint32_t r = 0;
             for (uint32_t i = 1; 2 * i < t; ++i) r += 6 * i * i;
             return r;
           }},
      },
      GENERATE(std::vector<std::string>(), std::vector<std::string>{"-O4"}));
}

TEST_CASE("Every strategy computes the same under pressure", "[optimizer]") {
  // Uniform loads and cheap sums of the thread's index live across a stretch that needs many registers.
  const std::string body =
      "mad.lo.u32 a, t, 4, s; st.shared.u32 [a], t; st.shared.u32 [a+256], t; bar.sync 0;" +
      forEachNumber(8, "ld.shared.u32 v3{n}, [s+8*{n}]; add.u32 v4{n}, t, 100*{n}; mad.lo.u32 r, v3{n}, v4{n}, r;") +
      "mov.u32 i, 0; NEXT:" + forEachNumber(20, "ld.volatile.shared.u32 v{n}, [a+4*{n}];") + "bar.sync 0;" +
      forEachNumber(20, "mad.lo.u32 r, r, 3, v{n};") + "add.u32 i, i, 1; setp.lt.u32 p, i, 9; @p bra NEXT;" +
      forEachNumber(8, "xor.b32 r, r, v4{n}; mad.lo.u32 r, r, 5, v3{n};");
  const auto result = [](uint32_t t) {
    uint32_t r = 0;
    for (uint32_t n = 0; n < 8; ++n) r += 2 * n * (t + 100 * n);
    for (uint32_t step = 0; step < 9 * 20; ++step) r = r * 3 + (t + step % 20) % 64;
    for (uint32_t n = 0; n < 8; ++n) r = (r ^ (t + 100 * n)) * 5 + 2 * n;
    return r;
  };
  const std::string strategy = GENERATE("balanced", "max-occupancy", "max-ilp", "max-memory-clause", "min-registers");
  checkShapes({{"crowded", body, result}}, {"--schedule=" + strategy});
}

}  // namespace
}  // namespace ptxng::test
