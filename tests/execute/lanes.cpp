#include "execute/lanes.h"

#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <random>

#include "execute/harness.h"

namespace ptxng::test {
namespace {

constexpr std::string_view kLaneKernel = R"(
.visible .entry k{}(.param .u64 in, .param .u64 out, .param .u64 scratch) {{
  .reg .b32 x, y, t, lane, a, b, c, m;
  .reg .pred p, q, r;
  .reg .b64 w, g, place, step;
  .shared .align 16 .b32 words[64];
  mov.u32 t, %tid.x;
  mov.u32 lane, %laneid;
  mov.u32 y, 0;
  ld.param.u64 g, [scratch];
  ld.param.u64 place, [in];
  mul.wide.u32 step, t, 4;
  add.u64 place, place, step;
  ld.global.u32 x, [place];
  {}
DONE:
  ld.param.u64 place, [out];
  add.u64 place, place, step;
  st.global.u32 [place], y;
}}
)";

constexpr uint64_t kLaneSeeds = 4;

}  // namespace

uint32_t Thread::ballot(const std::function<bool(uint32_t)>& test) const {
  uint32_t lanes = 0;
  for (uint32_t other = 0; other < 32 && id - lane() + other < inputs.size(); ++other) {
    if (test(xOf(other))) lanes |= 1U << other;
  }
  return lanes;
}

void checkLaneCases(const std::vector<LaneCase>& cases, bool oursOnly) {
  std::string ptx;
  for (size_t index = 0; index < cases.size(); ++index) ptx += fmt::format(kLaneKernel, index, cases[index].body);
  const Compiled module(ptx, {.oursOnly = oursOnly});
  for (size_t index = 0; index < cases.size(); ++index) {
    const LaneCase& test = cases[index];
    for (uint64_t seed = 0; seed < kLaneSeeds; ++seed) {
      INFO("k" << index << ", " << test.name << ", seed " << seed);
      std::mt19937 random(seed);
      std::vector<uint32_t> inputs(test.threads);
      for (uint32_t& input : inputs) input = static_cast<uint32_t>(random());
      std::vector<uint32_t> expected(test.threads);
      for (uint32_t id = 0; id < test.threads; ++id) expected[id] = test.expected({inputs, id});
      const sim::Launch launch = {.kernel = fmt::format("k{}", index),
                                  .block = {test.threads},
                                  .arguments = {buffer(inputs), zeros<uint32_t>(test.threads), zeros<uint32_t>(64)}};
      for (const Run& run : module.run(launch, {.seed = seed, .fixedSchedule = seed == 0, .stepBudget = 2'000'000})) {
        INFO(run.compiler);
        CHECK(run.buffer<uint32_t>(1) == expected);
      }
    }
  }
}

}  // namespace ptxng::test
