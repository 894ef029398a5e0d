// The innermost loops that count: they are left only at the end of their body, by a test of a counter.
#pragma once

#include <optional>
#include <vector>

#include "ori/builder.h"

namespace ptxng::opt {

inline constexpr uint32_t kMostTripsCounted = 1024;

/// The loop goes round again while `counter + bias`, as it was at the header, stands in `relation` to `bound`.
struct CountedLoop {
  std::vector<ori::BlockId> blocks;  ///< In order: the header first and the latch last.
  size_t size = 0;                   ///< Instructions other than phis.
  size_t counter = 0;                ///< The place of its phi in the header.
  size_t counterHigh = 0;            ///< The same for the high half, if `bound` has one.
  int64_t step = 0;
  int64_t bias = 0;
  ori::Vec bound;
  ori::Mod relation = ori::Mod::NE;  ///< NE, or LT and LE for a positive step, or GT and GE for a negative one.
  ori::Sign sign = ori::Sign::Signed;

  ori::BlockId header() const { return blocks.front(); }
  ori::BlockId latch() const { return blocks.back(); }
  /// The place among the header's predecessors of the one that is not the latch.
  size_t entryEdge(const ori::Function& fn) const { return fn.blocks[header()].preds[0] == latch() ? 1 : 0; }
  /// Where it is left for.
  ori::BlockId exit(const ori::Function& fn) const {
    const auto& succs = fn.blocks[latch()].succs;
    return succs[succs[0] == header() ? 1 : 0];
  }
  /// The counter on entry.
  ori::Vec start(const ori::Function& fn) const;
  /// How often the body runs, if that is a constant and at most `most`.
  std::optional<uint32_t> constantTrips(const ori::Function& fn, uint32_t most) const;
};

/// For Ori that still has its Int64 forms.
std::vector<CountedLoop> findCountedLoops(const ori::Function& fn);

/// Whether the block is a whole loop, with one way in and one way out.
bool loopsByItself(const ori::Function& fn, ori::BlockId id);
/// For such a block. It needs no analysis of the function.
std::optional<CountedLoop> asCountedLoop(const ori::Function& fn, ori::BlockId id);

}  // namespace ptxng::opt
