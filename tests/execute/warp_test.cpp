// Each warp operation, in each way that its lanes can come to it.
#include <fmt/core.h>

#include <bit>
#include <catch2/catch.hpp>

#include "execute/lanes.h"

namespace ptxng::test {
namespace {

/// `code` sets `y` under the mask `m`; `expected` gets that mask.
struct WarpOperation {
  std::string code;
  std::function<uint32_t(const Thread&, uint32_t)> expected;
};

uint32_t foldLanes(const Thread& thread, uint32_t mask, const std::function<uint32_t(uint32_t, uint32_t)>& combine) {
  uint32_t total = thread.xOf(std::countr_zero(mask));
  for (mask &= mask - 1; mask != 0; mask &= mask - 1) total = combine(total, thread.xOf(std::countr_zero(mask)));
  return total;
}

uint32_t lanesWithBits(const Thread& thread, uint32_t bits) {
  return thread.ballot([&](uint32_t x) { return (x & bits) != 0; });
}

uint32_t lanesLike(const Thread& thread, uint32_t bits) {
  return thread.ballot([&](uint32_t x) { return ((x ^ thread.x()) & bits) == 0; });
}

WarpOperation reduction(std::string_view spelling, const std::function<uint32_t(uint32_t, uint32_t)>& combine) {
  return {fmt::format("redux.sync.{} y, x, m;", spelling),
          [=](const Thread& t, uint32_t mask) { return foldLanes(t, mask, combine); }};
}

/// Shuffles stay within groups of eight lanes, which all masks here keep whole.
std::vector<WarpOperation> warpOperations() {
  const auto lessSigned = [](uint32_t a, uint32_t b) { return static_cast<int32_t>(a) < static_cast<int32_t>(b); };
  return {
      {"shfl.sync.up.b32 y|q, x, 3, 0x1800, m; @q not.b32 y, y;",
       [](const Thread& t, uint32_t) { return t.lane() % 8 >= 3 ? ~t.xOf(t.lane() - 3) : t.x(); }},
      {"shfl.sync.down.b32 y, x, 34, 0x181f, m;",
       [](const Thread& t, uint32_t) { return t.lane() % 8 < 6 ? t.xOf(t.lane() + 2) : t.x(); }},
      {"shfl.sync.bfly.b32 y, x, 5, 31, m; add.u32 y, y, x; shfl.sync.bfly.b32 y, y, 2, 31, m;",
       [](const Thread& t, uint32_t) { return t.xOf(t.lane() ^ 7) + t.xOf(t.lane() ^ 2); }},
      {"and.b32 a, x, 0; or.b32 a, a, 0x181f; shfl.sync.idx.b32 y, x, x, a, m;",
       [](const Thread& t, uint32_t) { return t.xOf(t.lane() / 8 * 8 + t.x() % 8); }},
      {"and.b32 a, x, 4; setp.eq.u32 q, a, 0; vote.sync.ballot.b32 y, !q, m;",
       [](const Thread& t, uint32_t mask) { return lanesWithBits(t, 4) & mask; }},
      {"and.b32 a, x, 0xf0; setp.ne.u32 q, a, 0; vote.sync.all.pred r, q, m; selp.u32 y, 3, 4, r; @q add.u32 y, y, 8;",
       [](const Thread& t, uint32_t mask) {
         return ((~lanesWithBits(t, 0xf0) & mask) == 0 ? 3 : 4) + ((t.x() & 0xf0) != 0 ? 8 : 0);
       }},
      {"and.b32 a, x, 0xf0; setp.eq.u32 q, a, 0; vote.sync.any.pred q, q, m; selp.u32 y, 3, 4, q;",
       [](const Thread& t, uint32_t mask) { return (~lanesWithBits(t, 0xf0) & mask) != 0 ? 3 : 4; }},
      {"setp.lt.u32 q, t, 20; vote.sync.uni.pred q, q, m; selp.u32 y, 3, 4, q;",
       [](const Thread& t, uint32_t mask) { return t.id >= 32 || mask >> 20 == 0 || mask << 12 == 0 ? 3 : 4; }},
      {"and.b32 a, x, 6; match.any.sync.b32 y, a, m;",
       [](const Thread& t, uint32_t mask) { return lanesLike(t, 6) & mask; }},
      {"and.b32 a, x, 2; and.b32 b, x, 8; mov.b64 w, {a, b}; match.any.sync.b64 y, w, m;",
       [](const Thread& t, uint32_t mask) { return lanesLike(t, 10) & mask; }},
      {"setp.lt.u32 q, t, 20; selp.u32 a, 1, 2, q; match.all.sync.b32 y|q, a, m; @!q add.u32 y, y, 5;",
       [](const Thread& t, uint32_t mask) { return t.id >= 32 || mask >> 20 == 0 || mask << 12 == 0 ? mask : 5; }},
      reduction("add.s32", std::plus<>()),
      reduction("min.s32", [=](uint32_t a, uint32_t b) { return lessSigned(a, b) ? a : b; }),
      reduction("max.u32", [](uint32_t a, uint32_t b) { return std::max(a, b); }),
      reduction("and.b32", std::bit_and<>()),
      reduction("or.b32", std::bit_or<>()),
      reduction("xor.b32", std::bit_xor<>()),
      {"elect.sync y|q, m; @q add.u32 y, y, 64;",
       [](const Thread& t, uint32_t mask) {
         const auto leader = static_cast<uint32_t>(std::countr_zero(mask));
         return leader + (t.lane() == leader ? 64 : 0);
       }},
      {"mov.u32 a, words; mad.lo.u32 b, t, 4, a; st.shared.u32 [b], x; bar.warp.sync m; xor.b32 b, b, 4; ld.shared.u32 "
       "y, [b];",
       [](const Thread& t, uint32_t) { return t.xOf(t.lane() ^ 1); }},
  };
}

/// `setting` has `{0}` for the operation; `mask` gives a thread's mask, or 0 if it stays away.
void checkOperationsIn(const std::string& setting, const std::function<uint32_t(const Thread&)>& mask) {
  std::vector<LaneCase> cases;
  for (const WarpOperation& operation : warpOperations()) {
    cases.push_back({operation.code, fmt::format(fmt::runtime(setting), operation.code),
                     [=](const Thread& t) { return mask(t) == 0 ? 0 : operation.expected(t, mask(t)); }});
  }
  checkLaneCases(cases);
}

constexpr std::string_view kTileMask = "and.b32 m, lane, 24; shl.b32 m, 0xff, m;";
uint32_t tileMask(const Thread& thread) { return 0xffU << (thread.lane() & 24); }

/// The store keeps the two copies from being merged.
constexpr std::string_view kOnTwoPaths =
    "and.b32 c, x, 1; setp.eq.u32 p, c, 0; @p bra EVEN; {0} bra DONE; EVEN: st.global.u32 [g], 1; {0}";

TEST_CASE("warp operations in a whole warp", "[warp]") {
  checkOperationsIn("mov.u32 m, -1; {0}", [](const Thread&) { return ~0U; });
}

TEST_CASE("warp operations with several masks at once", "[warp]") {
  checkOperationsIn(std::string(kTileMask) + "{0}", tileMask);
}

TEST_CASE("warp operations on one side of a branch", "[warp]") {
  checkOperationsIn("and.b32 c, lane, 8; setp.eq.u32 p, c, 0; @p bra DONE; mov.u32 m, 0xff00ff00; {0}",
                    [](const Thread& t) { return (t.lane() & 8) != 0 ? 0xff00ff00 : 0; });
}

TEST_CASE("warp operations that meet at different instructions", "[warp]") {
  checkOperationsIn("mov.u32 m, -1;" + std::string(kOnTwoPaths), [](const Thread&) { return ~0U; });
  checkOperationsIn(std::string(kTileMask) + std::string(kOnTwoPaths), tileMask);
}

TEST_CASE("warp operations whose lanes are there although they might not be", "[warp]") {
  checkOperationsIn(
      "shr.u32 c, t, 5; setp.eq.u32 p, c, 0; mov.u32 m, -1; @p bra FIRST; {0} bra DONE; FIRST: st.global.u32 [g], 1; "
      "{0}",
      [](const Thread&) { return ~0U; });
}

TEST_CASE("activemask, and warps that are not full", "[warp]") {
  const auto odd = [](const Thread& t) { return lanesWithBits(t, 1); };
  checkLaneCases({
      {"a short warp", "activemask.b32 y;", [](const Thread& t) { return t.id < 32 ? ~0U : 0xff; }, 40},
      {"after an exit",
       "and.b32 a, x, 1; setp.eq.u32 p, a, 0; @p exit; setp.eq.u32 q, t, t; vote.sync.ballot.b32 y, q, -1;",
       [=](const Thread& t) { return t.x() % 2 != 0 ? odd(t) : 0; }, 40},
      {"as the mask",
       "and.b32 a, x, 1; setp.eq.u32 p, a, 0; @p bra DONE; activemask.b32 m; redux.sync.add.u32 y, 1, m;",
       [=](const Thread& t) { return t.x() % 2 != 0 ? std::popcount(odd(t)) : 0; }},
  });
}

TEST_CASE("barriers of a block", "[warp][barrier]") {
  const std::string store = "mov.u32 a, words; mad.lo.u32 b, t, 4, a; st.shared.u32 [b], x;";
  const std::string load = "xor.b32 c, t, 33; mad.lo.u32 b, c, 4, a; ld.shared.u32 y, [b];";
  const auto exchanged = [](const Thread& t) { return t.inputs[t.id ^ 33]; };
  const auto oddCount = [](const Thread& t) {
    return static_cast<uint32_t>(std::ranges::count_if(t.inputs, [](uint32_t x) { return x % 2 != 0; }));
  };
  const std::string isOdd = "and.b32 c, x, 1; setp.ne.u32 q, c, 0;";
  const std::string zero = "ld.global.u32 m, [g + 8];";
  const auto onTwoPaths = [](const std::string& code) { return fmt::format(fmt::runtime(kOnTwoPaths), code); };
  checkLaneCases({
      {"constant", store + "bar.sync 0;" + load, exchanged},
      {"with a count", store + "barrier.cta.sync.aligned 15, 64;" + load, exchanged},
      {"number in a register", store + zero + "add.u32 m, m, 9; bar.sync m;" + load, exchanged},
      {"count in a register", store + zero + "add.u32 m, m, 64; barrier.sync 2, m;" + load, exchanged},
      {"both in registers", store + zero + "add.u32 c, m, 64; add.u32 m, m, 7; bar.sync m, c;" + load, exchanged},
      {"on two paths", store + onTwoPaths("barrier.sync 1;" + load), exchanged},
      {"on two paths, in registers", store + zero + "add.u32 m, m, 64;" + onTwoPaths("barrier.sync 3, m;" + load),
       exchanged},
      {"arrive", store + "setp.lt.u32 p, t, 32; @p bra WAIT; bar.arrive 4, 64; bra DONE; WAIT: bar.sync 4, 64;" + load,
       [=](const Thread& t) { return t.id < 32 ? exchanged(t) : 0; }},
      {"popc", isOdd + "bar.red.popc.u32 y, 0, q;", oddCount},
      {"popc on two paths", isOdd + onTwoPaths("barrier.red.popc.u32 y, 5, 64, !q;"),
       [=](const Thread& t) { return 64 - oddCount(t); }},
      {"and, or",
       "setp.eq.u32 q, t, 40; bar.red.or.pred p, 1, q; bar.red.and.pred r, 1, 64, !q; selp.u32 y, 1, 2, p; @!r add.u32 "
       "y, y, 4;",
       [](const Thread&) { return 5; }},
      {"or on two paths", "setp.eq.u32 q, t, 40;" + onTwoPaths("barrier.red.or.pred r, 1, q; selp.u32 y, 1, 2, r;"),
       [](const Thread&) { return 1; }},
  });
}

}  // namespace
}  // namespace ptxng::test
