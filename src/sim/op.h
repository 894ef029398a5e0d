// An instruction prepared for execution, and the tables that say how each mnemonic executes.
#pragma once

#include <array>
#include <bit>
#include <bitset>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "mercury/codec.h"
#include "sim/emulator.h"
#include "sim/number_format.h"
#include "target/target.h"

namespace ptxng::sim {

using mercury::Mnemonic;
using mercury::Mod;
using mercury::Operand;
using mercury::OperandKind;
using mercury::Selector;

using LaneMask = uint32_t;
inline constexpr uint32_t kLaneCount = 32;
inline constexpr LaneMask kAllLanes = ~0U;
using Lanes = std::array<uint32_t, kLaneCount>;
using WideLanes = std::array<uint64_t, kLaneCount>;

constexpr uint32_t firstLane(LaneMask mask) { return static_cast<uint32_t>(std::countr_zero(mask)); }
constexpr bool hasLane(LaneMask mask, uint32_t lane) { return (mask >> lane & 1) != 0; }

template <typename Visit>
void forLanes(LaneMask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(firstLane(mask));
}

/// Thrown to end a run. The scheduler adds the kernel, address, instruction and thread.
struct Stop {
  FaultKind kind;
  std::string cause;
  uint32_t lane = kLaneCount;
};

[[noreturn]] void unmodelled(std::string_view what);

/// Where an instruction with a variable latency runs. Each unit reads its sources in order; all but `Global` and
/// `Other` also deliver their results in order.
enum class Unit : uint8_t {
  Fixed,
  Global,
  Shared,
  Constant,
  Transcendental,
  Special,
  Reduction,
  Tensor,
  Texture,
  Double,
  TensorMemory,
  Other
};

class Step;

struct Semantics {
  Mnemonic mnemonic;
  void (*execute)(Step&);
  std::string_view modifiers;  ///< All that `execute` models, separated by spaces.
  Unit unit = Unit::Fixed;
};

std::span<const Semantics> integerSemantics();
std::span<const Semantics> bitSemantics();
std::span<const Semantics> floatSemantics();
std::span<const Semantics> halfSemantics();
std::span<const Semantics> conversionSemantics();
std::span<const Semantics> mufuSemantics();
std::span<const Semantics> memorySemantics();
std::span<const Semantics> atomicSemantics();
std::span<const Semantics> textureSemantics();
std::span<const Semantics> warpSemantics();
std::span<const Semantics> warpgroupSemantics();
std::span<const Semantics> matrixSemantics();
std::span<const Semantics> tileSemantics();
std::span<const Semantics> specialSemantics();
std::span<const Semantics> controlSemantics();
std::span<const Semantics> asyncSemantics();
std::span<const Semantics> bulkCopySemantics();
std::span<const Semantics> tensorMemorySemantics();

/// Registers of all files: R0 up, then UR0, P0 and UP0.
inline constexpr uint32_t kFirstUniformSlot = 256;
inline constexpr uint32_t kFirstPredicateSlot = 336;
inline constexpr uint32_t kFirstUniformPredicateSlot = 344;
using RegisterSet = std::bitset<352>;

std::string registerName(uint32_t slot);

/// A bit for each outcome that makes a comparison true.
enum Relation : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

template <typename T>
constexpr Relation relate(T a, T b) {
  return a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered;
}

struct Op {
  /// Throws `Stop` if the word is illegal or not modelled, or if it names a register beyond `registerCount`.
  Op(const target::Target& target, mercury::Word word, uint32_t address, uint32_t registerCount);

  bool has(Mod mod) const { return mods[static_cast<size_t>(mod)]; }
  /// Sources that are no predicates, in printed order.
  const Operand& value(size_t index) const;
  /// The first of the modifiers that is among `choices`, skipping `skip` of them; else `Mod::None`.
  Mod find(std::initializer_list<Mod> choices, size_t skip = 0) const;

  mercury::Instruction instruction;
  uint32_t address;
  const Semantics* semantics = nullptr;
  Unit unit = Unit::Fixed;  ///< On this target.
  std::bitset<static_cast<size_t>(Mod::Count)> mods;
  Rounding rounding = Rounding::Nearest;
  uint8_t relations = 0;
  bool uniform = false;  ///< Runs once for the warp.
  bool writesUniform = false;
  bool endsReads = false;         ///< A barrier of the kind that memory instructions have read their sources before.
  bool readsUniformLate = false;  ///< Its uniform sources are among the `lateReads`, and so concern every lane.
  /// Positions in `instruction.operands`.
  std::array<uint8_t, mercury::Instruction::kMaxOperands> values{}, predicates{}, predicateResults{};
  uint8_t valueCount = 0, predicateCount = 0, predicateResultCount = 0;
  uint16_t liveResults = 0;  ///< A bit for each result that is not thrown away.
  RegisterSet reads, writes;
  RegisterSet lateReads;     ///< The sources that a variable-latency instruction reads after its issue.
  RegisterSet earlyResults;  ///< Those that arrive once the sources are read: the predicate of an atomic.
  RegisterSet touched;
  std::string_view special;  ///< The name of the special register that it reads.
};

}  // namespace ptxng::sim
