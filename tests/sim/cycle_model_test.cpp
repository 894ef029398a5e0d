#include <catch2/catch.hpp>
#include <string>

#include "common/environment.h"
#include "sim/specimen.h"

namespace ptxng::test {
namespace {

constexpr uint64_t kRepeats = 64;

/// The cycles that each of `kRepeats` copies of `step` adds.
double cyclesOfStep(const std::string& step, uint32_t threads) {
  const auto cycles = [&](uint64_t copies) {
    std::string body = ".shared .b32 s[1024]; mov.b32 a, tid; mov.b32 b, n; shl.b32 c, tid, 2;";
    while (copies-- > 0) body += step;
    return Specimen(body + "st.global.u32 [base], a;").run(threads, 0, {.fixedSchedule = true}).cycles;
  };
  return static_cast<double>(cycles(2 * kRepeats) - cycles(kRepeats)) / kRepeats;
}

TEST_CASE("other warps hide a latency until a pipe is full", "[cycles]") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string chain = "fma.rn.f32 a, a, a, b;";
  CHECK(cyclesOfStep(chain, 32) == Approx(4).margin(0.1));
  CHECK(cyclesOfStep(chain, 4 * 4 * 32) == Approx(4).margin(0.2));
  CHECK(cyclesOfStep(chain, 1024) == Approx(8).margin(0.2));
  CHECK(cyclesOfStep("mad.lo.u32 a, a, a, b;", 1024) == Approx(16).margin(0.2));
  CHECK(cyclesOfStep("ex2.approx.ftz.f32 a, a;", 1024) == Approx(64).margin(3));
}

TEST_CASE("a barrier makes warps wait for the slowest", "[cycles]") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string load = "@p ld.volatile.global.u32 a, [base]; @p st.volatile.shared.u32 [s], a;";
  const std::string first = "setp.lt.u32 p, tid, 32;" + load;
  const std::string second = "setp.ge.u32 p, tid, 32;" + load;
  CHECK(cyclesOfStep(first + "bar.sync 0;" + second + "bar.sync 0;", 64) > 1.5 * cyclesOfStep(first + second, 64));
}

}  // namespace
}  // namespace ptxng::test
