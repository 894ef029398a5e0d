// The timing of sm_90. `measure-timing` compares these tables with what ptxas leaves in its code.
#include "target/timing.h"

#include <algorithm>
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
constexpr Timing withStall(Timing timing, uint8_t minStall, uint8_t settle = 0) {
  timing.minStall = minStall;
  timing.settle = settle;
  return timing;
}

constexpr Timing kWideTiming = fixed(Port::Wide, Pipe::Fma, 4);
constexpr Timing kDoubleTiming = fixed(Port::Double, Pipe::Double, 2);
constexpr Timing kShortMmaTiming = fixed(Port::MmaShort, Pipe::Tensor, 4);

constexpr auto kTimings = [] {
  using enum Mnemonic;
  std::array<Timing, static_cast<size_t>(Count)> table{};
  table.fill(withStall(scoreboarded(Port::Unmeasured, 50), 6));
  const auto set = [&table](const Timing& timing, std::initializer_list<Mnemonic> mnemonics) {
    for (const Mnemonic mnemonic : mnemonics) table[static_cast<size_t>(mnemonic)] = timing;
  };
  set(fixed(Port::Alu, Pipe::Alu, 2),
      {BMSK, F2FP, F2IP, FMNMX, FSEL, FSET, FSETP, I2FP, I2I, I2IP, IABS, IADD3, IMNMX, ISETP, LEA, LOP3, MOV});
  set(fixed(Port::Alu, Pipe::Alu, 2),
      {P2R, PLOP3, PRMT, R2P, SEL, SGXT, SHF, VABSDIFF, VABSDIFF4, VIADDMNMX, VIMNMX, VIMNMX3});
  set(fixed(Port::Fma, Pipe::Fma, 1), {FADD, FFMA, FMUL, FSWZADD});
  set(fixed(Port::Fma, Pipe::Fma, 2), {IDP, IMAD, VIADD});
  set(fixed(Port::Half, Pipe::Half, 2), {HADD2, HFMA2, HMUL2, HSET2, HSETP2});
  set(fixed(Port::HalfMinMax, Pipe::Alu, 2), {HMNMX2, VHMNMX});
  set(kDoubleTiming, {DADD, DFMA, DMUL, DSETP});
  set(fixed(Port::Vote, Pipe::Alu, 2), {VOTE, ELECT});
  set(fixed(Port::Cs2r, Pipe::Alu, 2), {CS2R, LEPC});
  set(fixed(Port::MmaLong, Pipe::Tensor, 8), {BMMA, HMMA, IMMA});
  set(fixed(Port::Wgmma, Pipe::Tensor, 4), {BGMMA, HGMMA, IGMMA, QGMMA});
  set(fixed(Port::Uniform, Pipe::Uniform, 2), {UBMSK, UBREV, UCLEA, UF2FP, UFLO, UIADD3, UIMAD, UISETP, ULEA, ULEPC});
  set(fixed(Port::Uniform, Pipe::Uniform, 2), {ULOP3, UP2UR, UPLOP3, UPOPC, UPRMT, UR2UP, USEL, USGXT, USHF});
  set(fixed(Port::UniformMove, Pipe::None, 1), {ULDC, UMOV});
  set(fixed(Port::UniformVote, Pipe::None, 1), {VOTEU});
  set(fixed(Port::ToUniform, Pipe::None, 1), {R2UR});

  set(control(5), {BRA, BREAK, BRX, BRXU, BSYNC, CALL, EXIT, JMP, JMX, KILL, NANOSLEEP, RET, WARPSYNC, YIELD});
  set(control(1), {BPT, BSSY, ENDCOLLECTIVE, NOP, UCGABAR_ARV, UCGABAR_WAIT, WARPGROUP});
  set(control(4), {DEPBAR});
  set(control(6), {CGAERRBAR});
  set(control(kDrainCycles), {ERRBAR});

  set(scoreboarded(Port::Slow, 18, Queue::Slow, Queue::Slow), {BREV, F2F, F2I, FCHK, FLO, FRND, I2F, MUFU, POPC});
  set(scoreboarded(Port::Slow, 30), {B2R, MATCH, REDUX, USETMAXREG});
  set(scoreboarded(Port::Slow, 25, Queue::None, Queue::Special), {S2R, S2UR});
  set(withStall(scoreboarded(Port::Slow, 20), 5), {BMOV});
  set(scoreboarded(Port::Slow, 30, Queue::Shared, Queue::Shared), {SYNCS});
  set(scoreboarded(Port::Slow, 400, Queue::Texture, Queue::Texture), {TEX, TLD, TLD4, TMML, TXD, TXQ});
  set(scoreboarded(Port::Slow, 400, Queue::Texture), {SUATOM, SULD, SUQUERY, SURED, SUST});
  set(scoreboarded(Port::Constant, 25, Queue::Constant, Queue::Constant), {LDC});
  set(scoreboarded(Port::Memory, 26, Queue::Shared, Queue::Shared), {ATOMS, LDS, LDSM, MOVM, SHFL, STS, STSM});
  set(scoreboarded(Port::Memory, 300, Queue::Global), {ATOM, ATOMG, LD, LDG, LDGMC, LDGSTS, REDG, ST, STG});
  set(scoreboarded(Port::Memory, 40, Queue::Global), {CCTL, LDL, QSPC, STL});
  set(scoreboarded(Port::Memory, 40), {ARRIVES, FENCE, LDGDEPBAR, REDAS, STAS, UBLKCP, UBLKPF, UBLKRED});
  set(scoreboarded(Port::Memory, 40), {UTMACCTL, UTMACMDFLUSH, UTMALDG, UTMAPF, UTMAREDG, UTMASTG});
  set(withStall(scoreboarded(Port::Memory, 30), 1, 6), {BAR});
  set(withStall(scoreboarded(Port::Memory, 30, Queue::Global), 6), {MEMBAR});
  set(scoreboarded(Port::MmaLong, 32), {DMMA});
  return table;
}();

