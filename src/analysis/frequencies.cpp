#include "analysis/frequencies.h"

#include <algorithm>

namespace ptxng::analysis {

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
  return frequencies;
}

}  // namespace ptxng::analysis
