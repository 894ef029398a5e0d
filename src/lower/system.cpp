// Special registers, traps, and other instructions that talk to the machine.
#include <fmt/core.h>

#include "cubin/generation.h"
#include "lower/lowering.h"

namespace ptxng::lower {
namespace {

using ptx::Special;

enum class SpecialSource : uint8_t { Register, Axis, Counter32, Counter64, Bank32, Bank64 };

struct SpecialRow {
  Special special;
  SpecialSource source;
  std::string_view name;
  uint32_t target::ConstantBankLayout::* field = nullptr;
};

using Layout = target::ConstantBankLayout;
constexpr auto kSpecialRows = std::to_array<SpecialRow>({
    {Special::Tid, SpecialSource::Axis, "SR_TID"},
    {Special::Ctaid, SpecialSource::Axis, "SR_CTAID"},
    {Special::Ntid, SpecialSource::Bank32, {}, &Layout::blockSize},
    {Special::Nctaid, SpecialSource::Bank32, {}, &Layout::gridSize},
    {Special::Laneid, SpecialSource::Register, "SR_LANEID"},
    {Special::Smid, SpecialSource::Register, "SR_VIRTUALSMID"},
    {Special::Nsmid, SpecialSource::Bank32, {}, &Layout::multiprocessorCount},
    {Special::Gridid, SpecialSource::Bank64, {}, &Layout::gridId},
    {Special::ClusterCtarank, SpecialSource::Register, "SR_CgaCtaId"},
    {Special::ClusterNctarank, SpecialSource::Bank32, {}, &Layout::clusterBlocks},
    {Special::ClusterNctaid, SpecialSource::Bank32, {}, &Layout::clusterSize},
    {Special::Nclusterid, SpecialSource::Bank32, {}, &Layout::clusterCount},
    {Special::LanemaskEq, SpecialSource::Register, "SR_EQMASK"},
    {Special::LanemaskLe, SpecialSource::Register, "SR_LEMASK"},
    {Special::LanemaskLt, SpecialSource::Register, "SR_LTMASK"},
    {Special::LanemaskGe, SpecialSource::Register, "SR_GEMASK"},
    {Special::LanemaskGt, SpecialSource::Register, "SR_GTMASK"},
    {Special::Clock, SpecialSource::Counter32, "SR_CLOCKLO"},
    {Special::ClockHi, SpecialSource::Counter32, "SR_CLOCKHI"},
    {Special::Clock64, SpecialSource::Counter64, "SR_CLOCKLO"},
    {Special::Globaltimer, SpecialSource::Counter64, "SR_GLOBALTIMERLO"},
    {Special::GlobaltimerLo, SpecialSource::Counter32, "SR_GLOBALTIMERLO"},
    {Special::GlobaltimerHi, SpecialSource::Counter32, "SR_GLOBALTIMERHI"},
    {Special::Pm, SpecialSource::Counter32, "SR_PM"},
    {Special::Pm64, SpecialSource::Counter64, "SR_PM"},
    {Special::CurrentGraphExec, SpecialSource::Bank64, {}, &Layout::currentGraph},
    {Special::ReservedSmemOffsetEnd, SpecialSource::Bank32, {}, &Layout::reservedSharedEnd},
    {Special::Envreg, SpecialSource::Bank32, {}, &Layout::environmentRegisters},
    {Special::DynamicSmemSize, SpecialSource::Bank32, {}, &Layout::dynamicSharedSize},
});

Operand secondByteOf(Lowering& l, std::string_view name, uint32_t mask) {
  return l.bitAnd(l.shiftRight(Sign::Unsigned, l.readSpecial(name), imm(8)), imm(mask));
}

}  // namespace

Vec readSpecialRegister(Lowering& l, const ptx::Operand& special) {
  if (special.special() == Special::Warpid) return secondByteOf(l, "SR_VIRTID", 0x7f);
  if (special.special() == Special::Nwarpid)
    return l.supports(Feature::Clusters) ? secondByteOf(l, "SR_VIRTCFG", 0xff) : imm(l.fn().target->maxWarpsPerSm);
  if (const Special which = special.special();
      which == Special::IsExplicitCluster || which == Special::Clusterid || which == Special::ClusterCtaid) {
    return readClusterRegister(l, which, static_cast<uint32_t>(special.value));
  }
  const auto bankWord = [&](uint32_t Layout::* field) { return l.loadDriverWords(field).low(); };
  const target::Target& target = *l.fn().target;
  const auto ownSharedBytes = [&] {
    const Operand granted = l.readSpecial("SR_SMEMSZ");
    return target.systemSharedBytes == 0 ? granted : l.subtract(granted, bankWord(&Layout::reservedSharedSize));
  };
  if (special.special() == Special::TotalSmemSize) return ownSharedBytes();
  if (special.special() == Special::AggrSmemSize) {
    const Operand granted = l.readSpecial("SR_SMEMSZ");
    return l.minimum(Sign::Unsigned, granted, bankWord(&Layout::aggregateSharedSize));
  }
  // The system's part of shared memory comes either first or last.
  const bool systemFirst = target.reservedSharedBytes != 0;
  if (special.special() == Special::ReservedSmemOffsetCap)
    return systemFirst ? imm(target.reservedSharedBytes) : l.readSpecial("SR_SMEMSZ");
  if (special.special() == Special::ReservedSmemOffsetBegin || special.special() == Special::ReservedSmemOffset) {
    if (special.value != 0) return bankWord(&Layout::reservedSharedOffset1);
    if (!systemFirst) return ownSharedBytes();
    return imm(special.special() == Special::ReservedSmemOffset ? cubin::generationOf(target.sm).reservedSharedOffset
                                                                : 0);
  }
  constexpr uint32_t kEarlyEnvironment = 16;
  if (special.special() == Special::Envreg && special.value >= kEarlyEnvironment)
    return l.loadDriverWords(&Layout::laterEnvironmentRegisters, 1, 4 * (special.value - kEarlyEnvironment));
  const auto* row = std::ranges::find(kSpecialRows, special.special(), &SpecialRow::special);
  if (row == kSpecialRows.end()) l.unsupported(fmt::format("The special register '{}'", nameOf(special.special())));

  const auto index = static_cast<uint32_t>(special.value);
  const bool numbered = row->special == Special::Pm || row->special == Special::Pm64;
  if (index == 3 && !numbered && row->special != Special::Envreg) return kZero;
  switch (row->source) {
    case SpecialSource::Register:
      return l.readSpecial(row->name);
    case SpecialSource::Axis:
      return l.readSpecial(fmt::format("{}.{}", row->name, "XYZ"[index]));
    case SpecialSource::Counter32:
    case SpecialSource::Counter64: {
      const bool wide = row->source == SpecialSource::Counter64;
      const Vec time = l.newValues(wide ? 2 : 1);
      const Operand counter =
          l.specialRegister(numbered ? fmt::format("{}{}", row->name, index) : std::string(row->name));
      l.emit(wide ? Opcode::CS2R_64 : Opcode::CS2R_32, {}, {time}, {counter}).flags.anchored = true;
      return time;
    }
    default:
      return l.loadDriverWords(row->field, row->source == SpecialSource::Bank64 ? 2 : 1, 4 * index);
  }
}

void lowerTrap(Lowering& l) {
  l.emit(Opcode::BPT, {Mod::TRAP}, {}, {imm(1)});
  if (l.instr().opcode == ptx::Opcode::Trap) l.exit();
}

void lowerNanosleep(Lowering& l) {
  l.emit(Opcode::NANOSLEEP, {l.supports(Feature::WarpSleeps) ? Mod::WARP : Mod::None}, {}, {l.read32(0)});
}

void lowerPmevent(Lowering& l) {
  const auto events = static_cast<uint32_t>(l.operand(0).bits());
  l.emit(Opcode::PMTRIG, {}, {}, {imm(l.has(ptx::Mod::Mask) ? events : 1U << events)});
}

}  // namespace ptxng::lower
