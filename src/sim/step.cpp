#include "sim/step.h"

#include <cstring>

namespace ptxng::sim {
namespace {

constexpr Lanes kZeroLanes{};

void refuseSelector(const Operand& operand) {
  if (operand.selector != Selector::None) unmodelled("this operand's selector");
}

}  // namespace

const Lanes& Step::reg(uint32_t first, uint32_t offset) const {
  return first == mercury::kRZ ? kZeroLanes : warp.registers[first + offset];
}

uint64_t Step::uniformPair(uint32_t first) const {
  if (first >= mercury::kAbsent) return 0;
  return warp.uniformRegisters[first] | uint64_t{warp.uniformRegisters[first + 1]} << 32;
}

uint32_t Step::constantOffset(const Operand& operand, uint32_t lane) const {
  const auto offset = static_cast<uint32_t>(operand.value);
  if (operand.reg == mercury::kRZ && operand.ureg == mercury::kAbsent) return offset & 0xffff;
  return offset + reg(operand.reg)[lane] + static_cast<uint32_t>(uniformPair(operand.ureg));
}

Lanes Step::raw(size_t index) const {
  const Operand& operand = op.value(index);
  if (operand.kind == OperandKind::Gpr) return reg(operand.reg);
  auto value = static_cast<uint32_t>(operand.value);
  if (operand.kind == OperandKind::UGpr) {
    value = warp.uniformRegisters[operand.reg];
  } else if (operand.kind == OperandKind::Const) {
    std::memcpy(&value, device.constant(operand.bank, constantOffset(operand, 0), 4, kLaneCount), 4);
  } else if (operand.kind != OperandKind::Imm) {
    unmodelled("this kind of operand");
  }
  Lanes values;
  values.fill(value);
  return values;
}

WideLanes Step::rawWide(size_t index) const {
  const Operand& operand = op.value(index);
  WideLanes values;
  if (operand.kind == OperandKind::Gpr) {
    const Lanes& low = reg(operand.reg);
    const Lanes& high = reg(operand.reg, 1);
    for (uint32_t lane = 0; lane < kLaneCount; ++lane) values[lane] = low[lane] | uint64_t{high[lane]} << 32;
    return values;
  }
  auto value = static_cast<uint64_t>(operand.value);
  if (operand.kind == OperandKind::UGpr) {
    value = uniformPair(operand.reg);
  } else if (operand.kind == OperandKind::Const) {
    std::memcpy(&value, device.constant(operand.bank, constantOffset(operand, 0), 8, kLaneCount), 8);
  } else if (operand.kind != OperandKind::Imm) {
    unmodelled("this kind of operand");
  }
  values.fill(value);
  return values;
}

Lanes Step::bits(size_t index) const {
  const Operand& operand = op.value(index);
  refuseSelector(operand);
  if (operand.absolute) unmodelled("the absolute value of an integer operand");
  Lanes values = raw(index);
  if (operand.negate || operand.invert) {
    for (uint32_t& value : values) value = ~value + (operand.negate ? 1 : 0);
  }
  return values;
}

Lanes Step::floats(size_t index) const {
  const Operand& operand = op.value(index);
  refuseSelector(operand);
  Lanes values = raw(index);
  if (operand.absolute || operand.negate) {
    const auto sign = static_cast<uint32_t>(kF32.sign());
    for (uint32_t& value : values) value = (value & ~(operand.absolute ? sign : 0)) ^ (operand.negate ? sign : 0);
  }
  if (has(Mod::FTZ)) {
    for (uint32_t& value : values) value = static_cast<uint32_t>(kF32.flush(value));
  }
  return values;
}

WideLanes Step::doubles(size_t index) const {
  const Operand& operand = op.value(index);
  refuseSelector(operand);
  WideLanes values = rawWide(index);
  if (operand.kind == OperandKind::Imm) values.fill(values[0] << 32);
  if (!operand.absolute && !operand.negate) return values;
  for (uint64_t& value : values) {
    if (kF64.isNaN(value)) continue;
    value = (operand.absolute ? kF64.magnitude(value) : value) ^ (operand.negate ? kF64.sign() : 0);
  }
  return values;
}

Lanes Step::selected(size_t index) const {
  using enum Selector;
  const Selector selector = op.value(index).selector;
  const uint32_t shift = selector == B1                                          ? 8
                         : selector == B3                                        ? 24
                         : selector == B2 || selector == H1 || selector == H1_H1 ? 16
                                                                                 : 0;
  if (shift == 0 && selector != H0_H0) refuseSelector(op.value(index));
  Lanes values = raw(index);
  for (uint32_t& value : values) value >>= shift;
  return values;
}

LaneMask Step::combine(LaneMask test) const {
  const LaneMask other = predicate(0);
  return has(Mod::OR) ? test | other : has(Mod::XOR) ? test ^ other : test & other;
}

void Step::write(const Lanes& values, uint32_t offset, uint32_t number) {
  const Operand& result = op.instruction.def(number);
  if (op.instruction.defCount == 0 || (result.kind != OperandKind::Gpr && result.kind != OperandKind::UGpr)) return;
  written |= 1U << number;
  if ((op.liveResults >> number & 1) == 0) return;
  if (offset >= result.width) unmodelled("a result wider than the decoder says");
  if (result.kind == OperandKind::UGpr) {
    warp.uniformRegisters[result.reg + offset] = values[firstLane(lanes)];
    return;
  }
  Lanes& target = warp.registers[result.reg + offset];
  if (lanes == kAllLanes) {
    target = values;
  } else {
    forLanes(lanes, [&](uint32_t lane) { target[lane] = values[lane]; });
  }
}

void Step::writeWide(const WideLanes& values) {
  Lanes half;
  for (uint32_t offset = 0; offset < 2; ++offset) {
    for (uint32_t lane = 0; lane < kLaneCount; ++lane) half[lane] = static_cast<uint32_t>(values[lane] >> 32 * offset);
    write(half, offset);
  }
}

void Step::writePredicate(size_t index, LaneMask value) {
  if (index >= op.predicateResultCount) return;
  const Operand& result = op.instruction.def(op.predicateResults[index]);
  written |= 1U << op.predicateResults[index];
  if (result.reg == mercury::kPT) return;
  if (result.kind == OperandKind::UPred) {
    warp.uniformPredicates[result.reg] = hasLane(value, firstLane(lanes)) ? kAllLanes : 0;
  } else {
    warp.predicates[result.reg] = (warp.predicates[result.reg] & ~lanes) | (value & lanes);
  }
}

Lanes Step::spread(LaneMask mask) {
  Lanes values;
  for (uint32_t lane = 0; lane < kLaneCount; ++lane) values[lane] = mask >> lane & 1;
  return values;
}

}  // namespace ptxng::sim