Timing sm90TimingOf(Mnemonic mnemonic, const mercury::Mods& mods) {
  if (!mods.empty()) {
    if (mnemonic == Mnemonic::IMAD && (mods.has(Mod::WIDE) || mods.has(Mod::HI))) return kWideTiming;
    if (mnemonic == Mnemonic::HFMA2 && mods.has(Mod::MMA)) return kDoubleTiming;
    if (mnemonic == Mnemonic::HMMA && mods.has(Mod::N1688) && !mods.has(Mod::TF32)) return kShortMmaTiming;
    if (mnemonic == Mnemonic::IMMA && mods.has(Mod::N16816)) return kShortMmaTiming;
  }
  return kTimings[static_cast<size_t>(mnemonic)];
}

/// Fills the tables. Each row starts as its worst case, and a later statement overrides an earlier one.
class DistanceBuilder {
 public:
  using Ports = std::initializer_list<Port>;
  struct Exception {
    Ports seconds;
    uint8_t cycles;
  };

  constexpr void select(Hazard hazard, RegisterFile file, uint8_t worst) {
    hazard_ = hazard;
    file_ = file;
    for (size_t port = 0; port < Distances::kPorts; ++port) row(static_cast<Port>(port)).fill(worst);
  }
  constexpr void after(Ports firsts, uint8_t worst, std::initializer_list<Exception> exceptions = {}) {
    for (const Port first : firsts) row(first).fill(worst);
    except(firsts, exceptions);
  }
  constexpr void except(Ports firsts, std::initializer_list<Exception> exceptions) {
    for (const Port first : firsts) {
      for (const Exception& exception : exceptions) {
        for (const Port second : exception.seconds) row(first)[static_cast<size_t>(second)] = exception.cycles;
      }
    }
  }
  /// Starts a table as a copy of the one that was filled last.
  constexpr void derive(Hazard hazard, RegisterFile file) {
    for (size_t port = 0; port < Distances::kPorts; ++port) {
      table_.cycles[Distances::row(hazard, file, static_cast<Port>(port))] = row(static_cast<Port>(port));
    }
    hazard_ = hazard;
    file_ = file;
  }
  constexpr Distances finish() {
    constexpr size_t kRowsPerHazard = Distances::kFiles * Distances::kPorts;
    for (size_t index = 0; index < Distances::kRows; ++index) {
      const bool read = index / kRowsPerHazard == static_cast<size_t>(Hazard::WriteAfterRead);
      uint8_t& horizon = table_.horizons[read ? index : index % kRowsPerHazard];
      horizon = std::max(horizon, std::ranges::max(table_.cycles[index]));
    }
    return table_;
  }

