#include "target/target.h"

#include <algorithm>
#include <array>

#include "target/timing.h"

namespace ptxng::target {
namespace {

constexpr uint32_t kSchedulersPerSm = 4;
constexpr uint32_t kRegisterGranule = 8;

constexpr Target hopper(std::string_view name, uint32_t maxStaticSharedBytes) {
  return {.name = name,
          .sm = 90,
          .isa = mercury::sm90Isa,
          .timing = sm90Timing,
          .constants = {.blockSize = 0x0,
                        .gridSize = 0xc,
                        .localWindow = 0x20,
                        .stackPointer = 0x28,
                        .dynamicSharedSize = 0x2c,
                        .gridId = 0x30,
                        .environmentRegisters = 0x40,
                        .stackCanary = 0xc0,
                        .constantWindow = 0xd0,
                        .multiprocessorCount = 0x10c,
                        .reservedSharedEnd = 0x68,
                        .reservedSharedOffset1 = 0x6c,
                        .reservedSharedSize = 0x114,
                        .aggregateSharedSize = 0x13c,
                        .explicitCluster = 0x140,
                        .clusterSize = 0x144,
                        .clusterSizeInverse = 0x150,
                        .clusterCount = 0x15c,
                        .clusterBlocks = 0x188,
                        .currentGraph = 0x190,
                        .parameterWindow = 0x198,
                        .globalDescriptor = 0x208,
                        .parameters = 0x210},
          .uniformRegisters = 63,
          .minRegisterLimit = 24,
          .maxRegisters = 255,
          .registersPerSm = 65536,
          .maxWarpsPerSm = 64,
          .maxBlocksPerSm = 32,
          .reservedSharedBytes = 0x400,
          .maxStaticSharedBytes = maxStaticSharedBytes};
}

constexpr std::array kTargets = {hopper("sm_90", 0xc000), hopper("sm_90a", 0x38c00)};

}  // namespace

uint32_t Target::residentWarps(uint32_t registers) const {
  const uint32_t granted = (std::max(registers, 1U) + kRegisterGranule - 1) / kRegisterGranule * kRegisterGranule;
  return std::min(maxWarpsPerSm, kSchedulersPerSm * (registersPerSm / kSchedulersPerSm / kWarpSize / granted));
}

uint32_t Target::registersForWarps(uint32_t warps) const {
  const uint32_t perScheduler = (std::max(warps, 1U) + kSchedulersPerSm - 1) / kSchedulersPerSm;
  const uint32_t share = registersPerSm / kSchedulersPerSm / kWarpSize / perScheduler;
  return std::min(maxRegisters, share / kRegisterGranule * kRegisterGranule);
}

const Target* findTarget(std::string_view name) {
  const auto* found = std::find_if(kTargets.begin(), kTargets.end(), [&](const Target& t) { return t.name == name; });
  return found == kTargets.end() ? nullptr : found;
}

}  // namespace ptxng::target
