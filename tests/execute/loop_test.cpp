// Counted loops of each kind that unrolling tells apart. Each thread has a trip count of its own.
#include <fmt/format.h>

#include <catch2/catch.hpp>
#include <numeric>

#include "execute/harness.h"

namespace ptxng::test {
namespace {

constexpr uint32_t kLoopThreads = 32;
constexpr uint32_t kLoopWords = 64;

struct LoopShape {
  std::string_view type;
  std::string_view relation;
  int64_t start;
  int64_t step;
  bool testsBeforeStep = false;
  bool readsCounter = true;  ///< Otherwise the hash stands in for it until the loop is over.
};

/// Thread `t` counts from `start` toward `start + reach * t`, hashing the counter and a word that it loads.
std::string countingKernel(std::string_view name, const LoopShape& shape, int64_t reach, std::string_view thread) {
  const std::string step = fmt::format("add.{} i, i, {};", shape.type, shape.step);
  const std::string test = fmt::format("setp.{}.{} p, i, n;", shape.relation, shape.type);
  return fmt::format(R"(.visible .entry {0}(.param .u64 in, .param .u64 out) {{
      .reg .{1} i, n; .reg .u32 t, h, x, w; .reg .u64 a, b; .reg .pred p;
      ld.param.u64 a, [in]; mov.u32 t, {2}; mov.u32 h, 1;
      cvt.{1}.u32 n, t; mad.lo.{1} n, n, {3}, {4}; mov.{1} i, {4};
    LOOP:
      {6} and.b32 w, x, 63; mad.wide.u32 b, w, 4, a; ld.global.u32 w, [b];
      mad.lo.u32 h, h, 31, w; xor.b32 h, h, x;
      {5} @p bra LOOP;
      cvt.u32.{1} x, i; add.u32 h, h, x;
      ld.param.u64 a, [out]; mov.u32 t, %tid.x; mad.wide.u32 a, t, 4, a; st.global.u32 [a], h; ret;
    }}
    )",
                     name, shape.type, thread, reach, shape.start, shape.testsBeforeStep ? test + step : step + test,
                     shape.readsCounter ? fmt::format("cvt.u32.{} x, i;", shape.type) : "shr.u32 x, h, 3;");
}

template <typename T>
uint32_t countOnHost(const LoopShape& shape, uint64_t distance, const std::vector<uint32_t>& words) {
  const auto bound = static_cast<T>(static_cast<uint64_t>(shape.start) + distance);
  uint64_t counter = shape.start;
  uint32_t hash = 1;
  for (bool again = true; again;) {
    const uint32_t mixed = shape.readsCounter ? static_cast<uint32_t>(counter) : hash >> 3;
    hash = (hash * 31 + words[mixed % kLoopWords]) ^ mixed;
    const auto tested = static_cast<T>(shape.testsBeforeStep ? counter : counter + shape.step);
    counter += shape.step;
    again = shape.relation == "ne"   ? tested != bound
            : shape.relation == "lt" ? tested < bound
            : shape.relation == "le" ? tested <= bound
            : shape.relation == "gt" ? tested > bound
                                     : tested >= bound;
  }
  return hash + static_cast<uint32_t>(counter);
}