 private:
  constexpr std::array<uint8_t, Distances::kPorts>& row(Port first) {
    return table_.cycles[Distances::row(hazard_, file_, first)];
  }

  Distances table_;
  Hazard hazard_ = Hazard::ReadAfterWrite;
  RegisterFile file_ = RegisterFile::Gpr;
};

constexpr void addGprDistances(DistanceBuilder& table) {
  using enum Port;
  table.select(Hazard::ReadAfterWrite, RegisterFile::Gpr, 28);
  table.after({Alu, Fma, Half, HalfMinMax, Vote, WideHigh}, 7,
              {{{Slow, Constant, Branch}, 4}, {{Alu, Fma, Wide, WideLow, Half, Memory, ToUniform}, 5}, {{Double}, 6}});
  table.except({Alu, Vote}, {{{Alu, ToUniform}, 4}, {{WideHigh}, 3}, {{HalfMinMax}, 5}});
  table.except({Fma}, {{{Fma, Wide, WideLow}, 4}, {{WideHigh}, 2}, {{HalfMinMax}, 5}});
  table.except({Half}, {{{Half}, 4}});
  table.except({WideHigh}, {{{Fma, WideLow, WideHigh}, 4}, {{Wide}, 6}});
  table.after({WideLow}, 7, {{{Alu}, 3}, {{Fma, Wide, WideLow, WideHigh, Slow, Constant}, 4}, {{Memory}, 5}});
  table.after({Double}, 11,
              {{{Slow}, 6}, {{Memory}, 7}, {{Double, WideHigh}, 8}, {{Alu, Fma, Wide, WideLow, Half}, 10}});
  table.after({Cs2r}, 9, {{{Alu, Slow}, 6}, {{Fma}, 7}});
  table.after({MmaShort}, 18, {{{MmaShort}, 16}});
  table.after({MmaLong}, 24);
  table.after({Wgmma}, 1);

  table.select(Hazard::WriteAfterRead, RegisterFile::Gpr, 2);
  table.except({Alu}, {{{Fma, WideLow, WideHigh, Half, Double}, 1}});
  table.except({Fma}, {{{Alu, Fma, WideLow, WideHigh, Half, Double, Cs2r}, 1}});
  table.after({Double}, 1, {{{Double}, 2}});
  table.except({Half}, {{{Alu}, 1}});
  table.except({Wide, WideLow, WideHigh}, {{{Alu, Double, Cs2r}, 1}, {{Fma, WideLow, WideHigh}, 4}});
  table.after({MmaShort, MmaLong}, 7, {{{Memory}, 1}});
  table.after({Wgmma}, 1);

  table.select(Hazard::WriteAfterWrite, RegisterFile::Gpr, 28);
  table.after({Alu, Fma, Half, HalfMinMax, Vote, WideLow, WideHigh}, 6);
  table.except({Alu}, {{{Fma}, 1}, {{Alu, Double}, 2}, {{WideLow, WideHigh}, 3}});
  table.except({Fma}, {{{Alu, Fma}, 1}, {{WideLow, WideHigh}, 2}, {{Half, Double, Cs2r}, 5}});
  table.after({Double}, 10, {{{Double}, 2}, {{Alu, Fma}, 6}});
  table.after({Cs2r}, 9, {{{Memory}, 6}});
  table.after({MmaShort}, 18, {{{MmaShort}, 16}});
  table.after({MmaLong}, 24);
  table.after({Wgmma}, 1);
  table.derive(Hazard::WriteAfterGuardedWrite, RegisterFile::Gpr);
}

