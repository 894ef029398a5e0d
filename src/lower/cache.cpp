// Prefetches, cache policies and other advice to the caches.
#include <algorithm>
#include <bit>

#include "lower/lowering.h"
#include "lower/tensor_map.h"

namespace ptxng::lower {
namespace {

/// A policy's high word, from the top: 1, whether it is a range, the priorities, then the fraction or the range.
constexpr uint32_t kPolicy = 0x10000000;
constexpr uint32_t kRangePolicy = 0x08000000;

uint32_t priorityBits(const Lowering& l) {
  using enum ptx::Mod;
  constexpr std::array kPriorities = {L2EvictUnchanged, L2EvictFirst, L2EvictLast, L2EvictNormal};
  uint32_t bits = 0;
  uint32_t position = 25;
  for (const ptx::Mod mod : l.instr().mods()) {
    const auto* priority = std::ranges::find(kPriorities, mod);
    if (priority != kPriorities.end()) bits |= static_cast<uint32_t>(priority - kPriorities.begin()) << position--;
  }
  return bits;
}

/// Sixteenths, less one.
Operand fractionField(Lowering& l) {
  constexpr float kAlmostSixteen = 15.99F;
  if (l.operandCount() < 2) return imm(15 << 20);
  const Operand fraction = l.read32(1);
  if (fraction.isImm())
    return imm(static_cast<uint32_t>(std::clamp(std::bit_cast<float>(fraction.bits), 0.0F, 1.0F) * kAlmostSixteen)
               << 20);
  const Operand scaled = l.op(Opcode::FMUL, {}, {fraction, imm(std::bit_cast<uint32_t>(kAlmostSixteen))});
  return l.shiftLeft(l.bitAnd(l.op(Opcode::F2I, {Mod::U32, Mod::TRUNC, Mod::NTZ}, {scaled}), imm(15)), imm(20));
}

/// The whole range is cut into at most 128 blocks of 4 KB or more. The fields are their size, and the first and the
/// number of those that have the primary priority.
Operand rangeFields(Lowering& l) {
  const Address place = l.address(l.operand(1), ptx::Space::Global);
  const Vec start = l.add64(place.base, imm64(static_cast<int64_t>(place.offset)));
  const Operand total = l.read32(3);
  const Operand highestBit = l.op(Opcode::FLO, {Mod::U32}, {l.add(total, imm(~0U))});
  const Operand blockShift = l.maximum(Sign::Signed, l.subtract(highestBit, imm(6)), imm(12));
  const Operand primarySize = l.read32(2);
  const Operand roundedSize = l.add(primarySize, l.shiftLeft(imm(1), blockShift), imm(~0U));
  const Operand first = l.shiftRight64(Sign::Unsigned, start, blockShift).low();
  const Operand end = l.shiftRight64(Sign::Unsigned, l.add64(start, {roundedSize, kZero}), blockShift).low();
  const Operand count = l.minimum(Sign::Unsigned, l.subtract(end, first), imm(127));
  Operand fields = l.multiply(l.subtract(blockShift, imm(12)), imm(1 << 20), imm(priorityBits(l)));
  fields = l.multiply(count, imm(1 << 5), l.multiply(l.bitAnd(first, imm(127)), imm(1 << 12), fields));
  return l.select(l.compare(Mod::NE, Sign::Unsigned, total, kZero), fields, kZero);
}

void controlCache(Lowering& l, Mod operation) {
  const Address address = l.address(l.operand(0), l.instr().space());
  if (address.space == ptx::Space::Local) {
    l.emit(Opcode::CCTLL, {operation}, {}, {address.base}).offset = address.offset;
  } else if (address.space == ptx::Space::Global || address.space == ptx::Space::Generic) {
    l.emit(Opcode::CCTL, {Mod::E, operation}, {}, {address.base}).offset = address.offset;
  }
}

}  // namespace

void lowerPrefetch(Lowering& l) {
  if (l.has(ptx::Mod::Tensormap)) return prefetchTensorMap(l);
  controlCache(l, l.has(ptx::Mod::L1) ? Mod::PF1 : l.has(ptx::Mod::L2EvictLast) ? Mod::PML2 : Mod::PF2);
}

void lowerApplyPriority(Lowering& l) { controlCache(l, Mod::DML2); }

void lowerDiscard(Lowering& l) { controlCache(l, Mod::RML2); }

void lowerCreatePolicy(Lowering& l) {
  if (l.has(ptx::Mod::Cvt)) return l.result(l.read(1));
  const bool range = l.has(ptx::Mod::Range);
  const Operand fields = range ? rangeFields(l) : fractionField(l);
  l.result({kZero, l.bitOr(fields, imm(kPolicy | (range ? kRangePolicy : priorityBits(l))))});
}

}  // namespace ptxng::lower
