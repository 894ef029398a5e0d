#include "target/occupancy.h"

#include <llvm/Support/MathExtras.h>

#include <algorithm>

namespace ptxng::target {
namespace {

constexpr uint32_t kSharedGranule = 128;
constexpr uint32_t kBarriersPerBlockSlot = 2;
constexpr uint32_t kMostThreadsPerBlock = 1024;

}  // namespace

Occupancy occupancyOf(const Target& target, const BlockNeeds& needs, uint32_t sharedBytesPerSm) {
  const uint32_t warps = llvm::divideCeil(std::max(needs.threads, 1U), kWarpSize);
  const uint64_t sharedBytes = llvm::alignTo(needs.sharedBytes + target.reservedSharedBytes, kSharedGranule);
  Occupancy result{.allowed = {needs.threads > kMostThreadsPerBlock ? 0 : target.maxWarpsPerSm / warps,
                               target.maxBlocksPerSm, target.residentWarps(needs.registers) / warps,
                               static_cast<uint32_t>(sharedBytesPerSm / std::max<uint64_t>(sharedBytes, 1)),
                               kBarriersPerBlockSlot * target.maxBlocksPerSm / std::max(needs.barriers, 1U)}};
  result.blocks = std::ranges::min(result.allowed);
  result.warps = result.blocks * warps;
  return result;
}

uint32_t sharedBytesForBlocks(const Target& target, uint32_t blocks) {
  return llvm::alignDown(kSharedBytesPerSm / blocks, kSharedGranule) - target.reservedSharedBytes;
}

uint32_t barriersForBlocks(const Target& target, uint32_t blocks) {
  return kBarriersPerBlockSlot * target.maxBlocksPerSm / blocks;
}

}  // namespace ptxng::target
