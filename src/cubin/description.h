// What the writer needs to know about a compiled module. It holds no section or symbol indices.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cubin/compatibility.h"
#include "cubin/debug_data.h"
#include "cubin/format.h"
#include "cubin/handles.h"
#include "cubin/mbarrier.h"

namespace ptxng::cubin {

enum class Binding : uint8_t { Local, Global, Weak };

/// The module-wide data sections.
enum class DataKind : uint8_t {
  Constants,    ///< Bank 3: `.const` variables.
  Addresses,    ///< Bank 4: the address of each `.global` variable.
  Initialized,  ///< `.global` variables with an initialiser.
  Zeroed,       ///< Those without.
  Shared,       ///< The `.shared` variables that belong to no kernel.
};
inline constexpr size_t kDataKindCount = 5;

/// Only an object has variables that are not placed `Here`.
enum class Definition : uint8_t { Here, Common, External };

struct DataVariable {
  std::string name;
  DataKind section = DataKind::Zeroed;
  Binding binding = Binding::Local;
  bool managed = false;
  uint64_t offset = 0;
  uint64_t size = 0;
  uint32_t alignment = 1;
  Definition definition = Definition::Here;
  std::string_view sourceName;  ///< In the PTX. `name` may be decorated to make it unique.
};

struct DataRelocation {
  uint64_t offset = 0;
  RelocationType type{};
  uint32_t variable = 0;  ///< An index into `ModuleData::variables`.
  int64_t addend = 0;
  bool toFunction = false;  ///< `variable` indexes `ObjectLinks::functions` instead, or `ModuleData::services`.
  bool toHandle = false;    ///< It is an index into `ModuleData::handles`.
};

struct DataSection {
  uint64_t size = 0;
  uint32_t alignment = 0;      ///< 0 if nothing lives in the section, which is then left out.
  std::vector<uint8_t> bytes;  ///< `size` of them; none for `Zeroed`.
  std::vector<DataRelocation> relocations;
};

/// A function whose address the loader or linker supplies, such as `vprintf`.
struct Service {
  std::string name;
  uint32_t slot = 0;  ///< The offset of its address in bank 4, if there is such a bank.
  bool isKernel = false;
};

struct ModuleData {
  std::vector<Service> services;
  std::vector<DataVariable> variables;
  std::vector<NamedHandle> handles;
  std::array<DataSection, kDataKindCount> sections;

  DataSection& operator[](DataKind kind) { return sections[static_cast<size_t>(kind)]; }
  const DataSection& operator[](DataKind kind) const { return sections[static_cast<size_t>(kind)]; }
};

/// A callee or built-in routine inside a kernel's code. It runs to the start of the next one, or to the end.
struct RoutineCode {
  std::string name;  ///< Its symbol is `$KERNEL$name`.
  uint32_t offset = 0;
  uint32_t frameSize = 0;
  std::vector<FrameRule> frameRules;
  uint8_t returnAddressRegister = 0;
};

inline constexpr uint32_t kNoRegister = ~0U;
inline constexpr uint32_t kUnknownStack = ~0U;

/// What the back end makes of one kernel. Offsets are in bytes from the start of `code`.
struct KernelCode {
  std::vector<uint8_t> code;   ///< Padded to a multiple of 128 bytes.
  uint32_t registerCount = 0;  ///< As declared, with the reserved ones.
  uint32_t frameSize = 0;
  std::vector<FrameRule> frameRules;
  uint32_t stackSize = 0;  ///< With the deepest chain of callees.
  /// Beyond that, for lanes that it or a callee wakes; 0 if none does. A linker gives a kernel the largest.
  uint32_t quadStackSize = 0;
  uint32_t barrierCount = 0;
  bool usesConvergenceStack = false;  ///< It has a call or a BSSY.
  Compatibility compatibility;
  bool changesRegisters = false;  ///< It has a USETMAXREG.
  uint32_t sparseProducts = 0;
  std::vector<uint32_t> exitOffsets;
  std::vector<uint32_t> canaryTrapOffsets;
  std::vector<uint32_t> spillOffsets;     ///< The loads and stores of spilled registers.
  std::vector<uint32_t> warpSyncOffsets;  ///< The instructions that stand for PTX's `.sync` warp operations.
  std::vector<uint32_t> warpSyncMasks;    ///< For each of those, the register with its mask, or kNoRegister.
  std::vector<uint32_t> warpWideOffsets;
  std::vector<MbarrierAccess> mbarrierAccesses;
  std::vector<uint32_t> serviceCallOffsets;
  std::vector<uint32_t> services;           ///< Those that it names, as indices into `ModuleData::services`.
  std::vector<DataRelocation> relocations;  ///< In a whole program without bank 4.
  std::vector<DescriptorSizeUse> descriptorSizeUses;
  std::vector<uint32_t> partitionUses;  ///< The moves that get the offset of `partition::kSymbol`.
  std::vector<IndirectBranch> indirectBranches;
  std::vector<uint8_t> constants;     ///< Bank 2.
  std::vector<RoutineCode> routines;  ///< By offset.

  bool namesDriverSymbols() const { return !descriptorSizeUses.empty() || !partitionUses.empty(); }
};

struct KernelDescription {
  std::string name;
  Binding binding = Binding::Global;
  bool isEntry = true;  ///< An object describes its device functions this way too.
  KernelCode machine;
  uint32_t registerLimit = 0;
  std::vector<Parameter> parameters;
  uint32_t parameterBytes = 0;
  HandleSlots handles;
  uint64_t sharedBytes = 0;      ///< With the reserved start.
  uint32_t sharedAlignment = 0;  ///< 0 if the kernel gets no shared section.
  bool hasStaticShared = false;
  std::optional<Dim3> maxThreads;
  std::optional<Dim3> requiredThreads;
  std::optional<Dim3> blocksPerCluster;
  bool explicitCluster = false;
  bool blocksAreClusters = false;
  bool usesWmma = false;
  bool usesReservedShared = false;
  bool managesTensorMemory = false;  ///< Its PTX allocates or frees some, or gives up the right to.
  uint8_t tensorGroup = 0;           ///< The `.cta_group` of its `tcgen05` instructions, if they have one.
  bool testsHandles = false;         ///< Its PTX has an `istypep`.
  uint32_t maxClusterRank = 0;
};

struct ModuleDescription {
  uint32_t sm = 0;
  bool accelerated = false;  ///< An `a` architecture.
  bool relocatable = false;
  bool extensible = false;
  bool positionIndependent = true;
  bool errorsVisibleAtExit = false;
  bool independentTextures = false;
  uint32_t sourceSm = 0;  ///< Of the PTX `.target`.
  uint32_t parameterBase = 0;
  /// For `.note.nv.tkinfo`.
  std::string toolName;
  std::string toolRelease;
  std::string toolBuild;
  std::string toolOptions;
  ModuleData data;
  std::vector<KernelDescription> kernels;  ///< In the order of their sections.
  DebugData debug;

  bool needsLinker() const { return relocatable || extensible; }
};

}  // namespace ptxng::cubin
