// The blocks that run together and see each other's shared memory.
#include <fmt/core.h>

#include <algorithm>

#include "sim/warp.h"

namespace ptxng::sim {
namespace {

Dim3 placeIn(const Dim3& whole, uint64_t index) {
  return {static_cast<uint32_t>(index % whole.x), static_cast<uint32_t>(index / whole.x % whole.y),
          static_cast<uint32_t>(index / whole.x / whole.y)};
}

}  // namespace

Cluster::Cluster(Device& device, uint64_t number) : device(device) {
  const Dim3 corner = cornerOf(device, number);
  for (uint32_t rank = 0; rank < device.clusterSize.count(); ++rank) {
    const Dim3 within = placeIn(device.clusterSize, rank);
    blocks.push_back(
        std::make_unique<Block>(*this, rank, Dim3{corner.x + within.x, corner.y + within.y, corner.z + within.z}));
  }
}

Dim3 Cluster::cornerOf(const Device& device, uint64_t number) {
  const Dim3 place = placeIn(device.clusterCount(), number);
  return {place.x * device.clusterSize.x, place.y * device.clusterSize.y, place.z * device.clusterSize.z};
}

bool Cluster::finished() const {
  return std::ranges::all_of(blocks, [](const auto& block) { return block->liveWarps == 0; });
}

uint8_t* Cluster::locate(uint32_t address, uint32_t size, uint32_t alignment, uint32_t lane) {
  const uint32_t rank = address / kWindowBytes;
  const uint32_t offset = address % kWindowBytes;
  const uint32_t start = device.firstSharedByte;
  if (address % alignment != 0) {
    throw Stop{FaultKind::BadAddress, fmt::format("{:#x} is misaligned for {} bytes", address, alignment), lane};
  }
  if (rank >= blocks.size() || offset < start || uint64_t{offset} + size > device.sharedBytes) {
    throw Stop{FaultKind::OutsideShared,
               fmt::format("{} bytes at {:#x} are not within {:#x} to {:#x}", size, address, start, device.sharedBytes),
               lane};
  }
  if (blocks[rank]->liveWarps == 0) {
    throw Stop{FaultKind::OutsideShared, fmt::format("block {} of the cluster has exited", rank), lane};
  }
  return &blocks[rank]->shared[offset];
}

void Cluster::arrive(Warp& warp) {
  const bool arrived = warp.clusterArrivals > warp.clusterWaits;
  if (arrived != warp.arrival.waits) {
    throw Stop{FaultKind::BadCode, "arrivals and waits at the cluster's barrier must alternate"};
  }
  ++(arrived ? warp.clusterWaits : warp.clusterArrivals);
  for (Path& path : warp.paths) path.wait = arrived ? Wait::Cluster : Wait::None;
  openBarrier();
}

void Cluster::openBarrier() {
  uint64_t completed = ~uint64_t{0};
  for (const auto& block : blocks) {
    for (const Warp& warp : block->warps) {
      if (warp.alive != 0) completed = std::min(completed, warp.clusterArrivals);
    }
  }
  for (const auto& block : blocks) {
    for (Warp& warp : block->warps) {
      if (warp.clusterWaits > completed || warp.waitingLanes(Wait::Cluster) == 0) continue;
      for (Path& path : warp.paths) path.wait = Wait::None;
    }
  }
}

}  // namespace ptxng::sim
