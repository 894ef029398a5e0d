#include "sim/warp.h"

#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <utility>

#include "sim/step.h"

namespace ptxng::sim {
namespace {

/// Handlers may read a whole vector from the last register.
constexpr uint32_t kSpareRegisters = 4;

/// The lanes in the same region as `lane`. Code that saves a barrier has it serve an inner region meanwhile.
LaneMask membersOf(const Lanes& views, uint32_t lane) {
  LaneMask members = 1U << lane;
  forLanes(views[lane],
           [&](uint32_t other) { members |= static_cast<LaneMask>(views[other] == views[lane]) << other; });
  return members;
}

}  // namespace

Warp::Warp(Device& device, Block& block, uint32_t index)
    : device(device),
      block(block),
      index(index),
      alive(llvm::maskTrailingOnes<LaneMask>(
          std::min<uint64_t>(device.launch.block.count() - uint64_t{index} * kLaneCount, kLaneCount))),
      registers(mostRegisters(device.kernel) + kSpareRegisters),
      stacks(size_t{device.stackBytes} * kLaneCount) {
  paths.push_back({.lanes = alive});
  history.kept = device.options.modelCycles;
  if (mostRegisters(device.kernel) != device.kernel.registerCount) warpgroup.own(device.kernel.registerCount);
  device.fillWithGarbage(registers.data(), registers.size() * sizeof(Lanes));
  device.fillWithGarbage(predicates.data(), sizeof predicates);
  device.fillWithGarbage(uniformRegisters.data(), llvm::alignTo(device.target.uniformRegisters, 2) * sizeof(uint32_t));
  device.fillWithGarbage(stacks.data(), stacks.size());
  for (LaneMask& predicate : uniformPredicates) predicate = device.garbage.below(2) != 0 ? kAllLanes : 0;
  predicates[mercury::kPT] = uniformPredicates[mercury::kPT] = kAllLanes;
  uniformRegisters[mercury::kURZ] = 0;
  paths.reserve(kLaneCount + 1);
}

Path& Warp::split(Path& path, LaneMask lanes) {
  if (lanes == path.lanes) return path;
  Path& copy = paths.emplace_back(path);
  copy.lanes = lanes;
  path.lanes &= ~lanes;
  return copy;
}

LaneMask Warp::waitingLanes(Wait wait) const {
  LaneMask lanes = 0;
  for (const Path& path : paths) lanes |= path.wait == wait ? path.lanes : 0;
  return lanes;
}

void Warp::await(uint32_t mask, uint32_t allowed) {
  scoreboards.wait(mask, allowed);
  if (copies.hasGroups()) copies.wait(mask, allowed);
  if (bulkCopies.hasGroups()) bulkCopies.wait(mask, allowed);
  if (tensorLoads.hasGroups()) tensorLoads.wait(mask, allowed);
  if (tensorStores.hasGroups()) tensorStores.wait(mask, allowed);
}

void Warp::leave(uint32_t barrier, LaneMask lanes) {
  Lanes& views = convergence.at(barrier);
  while (lanes != 0) {
    const LaneMask region = views[firstLane(lanes)];
    const LaneMask members = membersOf(views, firstLane(lanes));
    forLanes(members, [&](uint32_t lane) { views[lane] = hasLane(lanes, lane) ? 0 : region & ~lanes; });
    forLanes(region & ~members, [&](uint32_t lane) { departed.at(barrier)[lane] |= lanes & members; });
    lanes &= ~members;
  }
}

/// Of the paths that go on together, those at one address become one.
void Warp::resume(LaneMask lanes) {
  for (Path& path : paths) {
    if ((path.lanes & lanes) == 0) continue;
    path.wait = Wait::None;
    for (Path* other = &path + 1; other != paths.data() + paths.size(); ++other) {
      if ((other->lanes & lanes) == 0 || other->next != path.next) continue;
      path.lanes |= std::exchange(other->lanes, 0);
      path.named |= other->named;
    }
  }
  std::erase_if(paths, [](const Path& path) { return path.lanes == 0; });
}

bool Warp::releaseRejoining(LaneMask excused) {
  for (const Path& path : paths) {
    if (path.wait != Wait::Rejoin) continue;
    const uint32_t barrier = path.barrier;
    const Lanes& views = convergence.at(barrier);
    LaneMask expected = 0;
    LaneMask members = 0;
    forLanes(path.lanes, [&](uint32_t lane) {
      expected |= views[lane];
      if (!hasLane(members, lane)) members |= membersOf(views, lane);
    });
    LaneMask present = 0;
    for (const Path& other : paths) {
      if (other.wait == Wait::Rejoin && other.barrier == barrier && (other.lanes & members) != 0)
        present |= other.lanes;
    }
    if ((expected & alive & ~excused & ~present) != 0) continue;
    leave(barrier, present);
    resume(present);
    return true;
  }
  return false;
}

/// Lanes that meet in a collective from different addresses each run their own copy of its instruction.
void Warp::shareCollectiveValues(LaneMask group) {
  WideLanes offered{};
  for (Path& path : paths) {
    if ((path.lanes & group) == 0) continue;
    const Op& op = device.code.at(path.next);
    const Step step(*this, path, op, path.lanes);
    const bool votes = op.instruction.mnemonic == Mnemonic::VOTE || op.instruction.mnemonic == Mnemonic::VOTEU;
    if (!votes && (op.valueCount == 0 || op.value(0).kind != OperandKind::Gpr)) continue;
    const Lanes own = votes ? Step::spread(step.predicate(0)) : step.bits(0);
    const Lanes& high = step.reg(op.has(Mod::U64) ? op.value(0).reg : mercury::kRZ, 1);
    forLanes(path.lanes, [&](uint32_t lane) { offered[lane] = uint64_t{high[lane]} << 32 | own[lane]; });
  }
  for (Path& path : paths) {
    if ((path.lanes & group) == 0) continue;
    path.partners = group & ~path.lanes;
    path.offered = offered;
  }
}

bool Warp::releaseSyncing() {
  LaneMask plain = 0;
  for (const Path& path : paths) {
    if (path.wait != Wait::WarpSync) continue;
    LaneMask group = 0;
    for (const Path& other : paths) {
      if (other.wait == Wait::WarpSync && (other.named & alive) == (path.named & alive)) group |= other.lanes;
    }
    if ((path.named & alive & ~group) != 0) continue;
    const bool collective = path.waitingAt->has(Mod::COLLECTIVE);
    if (!collective && !path.waitingAt->has(Mod::EXCLUSIVE)) {
      plain |= group;
      continue;
    }
    resume(group);
    if (collective && std::ranges::count(paths, group, &Path::lanes) == 0) shareCollectiveValues(group);
    return true;
  }
  if (plain != 0) resume(plain);
  return plain != 0;
}

void Warp::yield(LaneMask yielding) {
  while (releaseRejoining(yielding)) {
  }
}

void Warp::settle() {
  std::erase_if(paths, [](const Path& path) { return path.lanes == 0; });
  while (releaseRejoining(0) || releaseSyncing()) {
  }
  // Lanes that are stuck in WARPSYNC count as yielding.
  if (waitingLanes(Wait::None) == 0) yield(waitingLanes(Wait::WarpSync));
  if (paths.size() == 1 && paths[0].lanes == alive && paths[0].wait == Wait::None) paths[0].named = kAllLanes;
  if (alive != 0 && waitingLanes(Wait::Gather) == alive) block.arrive(*this);
}

Block::Block(Cluster& cluster, uint32_t rank, Dim3 position)
    : cluster(cluster),
      rank(rank),
      number((uint64_t{position.z} * cluster.device.grid.y + position.y) * cluster.device.grid.x + position.x),
      position(position),
      shared(cluster.device.sharedBytes),
      liveWarps(static_cast<uint32_t>(llvm::divideCeil(cluster.device.launch.block.count(), kLaneCount))) {
  Device& device = cluster.device;
  device.fillWithGarbage(shared.data(), shared.size());
  prepareTensorBooks(*this);
  warps.reserve(liveWarps);
  for (uint32_t index = 0; index < liveWarps; ++index) warps.emplace_back(device, *this, index);
}

void Block::arrive(Warp& warp) {
  const Arrival& arrival = warp.arrival;
  if (arrival.ofCluster) return cluster.arrive(warp);
  Barrier& barrier = barriers.at(arrival.barrier);
  const auto everybody = static_cast<uint32_t>(warps.size() * kLaneCount);
  if (barrier.arrivals != 0 && barrier.threads != arrival.threads && barrier.threads + arrival.threads != everybody) {
    throw Stop{FaultKind::Deadlock, fmt::format("warps disagree on the thread count of barrier {}", arrival.barrier)};
  }
  barrier.threads = arrival.threads;
  if (barrier.arrivals++ == 0) barrier.meeting = meetingCount++;
  warp.history.meet(barrier.meeting, arrival.waits);
  barrier.warps |= arrival.waits ? 1U << warp.index : 0;
  barrier.votes += std::popcount(arrival.votes);
  barrier.voters += std::popcount(warp.alive);
  for (Path& path : warp.paths) path.wait = arrival.waits ? Wait::Barrier : Wait::None;
  openBarriers();
}

void Block::openBarriers() {
  for (Barrier& barrier : barriers) {
    const uint32_t needed = barrier.threads == 0 ? liveWarps : barrier.threads / kLaneCount;
    if (barrier.arrivals == 0 || barrier.arrivals < needed) continue;

    forLanes(barrier.warps, [&](uint32_t index) {
      Warp& warp = warps[index];

      warp.barrierVotes = barrier.votes;
      warp.barrierVerdict =
          warp.paths[0].waitingAt->has(Mod::AND) ? barrier.votes == barrier.voters : barrier.votes != 0;
      for (Path& path : warp.paths) path.wait = Wait::None;
    });
    barrier = {};
  }
}

}  // namespace ptxng::sim
