// The one model of time in the machine. The schedulers, the scoreboard phase and the checker all ask it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "mercury/modifiers.h"

namespace ptxng::target {

/// The longest stall that one instruction can carry, and the longest that it can carry without yielding.
inline constexpr uint32_t kMaxStall = 15;
inline constexpr uint32_t kMaxStallWithoutYield = 11;
/// A scoreboard rises this many cycles after its instruction issues. An earlier wait would fall through.
inline constexpr uint32_t kScoreboardRise = 2;
/// No write needs to be further than this from an earlier read at a fixed time.
inline constexpr uint8_t kLongestAfterRead = 7;
/// The cycles that ptxas leaves between a BSSY and a branch, and before anything that may wait at its barrier.
inline constexpr uint32_t kRegionToBranch = 4;
inline constexpr uint32_t kRegionToWait = 8;
/// Stall 0 does not mean no delay: it drains the pipelines, which takes at least this long.
inline constexpr uint32_t kDrainCycles = 32;

enum class RegisterFile : uint8_t { Gpr, UGpr, Pred, UPred, Barrier };

/// One numbering for the registers of all files, so that one table or bit set can hold them.
inline constexpr std::array<uint16_t, 6> kFirstRegisterOf = {0, 256, 336, 344, 352, 368};
inline constexpr size_t kFlatRegisterCount = kFirstRegisterOf.back();
constexpr uint16_t flatRegister(RegisterFile file, uint32_t number) {
  return static_cast<uint16_t>(kFirstRegisterOf[static_cast<size_t>(file)] + number);
}

/// Where and when an instruction touches a register. The distance that two accesses need depends on their ports alone.
enum class Port : uint8_t {
  Alu,
  Fma,
  Wide,      ///< The factors and predicates of IMAD.WIDE and IMAD.HI.
  WideLow,   ///< The low half of their addend or result.
  WideHigh,  ///< The high half.
  Half,
  HalfMinMax,  ///< With the comparisons of halves.
  Double,
  Vote,
  Cs2r,
  MmaTiny,
  MmaShort,
  MmaLong,
  MmaFactor,  ///< The A and B matrices of any of them.
  Wgmma,
  Slow,  ///< MUFU, conversions and other scoreboarded work that is no memory access.
  Memory,
  Constant,  ///< LDC, and the index of any constant operand.
  Branch,
  Uniform,
  UniformMove,
  UniformVote,
  ToUniform,
  Compare,  ///< On sm_120, the integer work that is slower than a sum.
  Packed,   ///< FFMA2 and its kin.
  Long,     ///< IADD.64 and its kin.
  UniformFloat,
  Guard,
  Unmeasured,  ///< Gets the worst case on either side.
  Count
};

/// The unit that an instruction keeps busy. It costs time, never correctness.
enum class Pipe : uint8_t { None, Alu, Fma, Half, Double, Tensor, Slow, Memory, Uniform, Count };

/// Scoreboarded instructions of one queue read their sources, or write their results, in program order.
enum class Queue : uint8_t {
  None,
  Memory,
  Shared,
  Slow,
  Constant,
  Texture,
  Special,
  Reduction,
  Tensor,
  Double,
  TensorMemory,
  TensorCopy
};

struct Timing {
  Port port = Port::Unmeasured;
  Pipe pipe = Pipe::None;
  /// It writes its results, and reads its general registers, at no fixed time.
  bool scoreboarded = false;
  /// The same goes for the uniform registers that it reads. Predicates are always read at issue.
  bool readsUniformLate = false;
  /// It is scoreboarded and must keep its distances too, since chips that run the same code differ in which they heed.
  bool keepsDistances = false;
  uint8_t minStall = 1;
  /// ptxas goes below `minStall` before some instructions, so only our own code is held to it.
  bool mayStallLess = false;
  /// The cycles before a scoreboarded instruction may follow.
  uint8_t settle = 0;
  /// The cycles before its pipe takes another instruction.
  uint8_t issueCycles = 1;
  Queue readQueue = Queue::None;
  Queue writeQueue = Queue::None;
  /// A typical time until the result of a scoreboarded instruction arrives. Only a guide for scheduling.
  uint16_t expectedLatency = 0;

