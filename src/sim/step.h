// One instruction as one path executes it: how a handler reads its operands and writes its results.
#pragma once

#include "sim/warp.h"

namespace ptxng::sim {

/// Sources are numbered as by `Op::value`; predicates count separately. A reader throws `Stop` if its operand has a
/// modifier that it does not apply.
class Step {
 public:
  Step(Warp& warp, Path& path, const Op& op, LaneMask lanes)
      : device(warp.device), warp(warp), path(path), op(op), lanes(lanes) {}

  bool has(Mod mod) const { return op.has(mod); }

  /// Without modifiers, for a handler that applies them itself.
  Lanes raw(size_t index) const;
  /// An immediate comes as the decoder extends it.
  WideLanes rawWide(size_t index) const;
  /// With integer negation and inversion.
  Lanes bits(size_t index) const;
  /// With the sign modifiers, and flushed if the instruction says FTZ.
  Lanes floats(size_t index) const;
  /// The sign modifiers leave a NaN alone.
  WideLanes doubles(size_t index) const;
  /// The byte or half that the selector names, moved down.
  Lanes selected(size_t index) const;
  LaneMask predicate(const Operand& operand) const {
    const LaneMask value = (operand.kind == OperandKind::Pred ? warp.predicates : warp.uniformPredicates)[operand.reg];
    return operand.invert ? ~value : value;
  }
  LaneMask predicate(size_t index, LaneMask ifAbsent = kAllLanes) const {
    return index < op.predicateCount ? predicate(op.instruction.operands[op.predicates[index]]) : ifAbsent;
  }
  /// Applies the instruction's AND, OR or XOR with its first predicate source.
  LaneMask combine(LaneMask test) const;
  /// Register `offset` of a vector.
  const Lanes& reg(uint32_t first, uint32_t offset = 0) const;
  uint64_t uniformPair(uint32_t first) const;
  /// The offset of a constant operand within its bank.
  uint32_t constantOffset(const Operand& operand, uint32_t lane) const;

  /// Writes register `offset` of a result.
  void write(const Lanes& values, uint32_t offset = 0, uint32_t number = 0);
  void writeWide(const WideLanes& values);
  void writePredicate(size_t index, LaneMask value);
  /// A whole warp gets a plain loop, which the compiler can vectorise.
  template <typename Visit>
  void forOwnLanes(Visit visit) const {
    if (lanes != kAllLanes) return forLanes(lanes, visit);
    for (uint32_t lane = 0; lane < kLaneCount; ++lane) visit(lane);
  }
  /// Computes the first result for each lane that runs.
  template <typename Compute>
  void compute(Compute function) {
    Lanes values{};
    forOwnLanes([&](uint32_t lane) { values[lane] = static_cast<uint32_t>(function(lane)); });
    write(values);
  }
  /// Like `compute`, for a result of one or two registers.
  template <typename Compute>
  void computeWide(bool wide, Compute function) {
    if (!wide) return compute(function);
    WideLanes values{};
    forLanes(lanes, [&](uint32_t lane) { values[lane] = function(lane); });
    writeWide(values);
  }
  template <typename Test>
  LaneMask lanesWhere(Test test) const {
    LaneMask result = 0;
    forLanes(lanes, [&](uint32_t lane) { result |= static_cast<LaneMask>(test(lane)) << lane; });
    return result;
  }
  /// 1 in each lane of the mask, else 0.
  static Lanes spread(LaneMask mask);

  Device& device;
  Warp& warp;
  Path& path;
  const Op& op;
  LaneMask lanes;          ///< Those of the path whose guard is true; one of them for a uniform instruction.
  uint16_t written = 0;    ///< A bit for each result so far.
  bool unsettled = false;  ///< Set by a handler that splits, blocks or ends lanes.
  bool yielded = false;
};

/// Minimum or maximum as FMNMX and HMNMX2 take it, with their modifiers; `signs` is the xor of the unmodified sources.
uint64_t minOrMax(const Op& op, const FloatFormat& format, uint64_t a, uint64_t b, bool minimum, uint64_t signs);

}  // namespace ptxng::sim
