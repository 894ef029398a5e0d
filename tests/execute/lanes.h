// Small kernels in which each thread turns one input word into one output word.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace ptxng::test {

/// What a thread of a single block can know.
struct Thread {
  const std::vector<uint32_t>& inputs;
  uint32_t id;

  uint32_t lane() const { return id % 32; }
  uint32_t x() const { return inputs[id]; }
  /// The input of a lane of its warp.
  uint32_t xOf(uint32_t otherLane) const { return inputs[id - lane() + otherLane]; }
  /// The lanes of its warp whose input passes the test.
  uint32_t ballot(const std::function<bool(uint32_t)>& test) const;
};

/// `body` finds its input in `x`, `%tid.x` in `t`, `%laneid` in `lane` and 0 in `y`, where it leaves its output. It may
/// use `a`, `b`, `c`, `m`, the predicates `p`, `q` and `r`, the 64-bit `w`, 64 shared words at `words`, and a zeroed
/// global buffer at `g`. `DONE` labels the store of `y`; a thread that skips it has the output 0.
struct LaneCase {
  std::string name;
  std::string body;
  std::function<uint32_t(const Thread&)> expected;
  uint32_t threads = 64;
};

/// Compiles all cases into one module, and runs each under several orders of warps and paths.
void checkLaneCases(const std::vector<LaneCase>& cases, bool oursOnly = false);

}  // namespace ptxng::test
