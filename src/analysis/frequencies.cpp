#include "analysis/frequencies.h"

#include <algorithm>

namespace ptxng::analysis {
namespace {

/// A block that a phase has added since stands to a predecessor as it would without a profile.
IdMap<ori::BlockId, uint64_t> followProfile(const ori::Function& fn, const IdMap<ori::BlockId, uint64_t>& guesses) {
  IdMap<ori::BlockId, uint64_t> frequencies;
  for (const ori::Block& block : fn.blocks) {
    const ori::BlockId id(frequencies.size());
    uint64_t inherited = 1;
    for (const ori::BlockId pred : block.preds) {
      if (pred < id && guesses[pred] != 0)
        inherited = std::max(inherited, frequencies[pred] * guesses[id] / guesses[pred]);
    }
    frequencies.add(block.cold ? 0 : block.runs != 0 ? block.runs : std::min<uint64_t>(inherited, kMostRuns));
  }
  return frequencies;
}

}  // namespace

IdMap<ori::BlockId, uint64_t> estimateFrequencies(const ori::Function& fn) {
  constexpr int32_t kDeepestCounted = 4;
  std::vector<int32_t> depthChange(fn.blocks.size() + 1);
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    for (const ori::BlockId successor : fn.blocks[ori::BlockId(index)].succs) {
      if (successor.index() > index) continue;
      ++depthChange[successor.index()];
      --depthChange[index + 1];
    }
  }
  IdMap<ori::BlockId, uint64_t> frequencies;
  frequencies.reserve(fn.blocks.size());
  int32_t depth = 0;
  for (const ori::Block& block : fn.blocks) {
    depth += depthChange[frequencies.size()];
    frequencies.add(block.cold ? 0 : uint64_t{1} << (3 * std::min(depth, kDeepestCounted)));
  }
  if (hasProfile(fn)) return followProfile(fn, frequencies);
  return frequencies;
}

}  // namespace ptxng::analysis
