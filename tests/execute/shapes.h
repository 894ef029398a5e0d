// Small kernels of 64 threads, each of which leaves one number.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ptxng::test {

struct Shape {
  std::string_view name;
  /// Has the thread's index in `t`, the start of a shared array in `s` and that of the output in `o`, and leaves its
  /// result in `r`.
  std::string body;
  std::function<uint32_t(uint32_t)> result;
  /// A phase that must change it, so that running it says something about that phase.
  std::string_view phase;
  std::string_view directives;
};

void checkShapes(const std::vector<Shape>& shapes, const std::vector<std::string>& flags = {});

/// `pattern` for each `{n}` below `count`.
std::string forEachNumber(uint32_t count, std::string_view pattern);

/// Whether the phase changes a kernel of the module, which has no header yet.
bool phaseActs(std::string_view phase, std::string_view ptx, const std::vector<std::string>& flags = {});

}  // namespace ptxng::test
