#include "execute/shapes.h"

#include <fmt/format.h>

#include <catch2/catch.hpp>

#include "common/environment.h"
#include "execute/harness.h"

namespace ptxng::test {

constexpr uint32_t kShapeThreads = 64;

bool phaseActs(std::string_view phase, std::string_view ptx, const std::vector<std::string>& flags) {
  const std::string input = scratchPath("acts.ptx");
  writeFile(input, fmt::format("{}{}", ptx.find(".version") == std::string_view::npos ? kPtxHeader : "", ptx));
  const auto dump = [&](std::string_view side) {
    std::vector<std::string> command = {programPath("ptxas-ng"),
                                        "-arch=sm_90",
                                        input,
                                        "-o",
                                        scratchPath("acts.cubin"),
                                        fmt::format("--dump-{}={}", side, phase)};
    command.insert(command.end(), flags.begin(), flags.end());
    const ProgramResult result = runProgram(command);
    REQUIRE(result.status == 0);
    std::string text = result.out + result.err;
    const std::string heading = fmt::format("// {} ", side);
    for (size_t at = text.find(heading); at != std::string::npos; at = text.find(heading, at))
      text.erase(at, heading.size());
    return text;
  };
  return dump("before") != dump("after");
}

void checkShapes(const std::vector<Shape>& shapes, const std::vector<std::string>& flags) {
  std::string ptx;
  for (const Shape& shape : shapes) {
    const std::string kernel = fmt::format(R"(.visible .entry {}(.param .u64 out) {} {{
        .reg .b32 t, r, s, a, b, c, d, i, v<48>; .reg .b64 o, g; .reg .pred p, q;
        .shared .align 16 .b32 words[1024]; .local .align 16 .b8 frame[32];
        ld.param.u64 o, [out]; mov.u32 t, %tid.x; mov.u32 s, words; mov.u32 r, 0;
        {}
        mad.wide.u32 o, t, 4, o; st.global.u32 [o], r; ret;
      }}
      )",
                                           shape.name, shape.directives, shape.body);
    INFO(shape.name << " and " << shape.phase);
    if (!shape.phase.empty()) CHECK(phaseActs(shape.phase, kernel, flags));
    ptx += kernel;
  }
  const Compiled module(ptx, {.oursOnly = !flags.empty(), .flags = flags});
  for (const Shape& shape : shapes) {
    std::vector<uint32_t> expected(kShapeThreads);
    for (uint32_t t = 0; t < kShapeThreads; ++t) expected[t] = shape.result(t);
    for (const Run& run : module.run({.kernel = std::string(shape.name),
                                      .block = {kShapeThreads},
                                      .arguments = {zeros<uint32_t>(kShapeThreads)}})) {
      INFO(shape.name << " by " << run.compiler);
      CHECK(run.buffer<uint32_t>(0) == expected);
    }
  }
}

std::string forEachNumber(uint32_t count, std::string_view pattern) {
  std::string text;
  for (uint32_t n = 0; n < count; ++n) text += fmt::format(fmt::runtime(pattern), fmt::arg("n", n));
  return text;
}

}  // namespace ptxng::test
