// Lanes that part must rejoin, must not share what differs, and must let each other run.
#include <fmt/core.h>

#include <bit>
#include <catch2/catch.hpp>

#include "execute/lanes.h"

namespace ptxng::test {
namespace {

/// Too long to be guarded, and there is one in each path that a test wants to stay a path.
std::string longStep(uint32_t salt) {
  std::string code;
  for (uint32_t round = 0; round < 7; ++round)
    code += fmt::format("mad.lo.u32 y, y, 33, x; xor.b32 y, y, {};", salt + round);
  return code;
}

uint32_t afterLongStep(uint32_t y, uint32_t x, uint32_t salt) {
  for (uint32_t round = 0; round < 7; ++round) y = (y * 33 + x) ^ (salt + round);
  return y;
}

std::string ifBit(uint32_t bit, std::string_view label) {
  return fmt::format("and.b32 c, x, {}; setp.ne.u32 p, c, 0; @p bra {};", 1U << bit, label);
}

/// Each thread ends with its neighbour's value, which is only there if the warp has come together.
LaneCase thenShuffle(const std::string& name, const std::string& body,
                     const std::function<uint32_t(uint32_t)>& compute) {
  return {name, body + "END: shfl.sync.bfly.b32 y, y, 1, 31, -1;",
          [=](const Thread& t) { return compute(t.xOf(t.lane() ^ 1)); }};
}

LaneCase deeplyNested() {
  constexpr uint32_t kDepth = 20;
  std::string body;
  for (uint32_t level = 0; level < kDepth; ++level) {
    body += fmt::format("and.b32 c, x, 31; setp.le.u32 p, c, {0}; @p bra J{0};", level);
  }
  for (uint32_t level = kDepth; level-- > 0;) body += fmt::format("{} J{}:", longStep(level), level);
  return thenShuffle("more nesting than barriers", body, [](uint32_t x) {
    uint32_t y = 0;
    for (uint32_t level = std::min(x % 32, +kDepth); level-- > 0;) y = afterLongStep(y, x, level);
    return y;
  });
}

/// Each pass of the analysis finds one more of these variables to vary.
LaneCase slowlySpreading() {
  constexpr uint32_t kChain = 16;
  std::string body = fmt::format(".reg .b32 v<{}>; mov.u32 a, 0;", kChain + 1);
  for (uint32_t link = 0; link < kChain; ++link) body += fmt::format("mov.u32 v{}, 0;", link);
  body += fmt::format("and.b32 v{}, x, 1; LOOP: setp.eq.u32 p, v0, 0; @p bra SKIP; {} SKIP:", kChain, longStep(1));
  for (uint32_t link = 0; link < kChain; ++link) body += fmt::format("mov.u32 v{}, v{};", link, link + 1);
  body += "shfl.sync.bfly.b32 b, y, 0, 31, -1; add.u32 a, a, 1; setp.lt.u32 p, a, 17; @p bra LOOP;";
  return thenShuffle("a long chain of phis", body, [](uint32_t x) { return x % 2 != 0 ? afterLongStep(0, x, 1) : 0; });
}

TEST_CASE("lanes rejoin after each shape of control flow", "[warp][divergence]") {
  checkLaneCases({
      thenShuffle("if and else", ifBit(0, "B") + longStep(1) + "bra END; B:" + longStep(2),
                  [](uint32_t x) { return afterLongStep(0, x, 1 + x % 2); }),
      thenShuffle("short circuit", ifBit(0, "B") + longStep(1) + ifBit(1, "END") + "B:" + longStep(2),
                  [](uint32_t x) {
                    const uint32_t y = (x & 1) != 0 ? 0 : afterLongStep(0, x, 1);
                    return (x & 3) == 2 ? y : afterLongStep(y, x, 2);
                  }),
      thenShuffle("break and continue",
                  "mov.u32 a, x; L: shr.u32 a, a, 2; setp.eq.u32 p, a, 0; @p bra END; and.b32 b, a, 3; setp.eq.u32 p, "
                  "b, 1; @p bra L;" +
                      longStep(1) + "setp.ne.u32 p, b, 2; @p bra L;" + longStep(2),
                  [](uint32_t x) {
                    uint32_t y = 0;
                    for (uint32_t a = x >> 2; a != 0; a >>= 2) {
                      if (a % 4 != 1) y = afterLongStep(y, x, 1);
                      if (a % 4 == 2) return afterLongStep(y, x, 2);
                    }
                    return y;
                  }),
      thenShuffle(
          "a counter that lanes leave with",
          "mov.u32 a, 0; and.b32 b, x, 7; L: add.u32 a, a, 1; st.global.u32 [g], a; setp.le.u32 p, a, b; @p bra L;"
          "setp.lt.u32 p, a, 4; @p bra END;" +
              longStep(1),
          [](uint32_t x) { return x % 8 + 1 < 4 ? 0 : afterLongStep(0, x, 1); }),
      thenShuffle("a switch that falls through",
                  "and.b32 a, x, 3; T: .branchtargets C0, C1, END, C3; brx.idx a, T; C0:" + longStep(1) +
                      "C1:" + longStep(2) + "bra END; C3:" + longStep(3),
                  [](uint32_t x) {
                    const uint32_t y = x % 4 == 0 ? afterLongStep(0, x, 1) : 0;
                    return x % 4 == 2 ? 0 : afterLongStep(y, x, x % 4 == 3 ? 3 : 2);
                  }),
      thenShuffle("a loop with two entries",
                  "bfe.u32 a, x, 1, 2;" + ifBit(0, "B") + "A:" + longStep(1) + "B:" + longStep(2) +
                      "setp.ne.u32 p, a, 0; sub.u32 a, a, 1; @p bra A;" + longStep(3),
                  [](uint32_t x) {
                    uint32_t y = afterLongStep(x % 2 != 0 ? 0 : afterLongStep(0, x, 1), x, 2);
                    for (uint32_t a = x / 2 % 4; a > 0; --a) y = afterLongStep(afterLongStep(y, x, 1), x, 2);
                    return afterLongStep(y, x, 3);
                  }),
      deeplyNested(),
      slowlySpreading(),
      {"a return that is slow to exit",
       ifBit(0, "STAY") + longStep(1) +
           "st.global.u32 [g], y; ret; STAY: setp.eq.u32 q, t, t; vote.sync.ballot.b32 y, q, -1;",
       [](const Thread& t) { return t.x() % 2 != 0 ? t.ballot([](uint32_t x) { return x % 2 != 0; }) : 0; }},
  });
}

TEST_CASE("lanes that wait for each other make progress", "[warp][divergence]") {
  checkLaneCases({
      {"a spin lock",
       "L: atom.acquire.gpu.global.cas.b32 a, [g], 0, 1; setp.ne.u32 p, a, 0; @p bra L;"
       "ld.volatile.global.u32 b, [g + 4]; add.u32 b, b, 1; st.volatile.global.u32 [g + 4], b;"
       "atom.release.gpu.global.exch.b32 a, [g], 0; bar.sync 0; ld.volatile.global.u32 y, [g + 4];",
       [](const Thread&) { return 40; }, 40},
      {"a flag that is set after the join",
       "setp.eq.u32 p, lane, 5; @p bra SET; L: ld.volatile.global.u32 a, [g]; setp.eq.u32 p, a, 0; @p bra L;"
       "SET: st.volatile.global.u32 [g], 7; not.b32 y, x;",
       [](const Thread& t) { return ~t.x(); }, 32},
      {"taking turns",
       "L: ld.acquire.gpu.global.u32 a, [g]; setp.ne.u32 p, a, t; @p bra L; add.u32 y, a, 1; st.release.gpu.global.u32 "
       "[g], y;",
       [](const Thread& t) { return t.id + 1; }, 32},
      {"a shuffle on either side of a join",
       ifBit(0, "J") + "shfl.sync.bfly.b32 y, x, 1, 31, -1; J: st.global.u32 [g], 1; @!p bra DONE; shfl.sync.bfly.b32 "
                       "y, x, 1, 31, -1;",
       [](const Thread& t) { return t.xOf(t.lane() ^ 1); }},
  });
}

TEST_CASE("two paths of a warp that spin at once both yield", "[warp][divergence]") {
  // ptxas 13.0 -O3 moves the barrier's WARPSYNC above the second release, so the lock is never freed.
  checkLaneCases(
      {
          {"two locks in a row",
           "L: atom.acquire.gpu.global.cas.b32 a, [g], 0, 1; setp.ne.u32 p, a, 0; @p bra L;"
           "ld.global.u32 b, [g + 4]; add.u32 b, b, 1; st.global.u32 [g + 4], b; st.release.gpu.global.u32 [g], 0;"
           "M: atom.acquire.gpu.global.cas.b32 a, [g], 0, 1; setp.ne.u32 p, a, 0; @p bra M;"
           "ld.global.u32 b, [g + 4]; add.u32 b, b, 2; st.global.u32 [g + 4], b; st.release.gpu.global.u32 [g], 0;"
           "bar.sync 0; ld.volatile.global.u32 y, [g + 4];",
           [](const Thread&) { return 3 * 8; }, 8},
      },
      /*oursOnly=*/true);
}

}  // namespace
}  // namespace ptxng::test
