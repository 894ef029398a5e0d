// What differs between architectures, as data.
#pragma once

#include <cstdint>
#include <string_view>

#include "mercury/codec.h"

namespace ptxng::target {

/// Where the driver puts launch data in constant bank 0.
struct ConstantBankLayout {
  uint32_t blockSize;
  uint32_t gridSize;
  uint32_t localWindow;
  uint32_t stackPointer;
  uint32_t dynamicSharedSize;
  uint32_t gridId;
  uint32_t environmentRegisters;
  uint32_t stackCanary;
  uint32_t constantWindow;
  uint32_t multiprocessorCount;
  uint32_t reservedSharedEnd;
  uint32_t reservedSharedOffset1;
  uint32_t reservedSharedSize;
  uint32_t aggregateSharedSize;
  uint32_t explicitCluster;
  uint32_t clusterSize;
  uint32_t clusterSizeInverse;
  uint32_t clusterCount;
  uint32_t clusterBlocks;
  uint32_t currentGraph;
  uint32_t parameterWindow;
  uint32_t globalDescriptor;
  uint32_t parameters;
};

inline constexpr uint8_t kParameterBank = 0;
inline constexpr uint8_t kJumpTableBank = 2;
inline constexpr uint8_t kUserConstantBank = 3;
inline constexpr uint8_t kAddressBank = 4;

inline constexpr uint32_t kWarpSize = 32;
inline constexpr uint32_t kStackPointer = 1;
inline constexpr uint32_t kPredicateCount = 7;
inline constexpr uint32_t kBarrierRegisterCount = 16;
inline constexpr uint32_t kScoreboardCount = 6;
inline constexpr uint32_t kScoreboardLimit = 63;
/// In a function that commits groups of `cp.async`, or of bulk copies, these scoreboards count nothing else.
inline constexpr uint8_t kCopyScoreboard = 0;
inline constexpr uint8_t kBulkScoreboard = 1;
/// A kernel declares this many registers more than it names.
inline constexpr uint32_t kReservedRegisters = 2;

struct TimingModel;

struct Target {
  std::string_view name;
  uint32_t sm;
  const mercury::Isa& (*isa)();
  const TimingModel& (*timing)();
  ConstantBankLayout constants;
  uint32_t uniformRegisters;
  uint32_t minRegisterLimit;
  uint32_t maxRegisters;
  uint32_t registersPerSm;
  uint32_t maxWarpsPerSm;
  uint32_t maxBlocksPerSm;
  uint32_t reservedSharedBytes;
  uint32_t maxStaticSharedBytes;

  /// The warps that fit on one SM if each thread declares `registers`.
  uint32_t residentWarps(uint32_t registers) const;
  /// The most registers that a thread may declare if `warps` must fit on one SM.
  uint32_t registersForWarps(uint32_t warps) const;
};

/// The architecture called `name`, such as `sm_90`, or null if we generate no code for it.
const Target* findTarget(std::string_view name);

}  // namespace ptxng::target