constexpr void addPredicateDistances(DistanceBuilder& table) {
  using enum Port;
  table.select(Hazard::ReadAfterWrite, RegisterFile::Pred, 16);
  table.after({Alu, Vote}, 13, {{{Alu}, 4}, {{Fma, Wide}, 5}});
  table.after({Fma, Wide}, 13, {{{Fma, Wide}, 4}, {{Alu}, 5}});
  table.after({Half}, 13, {{{Alu}, 5}});
  table.after({Double}, 14, {{{Alu, Double}, 6}});
  table.after({ToUniform}, 13);
  table.derive(Hazard::WriteAfterWrite, RegisterFile::Pred);
  table.derive(Hazard::WriteAfterGuardedWrite, RegisterFile::Pred);
  table.select(Hazard::WriteAfterRead, RegisterFile::Pred, 1);

  table.select(Hazard::ReadAfterWrite, RegisterFile::UPred, 13);
  table.after({Uniform}, 11, {{{Uniform}, 4}, {{Alu}, 6}, {{Branch}, 9}});
  table.after({UniformVote}, 7, {{{Guard}, 5}});
  table.derive(Hazard::WriteAfterWrite, RegisterFile::UPred);
  table.derive(Hazard::WriteAfterGuardedWrite, RegisterFile::UPred);
  table.select(Hazard::WriteAfterRead, RegisterFile::UPred, 1);
}

constexpr void addUniformDistances(DistanceBuilder& table) {
  using enum Port;
  table.select(Hazard::ReadAfterWrite, RegisterFile::UGpr, 16);
  table.after({Uniform}, 12,
              {{{Uniform}, 4}, {{Alu, Fma, Wide, Double, Half}, 6}, {{UniformMove}, 7}, {{Memory, Slow}, 9}});
  table.after({UniformMove, UniformVote, Vote}, 5, {{{Alu, Fma, Wide, Double, Half, Uniform, Memory, Slow}, 2}});
  table.after({ToUniform}, 16, {{{Alu, Fma, Wide, Uniform, Branch}, 13}});

  table.select(Hazard::WriteAfterRead, RegisterFile::UGpr, 1);
  table.after({Uniform}, 3, {{{Uniform}, 2}, {{Slow}, 1}});

  table.select(Hazard::WriteAfterWrite, RegisterFile::UGpr, 16);
  table.after({Uniform}, 12, {{{Uniform}, 4}, {{UniformMove}, 7}});
  table.after({UniformMove, UniformVote, Vote}, 4, {{{Uniform}, 2}, {{UniformMove}, 3}});
  table.after({ToUniform}, 16, {{{Uniform}, 13}});
  table.derive(Hazard::WriteAfterGuardedWrite, RegisterFile::UGpr);
}

constexpr Distances kSm90Distances = [] {
  DistanceBuilder table;
  addGprDistances(table);
  addPredicateDistances(table);
  addUniformDistances(table);
  return table.finish();
}();

constexpr TimingModel kSm90Timing = {sm90TimingOf, kSm90Distances};

}  // namespace

const TimingModel& sm90Timing() { return kSm90Timing; }

std::string_view spelling(Port port) {
  static constexpr std::array<std::string_view, Distances::kPorts> kNames = {
      "Alu",    "Fma",     "Wide",        "WideLow",     "WideHigh",  "Half",  "HalfMinMax", "Double",
      "Vote",   "Cs2r",    "MmaShort",    "MmaLong",     "Wgmma",     "Slow",  "Memory",     "Constant",
      "Branch", "Uniform", "UniformMove", "UniformVote", "ToUniform", "Guard", "Unmeasured"};
  return kNames[static_cast<size_t>(port)];
}

}  // namespace ptxng::target
