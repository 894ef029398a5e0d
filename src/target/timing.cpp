// How each instruction behaves in time: on sm_90, and then where the others differ. The distances between them are in
// distances.cpp.
#include "target/timing.h"

#include <initializer_list>

#include "target/distances.h"

namespace ptxng::target {
namespace {

using mercury::Mnemonic;
using mercury::Mod;

constexpr Timing fixed(Port port, Pipe pipe, uint8_t issueCycles) {
  return {.port = port, .pipe = pipe, .issueCycles = issueCycles};
}
constexpr Timing control(uint8_t minStall, uint8_t settle = 0) {
  return {.port = Port::Branch, .minStall = minStall, .settle = settle};
}
constexpr Timing scoreboarded(Port port, uint16_t latency, Queue reads = Queue::None, Queue writes = Queue::None) {
  const bool memory = port == Port::Memory;
  return {.port = port,
          .pipe = memory ? Pipe::Memory : Pipe::Slow,
          .scoreboarded = true,
          .issueCycles = 4,
          .readQueue = reads,
          .writeQueue = writes,
          .expectedLatency = latency};
}
constexpr Timing fromUniformRegisters(Timing timing) {
  timing.readsUniformLate = true;
  return timing;
}
constexpr Timing withStall(Timing timing, uint8_t minStall, uint8_t settle = 0) {
  timing.minStall = minStall;
  timing.settle = settle;
  return timing;
}

constexpr Timing kWideTiming = fixed(Port::Wide, Pipe::Fma, 4);
constexpr Timing kDoubleTiming = fixed(Port::Double, Pipe::Double, 2);
constexpr Timing kVoteTiming = fixed(Port::Vote, Pipe::Alu, 2);

struct Timings : std::array<Timing, static_cast<size_t>(Mnemonic::Count)> {
  constexpr const Timing& of(Mnemonic mnemonic) const { return (*this)[static_cast<size_t>(mnemonic)]; }
  constexpr Timings with(const Timing& timing, std::initializer_list<Mnemonic> mnemonics) const {
    Timings copy = *this;
    for (const Mnemonic mnemonic : mnemonics) copy[static_cast<size_t>(mnemonic)] = timing;
    return copy;
  }
};

constexpr Timings kHopperTimings = [] {
  using enum Mnemonic;
  Timings table{};
  table.fill(fromUniformRegisters(scoreboarded(Port::Unmeasured, 50)));
  const auto set = [&table](const Timing& timing, std::initializer_list<Mnemonic> mnemonics) {
    for (const Mnemonic mnemonic : mnemonics) table[static_cast<size_t>(mnemonic)] = timing;
  };
  set(fixed(Port::Alu, Pipe::Alu, 2),
      {BMSK, F2FP, F2IP, FMNMX, FSEL, FSET, FSETP, I2FP, I2I, I2IP, IABS, IADD3, IMNMX, ISETP, LEA, LOP3, MOV});
  set(fixed(Port::Alu, Pipe::Alu, 2),
      {P2R, PLOP3, PRMT, SEL, SGXT, SHF, VABSDIFF, VABSDIFF4, VHMNMX, VIADDMNMX, VIMNMX, VIMNMX3});
  set(fixed(Port::Fma, Pipe::Fma, 1), {FADD, FFMA, FMUL, FSWZADD});
  set(fixed(Port::Fma, Pipe::Fma, 2), {IDP, IMAD, VIADD});
  set(fixed(Port::Half, Pipe::Half, 2), {HADD2, HFMA2, HMUL2});
  set(fixed(Port::HalfMinMax, Pipe::Half, 2), {HSET2, HSETP2});
  set(fixed(Port::HalfMinMax, Pipe::Alu, 2), {HMNMX2});
  set(kDoubleTiming, {DADD, DFMA, DMUL, DSETP});
  set(kVoteTiming, {VOTE, ELECT});
  set(fixed(Port::Alu, Pipe::None, 1), {RPCMOV});
  set(fixed(Port::Cs2r, Pipe::Alu, 2), {CS2R, LEPC, R2P});
  set(fixed(Port::MmaLong, Pipe::Tensor, 8), {BMMA, HMMA, IMMA});
  set(fixed(Port::Wgmma, Pipe::Tensor, 4), {BGMMA, HGMMA, IGMMA, QGMMA});
  set(fixed(Port::Uniform, Pipe::Uniform, 2), {UBMSK, UBREV, UCLEA, UF2FP, UFLO, UIADD3, UIMAD, UISETP, ULEA, ULEPC});
  set(fixed(Port::Uniform, Pipe::Uniform, 2), {ULOP3, UP2UR, UPLOP3, UPOPC, UPRMT, UR2UP, USEL, USGXT, USHF});
  set(fixed(Port::UniformMove, Pipe::None, 1), {ULDC, UMOV});
  set(fixed(Port::UniformVote, Pipe::None, 1), {VOTEU});
  set(fixed(Port::ToUniform, Pipe::None, 1), {R2UR});

  set(control(5), {BRA, BREAK, BRX, BSYNC, CALL, EXIT, JMP, JMX, KILL, NANOSLEEP, RET, WARPSYNC, YIELD});
  set(control(1), {BPT, BSSY, ENDCOLLECTIVE, NOP, PMTRIG, UCGABAR_ARV, UCGABAR_WAIT, WARPGROUP});
  set(control(1), {ACQBULK, PREEXIT});
  set(control(2), {BRXU});
  set(control(4), {DEPBAR});
  set(control(6), {CGAERRBAR});
  set(control(kDrainCycles), {ERRBAR});

  set(scoreboarded(Port::Slow, 18, Queue::Slow, Queue::Slow), {BREV, F2F, F2I, FCHK, FLO, FRND, I2F, MUFU, POPC});
  set(scoreboarded(Port::Slow, 30), {B2R, MATCH, USETMAXREG});
  set(scoreboarded(Port::Slow, 30, Queue::Reduction, Queue::Reduction), {REDUX});
  set(scoreboarded(Port::Slow, 25, Queue::None, Queue::Special), {S2R, S2UR});
  set(withStall(scoreboarded(Port::Slow, 20), 5), {BMOV});
  set(scoreboarded(Port::Slow, 30, Queue::Memory, Queue::Shared), {SYNCS});
  set(scoreboarded(Port::Slow, 400, Queue::Texture, Queue::Texture), {TEX, TLD, TLD4, TMML, TXD, TXQ});
  set(scoreboarded(Port::Slow, 400, Queue::Texture, Queue::Texture), {SUATOM, SULD, SUQUERY, SURED, SUST});
  set(scoreboarded(Port::Constant, 25, Queue::Constant, Queue::Constant), {LDC});
  set(scoreboarded(Port::Memory, 26, Queue::Memory, Queue::Shared), {ATOMS, LDS, LDSM, MOVM, QSPC, SHFL, STS, STSM});
  set(scoreboarded(Port::Memory, 300, Queue::Memory), {ATOM, ATOMG, LD, LDG, LDGMC, LDGSTS, REDG, ST, STG});
  set(scoreboarded(Port::Memory, 40, Queue::Memory), {CCTL, CCTLL, LDL, REDAS, STAS, STL});
  set(scoreboarded(Port::Memory, 40), {ARRIVES, FENCE, LDGDEPBAR});
  set(fromUniformRegisters(scoreboarded(Port::Memory, 40)),
      {UBLKCP, UBLKPF, UBLKRED, UTMACCTL, UTMACMDFLUSH, UTMALDG, UTMAPF, UTMAREDG, UTMASTG});
  set(withStall(scoreboarded(Port::Memory, 30), 1, 6), {BAR});
  set(withStall(scoreboarded(Port::Memory, 30, Queue::Memory), 6), {MEMBAR});
  set(scoreboarded(Port::MmaLong, 32, Queue::Tensor, Queue::Tensor), {DMMA});
  return table;
}();

constexpr Timing both(Timing timing, Queue queue, uint16_t latency) {
  timing.scoreboarded = timing.keepsDistances = true;
  timing.readQueue = timing.writeQueue = queue;
  timing.expectedLatency = latency;
  return timing;
}

constexpr Timing hurried(Timing timing) {
  timing.mayStallLess = true;
  return timing;
}

constexpr Timings kAmpereTimings = [] {
  using enum Mnemonic;
  return kHopperTimings.with(hurried(control(5)), {BREAK, CALL, NANOSLEEP, WARPSYNC, YIELD})
      .with(control(5), {BPT, BRXU})
      .with(control(2), {PMTRIG})
      .with(withStall(kHopperTimings.of(CCTL), 5), {CCTL, CCTLL})
      .with(both(kDoubleTiming, Queue::Double, 12), {DADD, DFMA, DMUL, DSETP})
      .with(both(fixed(Port::MmaLong, Pipe::Tensor, 8), Queue::Tensor, 32), {DMMA})
      .with(kHopperTimings.of(HMMA), {QMMA})
      .with(scoreboarded(Port::Slow, 20, Queue::Reduction, Queue::Reduction), {R2UR})
      .with(hurried(withStall(scoreboarded(Port::Slow, 20), 4)), {BMOV});
}();

constexpr Timings kTuringTimings = [] {
  using enum Mnemonic;
  return kAmpereTimings.with(both(kHopperTimings.of(HMMA), Queue::Tensor, 20), {BMMA, HMMA, IMMA})
      .with(hurried(control(6)), {DEPBAR})
      .with(hurried(kHopperTimings.of(MEMBAR)), {MEMBAR})
      .with(hurried(withStall(kHopperTimings.of(BAR), 5)), {BAR})
      .with(scoreboarded(Port::Slow, 20), {BMOV});
}();

constexpr Timings kBlackwellTimings = [] {
  using enum Mnemonic;
  return kHopperTimings.with(scoreboarded(Port::Constant, 12, Queue::Constant, Queue::Constant), {ULDC})
      .with(fixed(Port::Packed, Pipe::Fma, 2), {FADD2, FFMA2, FMUL2})
      .with(kHopperTimings.of(FMNMX), {FMNMX3})
      .with(kHopperTimings.of(FADD), {FHADD, FHFMA})
      .with(kHopperTimings.of(R2UR), {CREDUX})
      .with(kHopperTimings.of(HMMA), {OMMA, QMMA})
      .with(kHopperTimings.of(UBLKCP), {UMEMSETS, UREDGR, USTGR, UTCATOMSWS, UTCBAR})
      .with(kHopperTimings.of(UBLKCP), {UTCHMMA, UTCIMMA, UTCOMMA, UTCQMMA})
      .with(fromUniformRegisters(scoreboarded(Port::Memory, 40, Queue::TensorCopy)), {UTCCP})
      .with(scoreboarded(Port::Memory, 40, Queue::TensorMemory, Queue::TensorMemory), {LDTM, STTM})
      .with(hurried(withStall(scoreboarded(Port::Memory, 40), 6)), {UGETNEXTWORKID, UTCSHIFT})
      .with(hurried(control(4)), {UVIRTCOUNT})
      .with(control(5), {BPT, ENDCOLLECTIVE});
}();

constexpr Timings kThorTimings = [] {
  using enum Mnemonic;
  Timing doubles = both(kDoubleTiming, Queue::Double, 64);
  doubles.keepsDistances = false;
  return kBlackwellTimings.with(doubles, {DADD, DFMA, DMUL, DSETP});
}();

constexpr Timings kUltraTimings = kThorTimings.with(kHopperTimings.of(Mnemonic::DMMA), {Mnemonic::IMMA});

constexpr Timings kConsumerBlackwellTimings = [] {
  using enum Mnemonic;
  return kThorTimings
      .with(fixed(Port::Compare, Pipe::Alu, 2), {FMNMX, FSEL, FSET, FSETP, ISETP, MOV, SEL, VIADD, VIMNMX})
      .with(fixed(Port::Long, Pipe::Alu, 2), {IADD, IMNMX})
      .with(kHopperTimings.of(UIADD3), {CS2UR, UIABS, UIMNMX, UVIMNMX})
      .with(fixed(Port::UniformFloat, Pipe::Uniform, 2),
            {UF2F, UF2I, UFADD, UFFMA, UFMUL, UFRND, UFSEL, UFSET, UFSETP, UI2F, UI2FP});
}();

/// A product's time follows its work. A sparse one does half that of its shape.
Timing productTiming(Timing timing, Mnemonic mnemonic, const mercury::Mods& mods) {
  const bool sparse = mods.has(Mod::SP);
  const bool nibbles = mods.has(Mod::U4) || mods.has(Mod::S4);
  const Mod shortShape = mnemonic == Mnemonic::BMMA   ? Mod::N168128
                         : nibbles                    ? (sparse ? Mod::N16864 : Mod::N16832)
                         : mnemonic != Mnemonic::HMMA ? (sparse ? Mod::N16832 : Mod::N16816)
                         : mods.has(Mod::TF32)        ? (sparse ? Mod::N1688 : Mod::N1684)
                                                      : (sparse ? Mod::N16816 : Mod::N1688);
  const bool tiny = mods.has(Mod::N8816) || mods.has(Mod::N8832) || mods.has(Mod::N88128);
  if (!tiny && !mods.has(shortShape)) return timing;
  timing.port = tiny ? Port::MmaTiny : Port::MmaShort;
  timing.issueCycles = 4;
  return timing;
}

template <const Timings& kTimings>
Timing timingIn(Mnemonic mnemonic, const mercury::Mods& mods) {
  const Timing& plain = kTimings.of(mnemonic);
  if (mods.empty()) return plain;
  if (mnemonic == Mnemonic::IMAD && (mods.has(Mod::WIDE) || mods.has(Mod::HI))) return kWideTiming;
  if (mnemonic == Mnemonic::HFMA2 && mods.has(Mod::MMA)) return kDoubleTiming;
  if (mnemonic == Mnemonic::CS2R && mods.has(Mod::N32)) return kVoteTiming;
  if (plain.port == Port::MmaLong && mnemonic != Mnemonic::DMMA && plain.isTimed(true, RegisterFile::Gpr))
    return productTiming(plain, mnemonic, mods);
  if (mnemonic == Mnemonic::BMOV && mods.has(Mod::MACTIVE)) return hurried(control(5));
  if (mnemonic == Mnemonic::SYNCS && mods.has(Mod::EXCH)) return fromUniformRegisters(plain);
  if constexpr (kTimings.of(Mnemonic::ULDC).scoreboarded) {
    if (mnemonic == Mnemonic::CCTL && mods.has(Mod::LDCU)) return fromUniformRegisters(plain);
  }
  if constexpr (kTimings.of(Mnemonic::IADD).port == Port::Long) {
    const bool wide = mods.has(Mod::N64) || mods.has(Mod::U64) || mods.has(Mod::S64);
    if (wide && plain.pipe == Pipe::Alu && mnemonic != Mnemonic::SHF) return kTimings.of(Mnemonic::IADD);
  }
  return plain;
}

template <const Timings& kTimings, const DistanceTables& kTables>
constexpr TimingModel kModel = {timingIn<kTimings>, kTables.kept, kTables.required};

}  // namespace

uint32_t cyclesAfterRegionStart(Mnemonic mnemonic, const mercury::Mods& mods) {
  using enum Mnemonic;
  if (mnemonic == BRA || mnemonic == BRX) return kRegionToBranch;
  const bool waits = mnemonic == BSYNC || mnemonic == BREAK || mnemonic == CALL;
  return waits || (mnemonic == WARPSYNC && mods.has(Mod::COLLECTIVE)) ? kRegionToWait : 0;
}

const TimingModel& sm75Timing() { return kModel<kTuringTimings, kSm75Distances>; }
const TimingModel& sm80Timing() { return kModel<kAmpereTimings, kSm80Distances>; }
const TimingModel& sm86Timing() { return kModel<kAmpereTimings, kSm86Distances>; }
const TimingModel& sm89Timing() { return kModel<kAmpereTimings, kSm89Distances>; }
const TimingModel& sm90Timing() { return kModel<kHopperTimings, kSm90Distances>; }
const TimingModel& sm100Timing() { return kModel<kBlackwellTimings, kSm100Distances>; }
const TimingModel& sm103Timing() { return kModel<kUltraTimings, kSm103Distances>; }
const TimingModel& sm110Timing() { return kModel<kThorTimings, kSm110Distances>; }
const TimingModel& sm120Timing() { return kModel<kConsumerBlackwellTimings, kSm120Distances>; }

std::string_view spelling(Port port) {
  static constexpr std::array<std::string_view, Distances::kPorts> kNames = {
      "Alu",    "Fma",      "Wide",         "WideLow",  "WideHigh",    "Half",        "HalfMinMax", "Double",
      "Vote",   "Cs2r",     "MmaTiny",      "MmaShort", "MmaLong",     "MmaFactor",   "Wgmma",      "Slow",
      "Memory", "Constant", "Branch",       "Uniform",  "UniformMove", "UniformVote", "ToUniform",  "Compare",
      "Packed", "Long",     "UniformFloat", "Guard",    "Unmeasured"};
  return kNames[static_cast<size_t>(port)];
}

}  // namespace ptxng::target
