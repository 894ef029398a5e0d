// The state of blocks and warps, and the rules by which their lanes split, wait and rejoin.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "sim/async.h"
#include "sim/cycle_model.h"
#include "sim/device.h"
#include "sim/scoreboard.h"
#include "sim/tensor_memory.h"
#include "sim/warpgroup.h"

namespace ptxng::sim {

enum class Wait : uint8_t {
  None,
  Rejoin,    ///< At BSYNC, for the lanes of a convergence barrier.
  WarpSync,  ///< For the lanes in `named`.
  Gather,    ///< At BAR, for the rest of its warp.
  Barrier,   ///< At BAR, for other warps.
  Cluster,   ///< At UCGABAR_WAIT.
};

/// Lanes that run together.
struct Path {
  LaneMask lanes = 0;
  uint32_t next = 0;  ///< The address of its next instruction.
  Wait wait = Wait::None;
  const Op* waitingAt = nullptr;
  uint32_t barrier = 0;  ///< The convergence barrier of `Wait::Rejoin`.
  /// The lanes that the code last named for a warp operation.
  LaneMask named = kAllLanes;
  /// Those of `lanes` that only complete their quads for a while. They are on other paths, or on none.
  LaneMask woken = 0;
  /// Inside WARPSYNC.COLLECTIVE: the lanes that take part from other addresses, and the values that they offer.
  LaneMask partners = 0;
  WideLanes offered{};
};

/// What a warp brings to one of its block's barriers.
struct Arrival {
  uint32_t barrier = 0;
  uint32_t threads = 0;  ///< 0 for all that have not exited.
  LaneMask votes = 0;
  bool waits = true;
  bool ofCluster = false;
};

struct Block;
struct Cluster;

struct Warp {
  Warp(Device& device, Block& block, uint32_t index);

  /// Moves some lanes of `path` to a copy of it. References to paths stay valid until `settle`.
  Path& split(Path& path, LaneMask lanes);
  /// Lets every path go on whose wait is over, and joins those that belong together.
  void settle();
  /// Lets paths at a BSYNC go on without the lanes in `yielding`, as the hardware does to keep making progress.
  void yield(LaneMask yielding);
  /// Takes `lanes` out of a convergence barrier.
  void leave(uint32_t barrier, LaneMask lanes);
  LaneMask waitingLanes(Wait wait) const;
  /// Waits until at most `allowed` instructions, or groups of copies, still hold each scoreboard in `mask`.
  void await(uint32_t mask, uint32_t allowed = 0);

  Device& device;
  Block& block;
  uint32_t index;
  LaneMask alive;
  std::vector<Path> paths;
  std::vector<Lanes> registers;
  std::array<LaneMask, 8> predicates{};
  std::array<uint32_t, mercury::kURZ + 1> uniformRegisters{};
  std::array<LaneMask, 8> uniformPredicates{};  ///< All lanes or none.
  /// Each lane's view of B0 to B15: the lanes that it is to rejoin.
  std::array<Lanes, target::kBarrierRegisterCount> convergence{};
  /// For a lane that has saved its view of a barrier: the lanes that have left that region since.
  std::array<Lanes, target::kBarrierRegisterCount> departed{};
  /// For each lane, since paths that take turns would always meet the same count, and a path ends at each BSYNC.
  Lanes yields{};
  std::vector<uint8_t> stacks;
  Scoreboards scoreboards;
  WarpgroupState warpgroup;
  WorkGroups copies;
  WorkGroups bulkCopies;
  WorkGroups tensorLoads;
  WorkGroups tensorStores;
  std::array<Lanes, 2> returnAddress{};
  uint64_t clusterArrivals = 0;
  uint64_t clusterWaits = 0;
  WarpHistory history;
  Arrival arrival;
  uint32_t barrierVotes = 0;  ///< Of the last barrier, for B2R.
  bool barrierVerdict = false;
  /// The running path has written a uniform register since its last jump or wait. No other path may run until its
  /// next one: even a REDUX under divergence would be useless otherwise, and ptxas relies on it throughout.
  bool keepsPath = false;

 private:
  bool releaseRejoining(LaneMask excused);
  bool releaseSyncing();
  void resume(LaneMask lanes);
  void shareCollectiveValues(LaneMask group);
};

struct Block {
  Block(Cluster& cluster, uint32_t rank, Dim3 position);

  void arrive(Warp& warp);
  /// Opens the barriers that have all their warps.
  void openBarriers();

  struct Barrier {
    uint32_t warps = 0;  ///< A bit for each that has arrived.
    uint32_t arrivals = 0;
    uint32_t threads = 0;
    uint32_t votes = 0;
    uint32_t voters = 0;
    uint32_t meeting = 0;
  };

  Cluster& cluster;
  uint32_t rank;
  uint64_t number;
  Dim3 position;
  std::vector<uint8_t> shared;
  TensorMemory tensorMemory;
  std::vector<Warp> warps;
  uint32_t liveWarps;
  std::array<Barrier, 16> barriers{};
  uint32_t meetingCount = 0;
};

/// In a launch without clusters, each block is one.
struct Cluster {
  Cluster(Device& device, uint64_t number);

  /// Of the first block of a cluster.
  static Dim3 cornerOf(const Device& device, uint64_t number);
  bool finished() const;
  /// For a shared address, whose top byte is a block's rank. Throws `Stop` unless that block runs and has the bytes.
  uint8_t* locate(uint32_t address, uint32_t size, uint32_t alignment, uint32_t lane);
  /// The warp has gathered at either half of the cluster's barrier.
  void arrive(Warp& warp);
  void openBarrier();

  Device& device;
  std::vector<std::unique_ptr<Block>> blocks;
  Signals signals;
};

}  // namespace ptxng::sim
