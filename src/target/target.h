// What differs between architectures, as data.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "mercury/codec.h"

namespace ptxng::target {

/// The offset of something that an architecture does not have in its bank.
inline constexpr uint32_t kNoWord = ~0U;

/// Where the driver puts launch data in constant bank 0.
struct ConstantBankLayout {
  uint32_t blockSize = kNoWord;
  uint32_t gridSize = kNoWord;
  uint32_t sharedWindow = kNoWord;  ///< Otherwise SR_SWINHI has its high word.
  uint32_t localWindow = kNoWord;
  uint32_t stackPointer = kNoWord;
  uint32_t dynamicSharedSize = kNoWord;
  uint32_t gridId = kNoWord;
  uint32_t environmentRegisters = kNoWord;  ///< The first 16.
  uint32_t laterEnvironmentRegisters = kNoWord;
  uint32_t stackCanary = kNoWord;
  uint32_t constantWindow = kNoWord;
  uint32_t multiprocessorCount = kNoWord;
  uint32_t reservedSharedEnd = kNoWord;
  uint32_t reservedSharedOffset1 = kNoWord;
  uint32_t reservedSharedSize = kNoWord;
  uint32_t aggregateSharedSize = kNoWord;
  uint32_t explicitCluster = kNoWord;
  uint32_t clusterSize = kNoWord;
  uint32_t clusterSizeInverse = kNoWord;
  uint32_t clusterCount = kNoWord;
  uint32_t clusterBlocks = kNoWord;
  uint32_t currentGraph = kNoWord;
  uint32_t parameterWindow = kNoWord;  ///< The generic addresses of their first and last byte.
  uint32_t bankWindow = kNoWord;       ///< Otherwise that of the whole bank.
  uint32_t bankSize = kNoWord;
  uint32_t descriptorTables = kNoWord;  ///< The addresses of those of textures, samplers and surfaces.
  uint32_t globalDescriptor = kNoWord;
  uint32_t parameters = kNoWord;
  /// The words from `firstMoving` up to `endMoving` lie lower by `movingStride` times SR_CgaSize.
  uint32_t firstMoving = 0;
  uint32_t endMoving = 0;
  uint32_t movingStride = 0;

  constexpr bool moves(uint32_t offset) const { return offset >= firstMoving && offset < endMoving; }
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

/// What the ISA table cannot say by having a mnemonic or not.
enum class Feature : uint8_t {
  BankOperands,          ///< Arithmetic reads `c[][]` itself.
  BankPointers,          ///< A `.ptr .const` parameter names a bank and an offset, as `LDC.IL` takes them.
  PackedHandles,         ///< One word, in an ordinary register or a bank, names a texture and its sampler.
  QuadPairProducts,      ///< `HMMA.884`
  MarkedPolicies,        ///< An access says whether its descriptor is a cache policy.
  ImpliedBaseLevel,      ///< A fetch without a level reads the lowest one.
  LocalCopiesOnly,       ///< Only the driver's functions can copy in bulk from global memory to another block.
  IdlePadding,           ///< Long gaps are filled with a UIADD3 that never runs, not with NOP.
  ClearedBarriers,       ///< A convergence barrier is cleared before each BSSY.
  WarpSleeps,            ///< `nanosleep` is `NANOSLEEP.WARP`.
  BarrierPreamble,       ///< A kernel starts by giving all of them a value.
  DeferredBarriers,      ///< `BAR.DEFER_BLOCKING`
  PromptBarriers,        ///< BAR needs no scoreboard for its operands.
  TuringHalves,          ///< `HADD2.F32` widens its first source, and a source `.F32` is narrowed toward zero.
  NarrowStrongPrefetch,  ///< A strong or read-only load prefetches at most 128 bytes.
  WideStrongPriorities,  ///< A strong access with an eviction priority has the scope of the system.
  CountingAtomics,       ///< `ATOMS.POPC.INC`
  NibbleProducts,        ///< IMMA of 4 bits, and `BMMA.XOR`.
  TinyByteProducts,      ///< `IMMA.8816`
  LargeProducts,         ///< `HMMA.16816` and `IMMA.16832`.
  LargeDoubleProducts,   ///< DMMA of 16 rows.
  Clusters,
  UniformBranches,          ///< `BRA.U` on a uniform predicate, and `BRA.U.ANY`.
  RelativeCounter,          ///< LEPC adds a distance to its own address.
  BrainSums,                ///< `HADD2.BF16_V2`
  MultiplierSums,           ///< A plain VIADD, which runs in the multiplier's pipe.
  PackedExtremes,           ///< VIMNMX of two halves, and with RELU.
  LateUniformLoads,         ///< ULDC is LDCU, which has a longer offset and needs a scoreboard.
  SwapsToPredicate,         ///< `ATOMS.CAST.SPIN` answers in a predicate.
  UniformReleases,          ///< Only UREDGR adds to a device's register.
  NegatedUniformAddends,    ///< The third source of UIADD3 may be negated.
  RareUniformForms,         ///< UIADD3 inverts its first source, ULDC loads a signed byte, and UISETP has LE and EX.
  UniformIntegersToFloats,  ///< I2FP reads a uniform register.
};

class Features {
 public:
  constexpr Features() = default;
  constexpr Features(std::initializer_list<Feature> features) {
    for (const Feature feature : features) bits_ |= uint64_t{1} << static_cast<uint32_t>(feature);
  }
  constexpr bool has(Feature feature) const { return (bits_ >> static_cast<uint32_t>(feature) & 1) != 0; }
  constexpr void add(Features more) { bits_ |= more.bits_; }
  constexpr void remove(Features some) { bits_ &= ~some.bits_; }

 private:
  uint64_t bits_ = 0;
};

struct TimingModel;

struct Target {
  std::string_view name;
  uint32_t sm = 0;
  const mercury::Isa& (*isa)() = nullptr;
  const TimingModel& (*timing)() = nullptr;
  ConstantBankLayout constants;
  Features features;
  bool generatesCode = true;  ///< Otherwise we only read, check and run its code.
  uint32_t uniformRegisters = 63;
  uint32_t minRegisterLimit = 24;
  uint32_t maxRegisters = 255;
  uint32_t registersPerSm = 65536;
  uint32_t maxWarpsPerSm = 0;
  uint32_t maxBlocksPerSm = 0;
  uint32_t sharedBytesPerSm = 0;  ///< With as much of the L1 cache given to shared memory as can be.
  uint32_t sharedGranule = 128;
  uint32_t systemSharedBytes = 0;    ///< What each block takes beyond its own.
  uint32_t reservedSharedBytes = 0;  ///< The same if they come before its variables, and else 0.
  uint32_t maxStaticSharedBytes = 0xc000;

  bool has(Feature feature) const { return features.has(feature); }
  bool has(mercury::Mnemonic mnemonic) const { return hasMnemonic(isa(), mnemonic); }
  /// The number of URZ in a word.
  uint32_t zeroUniform() const { return uniformRegisters < 64 ? 63 : 255; }
  bool hasDescriptor() const { return constants.globalDescriptor != kNoWord; }

  /// The warps that fit on one SM if each thread declares `registers`.
  uint32_t residentWarps(uint32_t registers) const;
  /// The most registers that a thread may declare if `warps` must fit on one SM.
  uint32_t registersForWarps(uint32_t warps) const;
};

std::span<const Target> allTargets();
/// The architecture called `name`, such as `sm_90`, or null if there is none.
const Target* findTarget(std::string_view name);
/// Also null if we generate no code for it.
const Target* findCodeTarget(std::string_view name);

}  // namespace ptxng::target
