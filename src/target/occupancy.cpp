#include "target/occupancy.h"

#include <llvm/Support/MathExtras.h>

#include <algorithm>

namespace ptxng::target {
namespace {

constexpr uint32_t kBarriersPerBlockSlot = 2;
constexpr uint32_t kMostThreadsPerBlock = 1024;

}  // namespace

Occupancy occupancyOf(const Target& target, const BlockNeeds& needs) {
  const uint32_t warps = llvm::divideCeil(std::max(needs.threads, 1U), kWarpSize);
  const uint64_t sharedBytes = llvm::alignTo(needs.sharedBytes + target.systemSharedBytes, target.sharedGranule);
  Occupancy result{.allowed = {needs.threads > kMostThreadsPerBlock ? 0 : target.maxWarpsPerSm / warps,
                               target.maxBlocksPerSm, target.residentWarps(needs.registers) / warps,
                               static_cast<uint32_t>(target.sharedBytesPerSm / std::max<uint64_t>(sharedBytes, 1)),
                               kBarriersPerBlockSlot * target.maxBlocksPerSm /
                                   std::max(target.has(Feature::Clusters) ? needs.barriers : 0, 1U)}};
  result.blocks = std::ranges::min(result.allowed);
  result.warps = result.blocks * warps;
  return result;
}

uint32_t sharedBytesForBlocks(const Target& target, uint32_t blocks) {
  return llvm::alignDown(target.sharedBytesPerSm / blocks, target.sharedGranule) - target.systemSharedBytes;
}

uint32_t barriersForBlocks(const Target& target, uint32_t blocks) {
  return kBarriersPerBlockSlot * target.maxBlocksPerSm / blocks;
}

}  // namespace ptxng::target