  /// Whether only a scoreboard can tell when its read of a register in `file` is over.
  constexpr bool readsLate(RegisterFile file) const {
    return file == RegisterFile::Gpr ? scoreboarded : file == RegisterFile::UGpr && readsUniformLate;
  }
  /// Whether all general registers are read and written at `port`.
  constexpr bool hasOnePort() const { return port != Port::Wide && (port < Port::MmaTiny || port > Port::MmaLong); }
  /// Whether the distances apply to this access.
  constexpr bool isTimed(bool write, RegisterFile file) const {
    return keepsDistances || !(write ? scoreboarded : readsLate(file));
  }
  /// The port of word `word` of a result that has `width` words in general registers.
  constexpr Port resultPort(uint32_t word, uint32_t width) const {
    if (port != Port::Wide) return port;
    return word + 1 == width ? Port::WideHigh : Port::WideLow;
  }
  /// The port of word `word` of source number `source`, in general registers.
  constexpr Port sourcePort(uint32_t source, uint32_t word) const {
    if (port >= Port::MmaTiny && port <= Port::MmaLong && source != 2) return Port::MmaFactor;
    if (port != Port::Wide || source != 2) return port;
    return word == 0 ? Port::WideLow : Port::WideHigh;
  }
};

enum class Hazard : uint8_t {
  ReadAfterWrite,
  WriteAfterRead,
  WriteAfterWrite,
  WriteAfterGuardedWrite,  ///< The first write may not happen, so nothing need have read it.
};

/// The least cycles from the issue of one instruction to the issue of another that touches the same register.
/// The first access is at a fixed time: after a scoreboarded one, only a wait helps.
struct Distances {
  static constexpr size_t kPorts = static_cast<size_t>(Port::Count);
  static constexpr size_t kFiles = static_cast<size_t>(RegisterFile::Barrier) + 1;
  static constexpr size_t kRows = (static_cast<size_t>(Hazard::WriteAfterGuardedWrite) + 1) * kFiles * kPorts;

  static constexpr size_t row(Hazard hazard, RegisterFile file, Port first) {
    return (static_cast<size_t>(hazard) * kFiles + static_cast<size_t>(file)) * kPorts + static_cast<size_t>(first);
  }
  constexpr uint32_t between(Hazard hazard, RegisterFile file, Port first, Port second) const {
    return cycles[row(hazard, file, first)][static_cast<size_t>(second)];
  }
  /// The cycles after which an access can no longer conflict with anything.
  constexpr uint32_t horizon(bool write, RegisterFile file, Port port) const {
    return horizons[row(write ? Hazard::ReadAfterWrite : Hazard::WriteAfterRead, file, port)];
  }

  std::array<std::array<uint8_t, kPorts>, kRows> cycles{};
  std::array<uint8_t, kRows> horizons{};
};

struct TimingModel {
  Timing (*of)(mercury::Mnemonic, const mercury::Mods&);
  /// What our code keeps: the shortest that ptxas was seen to leave, and the worst case where it was not seen.
  const Distances& distances;
  /// What the chip is taken to need, which is never more. Other compilers' code is held to this.
  const Distances& required;
};

/// How long after a BSSY this instruction may issue; 0 if at once.
uint32_t cyclesAfterRegionStart(mercury::Mnemonic mnemonic, const mercury::Mods& mods);

const TimingModel& sm75Timing();
const TimingModel& sm80Timing();
const TimingModel& sm86Timing();
const TimingModel& sm89Timing();
const TimingModel& sm90Timing();
const TimingModel& sm100Timing();
const TimingModel& sm103Timing();
const TimingModel& sm110Timing();
const TimingModel& sm120Timing();

std::string_view spelling(Port port);

}  // namespace ptxng::target
