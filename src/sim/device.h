// What all threads of a launch share: what the driver would set up from the cubin and the launch.
#pragma once

#include <llvm/ADT/StringSet.h>

#include <array>
#include <bitset>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sim/global_memory.h"
#include "sim/image.h"
#include "sim/races.h"
#include "sim/random.h"
#include "sim/textures.h"

namespace ptxng::sim {

/// The generic windows. Shared memory's starts on a multiple of 4 GiB, since code knows only its upper half.
inline constexpr uint64_t kSharedWindow = 0x0000'3f10'0000'0000;
inline constexpr uint64_t kLocalWindow = 0x0000'3f20'0500'0000;
inline constexpr uint64_t kWindowBytes = 1 << 24;
/// Without clusters the shared window lies this much higher, so that its low half is no shared address.
inline constexpr uint64_t kSharedWindowSkew = 0x2b * kWindowBytes;
/// The absolute address of the running kernel's first instruction. Both halves matter.
inline constexpr uint64_t kCodeWindow = 0x0000'3f30'0c0d'e000;
/// Functions that the file leaves undefined lie here, by the index of their symbol.
inline constexpr uint64_t kServiceWindow = 0x0000'3f40'0000'0000;
/// Stands for the driver's descriptor of global memory, whose bits are unpublished.
inline constexpr uint64_t kGlobalDescriptor = 0x0de5'c000'0000'de5c;
inline constexpr uint32_t kMultiprocessorCount = 132;

/// What the driver's functions remember. Threads are counted through the whole grid.
struct Services {
  std::map<uint64_t, std::string> printed;   ///< By thread.
  std::map<uint64_t, uint32_t> blockCounts;  ///< How often each thread has called `malloc`.
  std::map<uint64_t, Allocation*> blocks;    ///< By address.
  uint64_t heapBytes = 0;
};

class Device {
 public:
  /// Throws `Stop` if the launch does not fit the kernel.
  Device(Image& image, const cubin::Kernel& kernel, const Launch& launch, const RunOptions& options);

  /// Throws `Stop` unless the bank has these bytes.
  const uint8_t* constant(uint32_t bank, uint32_t offset, uint32_t size, uint32_t lane) const;
  /// The name of the driver's function at an absolute address; empty if there is none.
  std::string_view serviceAt(uint64_t address) const;
  Dim3 clusterCount() const { return {grid.x / clusterSize.x, grid.y / clusterSize.y, grid.z / clusterSize.z}; }
  void fillWithGarbage(void* start, size_t size);
  /// Moves the buffers and the changed variables into `outcome`.
  void collect(Outcome& outcome);

  const target::Target& target;
  const cubin::Kernel& kernel;
  const Launch& launch;
  const RunOptions& options;
  Code& code;
  GlobalMemory memory;
  /// The distinct prefetches, and copies with operands whose effect is not modelled, as text.
  llvm::StringSet<> requests;
  Surfaces surfaces;
  Random schedule;
  Random garbage;
  uint32_t stackTop;
  uint32_t stackBytes;
  uint64_t sharedBytes;  ///< With the reserved start.
  /// The reserved start opens only to a kernel that asks where its part is, as cooperative groups do.
  mutable uint32_t firstSharedByte = target.reservedSharedBytes;
  Dim3 grid;  ///< In blocks, even where the launch counts clusters.
  Dim3 clusterSize;
  bool explicitCluster = false;
  /// The clusters that have neither started nor been cancelled.
  uint64_t nextCluster = 0;
  uint64_t endCluster = 0;
  /// The offset in shared memory of the books on tensor memory, if the kernel asks the driver to open them.
  std::optional<uint32_t> tensorBooks;
  Services services;
  std::optional<RaceDetector> races;

 private:
  struct Variable {
    const cubin::Symbol* symbol;
    Allocation* allocation;
    std::vector<uint8_t> initial;
  };

  void checkLaunch() const;
  void formClusters();
  void findTensorBooks();
  void loadVariables(const cubin::File& file);
  uint64_t addressOf(const cubin::Relocation& relocation, bool generic);
  void relocate(const cubin::Section& section, uint64_t start, std::span<uint8_t> bytes);
  void relocateCode();
  /// Puts the handles of names, and the addresses of the descriptor tables, into bank 0.
  void bindHandles();
  void fillParameterBank();
  /// Allocates the buffers of a struct, and returns its bytes with their addresses and maps.
  std::vector<uint8_t> bindMembers(const Argument& argument, size_t index);

  const cubin::File& file_;
  std::array<Allocation*, cubin::kConstantBankCount> banks_{};
  std::bitset<1024> driverWords_;  ///< The words below the parameters whose meaning is known.
  std::vector<Allocation*> buffers_;
  std::vector<Variable> variables_;
};

}  // namespace ptxng::sim
