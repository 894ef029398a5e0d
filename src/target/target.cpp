#include "target/target.h"

#include <algorithm>
#include <array>

#include "target/timing.h"

namespace ptxng::target {
namespace {

constexpr uint32_t kSchedulersPerSm = 4;
constexpr uint32_t kRegisterGranule = 8;

using enum Feature;

template <uint32_t kSm>
const mercury::Isa& isaOf() {
  return *mercury::findIsa(kSm);
}

constexpr ConstantBankLayout kTuringBank = {.blockSize = 0x0,
                                            .gridSize = 0xc,
                                            .sharedWindow = 0x18,
                                            .localWindow = 0x20,
                                            .stackPointer = 0x28,
                                            .dynamicSharedSize = 0x2c,
                                            .gridId = 0x30,
                                            .environmentRegisters = 0x88,
                                            .laterEnvironmentRegisters = 0xc8,
                                            .stackCanary = 0x140,
                                            .constantWindow = 0x50,
                                            .multiprocessorCount = 0x10c,
                                            .currentGraph = 0x120,
                                            .bankWindow = 0x40,
                                            .bankSize = 0x114,
                                            .descriptorTables = 0x70,
                                            .parameters = 0x160};

constexpr ConstantBankLayout kAmpereBank = [] {
  ConstantBankLayout bank = kTuringBank;
  bank.reservedSharedSize = 0x114;
  bank.globalDescriptor = 0x118;
  bank.reservedSharedEnd = 0x120;
  bank.reservedSharedOffset1 = 0x124;
  bank.bankSize = 0x12c;
  bank.currentGraph = 0x130;
  bank.stackCanary = 0x150;
  return bank;
}();

constexpr ConstantBankLayout kHopperBank = {.blockSize = 0x0,
                                            .gridSize = 0xc,
                                            .localWindow = 0x20,
                                            .stackPointer = 0x28,
                                            .dynamicSharedSize = 0x2c,
                                            .gridId = 0x30,
                                            .environmentRegisters = 0x40,
                                            .laterEnvironmentRegisters = 0x80,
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
                                            .descriptorTables = 0xf0,
                                            .globalDescriptor = 0x208,
                                            .parameters = 0x210};

constexpr ConstantBankLayout kBlackwellBank = {.blockSize = 0x360,
                                               .gridSize = 0x370,
                                               .localWindow = 0x2f8,
                                               .stackPointer = 0x37c,
                                               .dynamicSharedSize = 0x2ac,
                                               .gridId = 0x140,
                                               .environmentRegisters = 0x250,
                                               .laterEnvironmentRegisters = 0xd0,
                                               .stackCanary = 0x200,
                                               .constantWindow = 0x120,
                                               .multiprocessorCount = 0x2d0,
                                               .reservedSharedEnd = 0x278,
                                               .reservedSharedOffset1 = 0x27c,
                                               .reservedSharedSize = 0x16c,
                                               .aggregateSharedSize = 0x2bc,
                                               .explicitCluster = 0x36c,
                                               .clusterSize = 0x2a0,
                                               .clusterSizeInverse = 0x2b0,
                                               .clusterCount = 0x2c0,
                                               .clusterBlocks = 0x2cc,
                                               .currentGraph = 0x2e8,
                                               .parameterWindow = 0x348,
                                               .descriptorTables = 0x150,
                                               .globalDescriptor = 0x358,
                                               .parameters = 0x380,
                                               .firstMoving = 0x200,
                                               .endMoving = 0x2d0,
                                               .movingStride = 0xa0};

/// Each architecture is an earlier one, changed.
struct Variant : Target {
  template <typename Field>
  constexpr Variant with(Field Target::* field, std::type_identity_t<Field> value) const {
    Variant copy = *this;
    copy.*field = value;
    return copy;
  }
  template <uint32_t kSm>
  constexpr Variant as(std::string_view newName, const TimingModel& (*newTiming)() = nullptr) const {
    Variant copy = named(newName);
    copy.sm = kSm;
    copy.isa = kSm == 90 ? mercury::sm90Isa : isaOf<kSm>;
    if (newTiming != nullptr) copy.timing = newTiming;
    return copy;
  }
  constexpr Variant named(std::string_view newName) const { return with(&Target::name, newName); }
  constexpr Variant holding(uint32_t warps, uint32_t blocks, uint32_t sharedKilobytes) const {
    return with(&Target::maxWarpsPerSm, warps)
        .with(&Target::maxBlocksPerSm, blocks)
        .with(&Target::sharedBytesPerSm, sharedKilobytes << 10);
  }
  constexpr Variant changing(Features gained, Features lost = {}) const {
    Variant copy = *this;
    copy.features.add(gained);
    copy.features.remove(lost);
    return copy;
  }
  /// An `a` target may declare all that a block can have.
  constexpr Variant specific(std::string_view newName) const {
    return named(newName).with(&Target::maxStaticSharedBytes, sharedBytesPerSm - systemSharedBytes);
  }
};

constexpr Variant kSm75 = Variant()
                              .as<75>("sm_75", sm75Timing)
                              .holding(32, 16, 64)
                              .with(&Target::constants, kTuringBank)
                              .with(&Target::sharedGranule, 256)
                              .changing({BankOperands, ClearedBarriers, PromptBarriers, WarpSleeps, TuringHalves,
                                         NibbleProducts, TinyByteProducts, BankPointers, PackedHandles,
                                         QuadPairProducts, WideStrongPriorities, RareUniformForms});
constexpr Variant kSm80 =
    kSm75.as<80>("sm_80", sm80Timing)
        .holding(64, 32, 164)
        .with(&Target::constants, kAmpereBank)
        .with(&Target::sharedGranule, 128)
        .with(&Target::systemSharedBytes, 0x400)
        .changing({MarkedPolicies, IdlePadding, DeferredBarriers, NarrowStrongPrefetch, CountingAtomics, LargeProducts,
                   NegatedUniformAddends},
                  {ClearedBarriers, WarpSleeps, TuringHalves, QuadPairProducts, WideStrongPriorities});
constexpr Variant kSm86 = kSm80.as<86>("sm_86", sm86Timing).holding(48, 16, 100).changing({}, {NarrowStrongPrefetch});
constexpr Variant kSm87 = kSm86.as<87>("sm_87", sm80Timing).holding(48, 16, 164).changing({BarrierPreamble});
constexpr Variant kSm89 = kSm86.as<89>("sm_89", sm89Timing).holding(48, 24, 100);
constexpr Variant kSm90 = kSm89.as<90>("sm_90", sm90Timing)
                              .holding(64, 32, 228)
                              .with(&Target::constants, kHopperBank)
                              .with(&Target::reservedSharedBytes, 0x400)
                              .changing({LargeDoubleProducts, Clusters, UniformBranches, RelativeCounter, BrainSums,
                                         MultiplierSums, PackedExtremes, UniformIntegersToFloats},
                                        {BankOperands, MarkedPolicies, IdlePadding, NibbleProducts, PromptBarriers,
                                         BankPointers, PackedHandles});
constexpr Variant kSm100 =
    kSm90.as<100>("sm_100", sm100Timing)
        .with(&Target::constants, kBlackwellBank)
        .with(&Target::uniformRegisters, 80)
        .changing({LateUniformLoads, SwapsToPredicate, UniformReleases}, {TinyByteProducts, LargeDoubleProducts});
constexpr Variant kSm103 = kSm100.as<103>("sm_103", sm103Timing);
constexpr Variant kSm110 =
    kSm100.as<110>("sm_110", sm110Timing).holding(48, 24, 228).changing({}, {MultiplierSums, PackedExtremes});
constexpr Variant kSm120 =
    kSm100.as<120>("sm_120", sm120Timing)
        .holding(48, 24, 100)
        .changing({LocalCopiesOnly, ImpliedBaseLevel}, {MultiplierSums, UniformReleases, RareUniformForms});
constexpr Variant kSm121 = kSm120.as<121>("sm_121");

// clang-format off
constexpr auto kTargets = std::to_array<Target>({
    kSm75, kSm80, kSm86, kSm87, kSm86.as<88>("sm_88"), kSm89, kSm90, kSm90.specific("sm_90a"),
    kSm100, kSm100.specific("sm_100a"), kSm100.named("sm_100f"),
    kSm103, kSm103.specific("sm_103a"), kSm103.named("sm_103f"),
    kSm110, kSm110.specific("sm_110a"), kSm110.named("sm_110f"),
    kSm120, kSm120.specific("sm_120a"), kSm120.named("sm_120f"),
    kSm121, kSm121.specific("sm_121a"), kSm121.named("sm_121f"),
});
// clang-format on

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

std::span<const Target> allTargets() { return kTargets; }

const Target* findTarget(std::string_view name) {
  const auto* found = std::find_if(kTargets.begin(), kTargets.end(), [&](const Target& t) { return t.name == name; });
  return found == kTargets.end() ? nullptr : found;
}

const Target* findCodeTarget(std::string_view name) {
  const Target* target = findTarget(name);
  return target != nullptr && target->generatesCode ? target : nullptr;
}

}  // namespace ptxng::target
