// Kernels with an output, an input whose word n is n, and shared memory.
#pragma once

#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <numeric>

#include "execute/harness.h"

namespace ptxng::test {

inline std::string asyncHeader() {
  return ".version 9.0\n.target sm_90\n.address_size 64\n.shared .align 16 .b8 memory[2048];\n";
}

/// The body finds `%out`, `%in`, shared memory in `%s`, its thread's number in `%r1`, and that word of `%out` in `%o`.
inline std::string asyncKernel(std::string_view name, std::string_view body, std::string_view directives = "") {
  return fmt::format(R"(.entry {}(.param .u64 out, .param .u64 in) {} {{
    .reg .pred %p<9>; .reg .b32 %r<20>, %s; .reg .b64 %d<9>, %out, %in, %o;
    ld.param.u64 %out, [out]; ld.param.u64 %in, [in]; mov.u32 %s, memory; mov.u32 %r1, %tid.x;
    mad.wide.u32 %o, %r1, 4, %out;
    {}
    ret;
  }}
  )",
                     name, directives, body);
}

struct AsyncShape {
  std::string kernel;
  uint32_t threads;
  sim::Dim3 grid = {};
};

inline sim::Launch asyncLaunch(const AsyncShape& shape, size_t outputWords) {
  std::vector<uint32_t> input(1024);
  std::iota(input.begin(), input.end(), 0);
  return {.kernel = shape.kernel,
          .grid = shape.grid,
          .block = {shape.threads},
          .arguments = {zeros<uint32_t>(outputWords), buffer(input)}};
}

/// Checks the output under the fixed schedule and two seeded ones.
inline void checkWords(const Compiled& module, const AsyncShape& shape, uint32_t count, uint32_t (*wordAt)(uint32_t)) {
  std::vector<uint32_t> expected(count);
  for (uint32_t word = 0; word < count; ++word) expected[word] = wordAt(word);
  for (uint64_t seed = 0; seed < 3; ++seed) {
    sim::RunOptions options;
    options.seed = seed;
    options.fixedSchedule = seed == 0;
    for (const Run& run : module.run(asyncLaunch(shape, count), options)) {
      INFO(shape.kernel << ", " << run.compiler << ", seed " << seed);
      CHECK(run.buffer<uint32_t>(0) == expected);
    }
  }
}

}  // namespace ptxng::test
