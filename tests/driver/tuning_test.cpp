// What `.pragma "nounroll"`, `--knob` and `--schedule` do to the code.
#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <string>

#include "cubin/reader.h"
#include "ptxas-ng/compile.h"

namespace ptxng::test {
namespace {

std::string summingLoop(std::string_view inModule, std::string_view onKernel, std::string_view inLoop) {
  return fmt::format(R"(.version 8.8
    .target sm_90
    .address_size 64
    {}
    .visible .entry sum(.param .u64 data, .param .u32 count) {} {{
      .reg .b32 i, n, x, s; .reg .b64 a; .reg .pred p;
      ld.param.u64 a, [data]; ld.param.u32 n, [count]; mov.u32 i, 0; mov.u32 s, 0;
      NEXT: {}
      ld.global.u32 x, [a]; mad.lo.u32 s, s, s, x; add.u64 a, a, 4096; add.u32 i, i, 1; setp.lt.u32 p, i, n; @p bra NEXT;
      st.global.u32 [a], s; ret;
    }})",
                     inModule, onKernel, inLoop);
}

std::string tunedCubin(const std::string& ptx, std::vector<std::string_view> options = {}) {
  options.emplace_back("-arch=sm_90");
  const CompileResult result = compile(ptx, options);
  INFO(result.log);
  REQUIRE(result.succeeded);
  return result.cubin;
}

TEST_CASE("nounroll holds in each of its three places", "[tuning]") {
  constexpr std::string_view kPragma = ".pragma \"nounroll\";";
  const size_t rolled = tunedCubin(summingLoop("", "", ""), {"--disable-phase=OriLoopUnrolling"}).size();
  CHECK(tunedCubin(summingLoop("", "", "")).size() > rolled);
  CHECK(tunedCubin(summingLoop(kPragma, "", "")).size() == rolled);
  CHECK(tunedCubin(summingLoop("", kPragma, "")).size() == rolled);
  CHECK(tunedCubin(summingLoop("", "", kPragma)).size() == rolled);
}

TEST_CASE("a strategy trades registers for loads in flight", "[tuning]") {
  const auto registers = [](std::string_view strategy) {
    const std::string bytes =
        tunedCubin(summingLoop("", "", ""), {"--knob=unroll-factor=64,unroll-size=1000", "--schedule", strategy});
    return cubin::File(bytes).kernels().front().registerCount;
  };
  CHECK(registers("min-registers") < registers("max-occupancy"));
  CHECK(registers("max-occupancy") <= 32);
  CHECK(registers("max-memory-clause") > 32);
  CHECK(registers("max-ilp") > 64);
}

TEST_CASE("a wrong knob is named", "[tuning]") {
  const auto complaint = [](std::string_view option) {
    return compile(summingLoop("", "", ""), {"-arch=sm_90", option}).log;
  };
  CHECK_THAT(complaint("--knob=unroll=2"), Catch::Contains("Unknown knob 'unroll'"));
  CHECK_THAT(complaint("--knob=unroll-factor=65"), Catch::Contains("from 0 to 64"));
  CHECK_THAT(complaint("--schedule=fast"), Catch::Contains("one of balanced, max-occupancy"));
}

}  // namespace
}  // namespace ptxng::test
