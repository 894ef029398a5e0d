// How each instruction of sm_90 behaves in time. The distances between them are in distances.cpp.
#include "target/timing.h"

#include <initializer_list>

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

constexpr auto kTimings = [] {
  using enum Mnemonic;
  std::array<Timing, static_cast<size_t>(Count)> table{};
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

/// A product's time follows its work. A sparse one does half that of its shape.
Timing productTiming(Mnemonic mnemonic, const mercury::Mods& mods) {
  if (mods.has(Mod::N8816) || mods.has(Mod::N88128)) return fixed(Port::MmaTiny, Pipe::Tensor, 4);
  const bool sparse = mods.has(Mod::SP);
  const Mod shortShape = mnemonic == Mnemonic::BMMA   ? Mod::N168128
                         : mnemonic == Mnemonic::IMMA ? (sparse ? Mod::N16832 : Mod::N16816)
                         : mods.has(Mod::TF32)        ? (sparse ? Mod::N1688 : Mod::N1684)
                                                      : (sparse ? Mod::N16816 : Mod::N1688);
  return mods.has(shortShape) ? fixed(Port::MmaShort, Pipe::Tensor, 4) : kTimings[static_cast<size_t>(mnemonic)];
}

Timing sm90TimingOf(Mnemonic mnemonic, const mercury::Mods& mods) {
  if (!mods.empty()) {
    if (mnemonic == Mnemonic::IMAD && (mods.has(Mod::WIDE) || mods.has(Mod::HI))) return kWideTiming;
    if (mnemonic == Mnemonic::HFMA2 && mods.has(Mod::MMA)) return kDoubleTiming;
    if (mnemonic == Mnemonic::CS2R && mods.has(Mod::N32)) return kVoteTiming;
    if (kTimings[static_cast<size_t>(mnemonic)].port == Port::MmaLong && mnemonic != Mnemonic::DMMA)
      return productTiming(mnemonic, mods);
    if (mnemonic == Mnemonic::SYNCS && mods.has(Mod::EXCH))
      return fromUniformRegisters(kTimings[static_cast<size_t>(mnemonic)]);
  }
  return kTimings[static_cast<size_t>(mnemonic)];
}

constexpr TimingModel kSm90Timing = {sm90TimingOf, kSm90Distances, kSm90RequiredDistances};

}  // namespace

uint32_t cyclesAfterRegionStart(Mnemonic mnemonic, const mercury::Mods& mods) {
  using enum Mnemonic;
  if (mnemonic == BRA || mnemonic == BRX) return kRegionToBranch;
  const bool waits = mnemonic == BSYNC || mnemonic == BREAK || mnemonic == CALL;
  return waits || (mnemonic == WARPSYNC && mods.has(Mod::COLLECTIVE)) ? kRegionToWait : 0;
}

const TimingModel& sm90Timing() { return kSm90Timing; }

std::string_view spelling(Port port) {
  static constexpr std::array<std::string_view, Distances::kPorts> kNames = {
      "Alu",    "Fma",     "Wide",        "WideLow",     "WideHigh",  "Half",  "HalfMinMax", "Double", "Vote",
      "Cs2r",   "MmaTiny", "MmaShort",    "MmaLong",     "MmaFactor", "Wgmma", "Slow",       "Memory", "Constant",
      "Branch", "Uniform", "UniformMove", "UniformVote", "ToUniform", "Guard", "Unmeasured"};
  return kNames[static_cast<size_t>(port)];
}

}  // namespace ptxng::target