TEST_CASE("Counted loops run as often as written", "[loop]") {
  auto shapes = std::to_array<LoopShape>({
      {"s32", "lt", 0, 1},
      {"s32", "le", -9, 2},
      {"s32", "gt", 5, -3},
      {"s32", "ge", INT32_MIN + 99, -1},
      {"u32", "lt", 0, 2},
      {"u32", "le", INT32_MAX - 7, 1, true},
      {"u32", "gt", 200, -3, true},
      {"s32", "lt", INT32_MAX - 140, 4},
      {"u32", "ne", -12, 1, true},
      {"s32", "ne", 20, -5, true},
      {"s64", "lt", -20, 3},
      {"u64", "le", UINT32_MAX - 9, 1},
      {"s64", "ge", 1LL << 32, -2},
      {"u64", "ne", (1LL << 32) + 16, -4, true},
  });
  const bool readsCounter = GENERATE(true, false);
  for (LoopShape& shape : shapes) shape.readsCounter = readsCounter;
  constexpr uint32_t kFixedThread = 6;
  // Where the test allows it, bounds fall between the counter's values.
  const auto reachOf = [](const LoopShape& shape) {
    return shape.relation == "ne" ? shape.step : shape.step > 0 ? 3 : -3;
  };
  std::string ptx;
  for (size_t index = 0; index < shapes.size(); ++index) {
    ptx += countingKernel(fmt::format("varying{}", index), shapes[index], reachOf(shapes[index]), "%tid.x");
    ptx += countingKernel(fmt::format("fixed{}", index), shapes[index], reachOf(shapes[index]),
                          std::to_string(kFixedThread));
  }
  const Compiled module(ptx);
  std::vector<uint32_t> words(kLoopWords);
  std::iota(words.begin(), words.end(), 1000);
  for (size_t index = 0; index < shapes.size(); ++index) {
    const LoopShape& shape = shapes[index];
    const auto count = shape.type == "s32"   ? countOnHost<int32_t>
                       : shape.type == "u32" ? countOnHost<uint32_t>
                       : shape.type == "s64" ? countOnHost<int64_t>
                                             : countOnHost<uint64_t>;
    for (const std::string_view kind : {"varying", "fixed"}) {
      std::vector<uint32_t> expected;
      for (uint32_t t = 0; t < kLoopThreads; ++t)
        expected.push_back(count(shape, reachOf(shape) * (kind == "fixed" ? kFixedThread : t), words));
      const sim::Launch launch = {.kernel = fmt::format("{}{}", kind, index),
                                  .block = {kLoopThreads},
                                  .arguments = {buffer(words), zeros<uint32_t>(kLoopThreads)}};
      for (const Run& run : module.run(launch)) {
        INFO(launch.kernel << " by " << run.compiler);
        CHECK(run.buffer<uint32_t>(1) == expected);
      }
    }
  }
}

TEST_CASE("An invariant shuffle and an invariant vote stay right while lanes leave their loop", "[loop]") {
  const Compiled module(R"(.visible .entry k(.param .u64 out) {
      .reg .u32 t, v, i, h, x; .reg .u64 a; .reg .pred p, odd;
      ld.param.u64 a, [out]; mov.u32 t, %tid.x; mad.wide.u32 a, t, 4, a;
      mad.lo.u32 v, t, 5, 7; and.b32 x, t, 1; setp.ne.u32 odd, x, 0; mov.u32 i, 31; mov.u32 h, 0;
    LOOP:
      .pragma "nounroll";
      shfl.sync.idx.b32 x, v, 1, 31, -1; mad.lo.u32 h, h, 3, x;
      vote.sync.ballot.b32 x, odd, -1; add.u32 h, h, x;
      st.global.u32 [a], h;
      setp.eq.u32 p, i, t; @p exit;
      sub.u32 i, i, 1; setp.ne.u32 p, i, 8; @p bra LOOP;
    })");
  std::vector<uint32_t> expected(kLoopThreads);
  uint32_t hash = 0;
  for (uint32_t last = kLoopThreads - 1; last > 8; --last) {
    hash = hash * 3 + 12 + (0xaaaaaaaaU & ~0U >> (kLoopThreads - 1 - last));
    std::fill_n(expected.begin(), last + 1, hash);
  }
  for (const Run& run :
       module.run({.kernel = "k", .block = {kLoopThreads}, .arguments = {zeros<uint32_t>(kLoopThreads)}})) {
    INFO(run.compiler);
    CHECK(run.buffer<uint32_t>(0) == expected);
  }
}

}  // namespace
}  // namespace ptxng::test
