// Atomic operations and reductions in memory.
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "sim/access.h"

namespace ptxng::sim {
namespace {

using AtomicValue = std::array<uint32_t, 4>;

struct AtomicType {
  Mod mod;
  uint32_t bytes;
  const FloatFormat* format = nullptr;
};

constexpr std::array<AtomicType, 14> kAtomicTypes = {{{Mod::N64, 8},
                                                      {Mod::S64, 8},
                                                      {Mod::N128, 16},
                                                      {Mod::F32, 4, &kF32},
                                                      {Mod::F32x2, 8, &kF32},
                                                      {Mod::F32x4, 16, &kF32},
                                                      {Mod::F64, 8, &kF64},
                                                      {Mod::F16x2, 4, &kF16},
                                                      {Mod::F16x4, 8, &kF16},
                                                      {Mod::F16x8, 16, &kF16},
                                                      {Mod::BF16x2, 4, &kBF16},
                                                      {Mod::BF16x4, 8, &kBF16},
                                                      {Mod::BF16x8, 16, &kBF16},
                                                      {Mod::None, 4}}};

uint64_t updateFloat(const Op& op, const FloatFormat& format, uint64_t old, uint64_t operand) {
  if (!op.has(Mod::ADD)) return minOrMax(op, format, old, operand, op.has(Mod::MIN), 0);
  const auto flush = [&](uint64_t x) { return op.has(Mod::FTZ) ? format.flush(x) : x; };
  const double a = format.toDouble(flush(old)), b = format.toDouble(flush(operand));
  return format.bits() == 64 ? std::bit_cast<uint64_t>(a + b) : flush(narrowFma(format, a, 1, b));
}

uint64_t updateInteger(const Op& op, uint64_t old, uint64_t operand) {
  if (op.has(Mod::POPC)) return old + 1;
  if (op.has(Mod::ADD)) return old + operand;
  if (op.has(Mod::AND)) return old & operand;
  if (op.has(Mod::OR)) return old | operand;
  if (op.has(Mod::XOR)) return old ^ operand;
  if (op.has(Mod::INC)) return old >= operand ? 0 : old + 1;
  if (op.has(Mod::DEC)) return old == 0 || old > operand ? operand : old - 1;
  if (!op.has(Mod::MIN) && !op.has(Mod::MAX)) unmodelled("this operation");
  const uint64_t bias = op.has(Mod::S32) ? uint64_t{1} << 31 : op.has(Mod::S64) ? uint64_t{1} << 63 : 0;
  return ((old ^ bias) < (operand ^ bias)) == op.has(Mod::MIN) ? old : operand;
}

/// Updates memory for one lane, and gives the instruction's result.
AtomicValue updateMemory(const Step& step, const AtomicType& type, uint8_t* bytes, uint32_t lane) {
  const auto source = [&](size_t index) {
    AtomicValue value{};
    if (index >= step.op.valueCount) return value;
    for (uint32_t word = 0; word < type.bytes / 4; ++word)
      value.at(word) = step.reg(step.op.value(index).reg, word)[lane];
    return value;
  };
  AtomicValue old{};
  std::memcpy(old.data(), bytes, type.bytes);
  const AtomicValue operand = source(1);
  if (step.has(Mod::CAS) || step.has(Mod::CAST)) {
    if (old == operand) std::memcpy(bytes, source(2).data(), type.bytes);
    return step.has(Mod::CAST) ? AtomicValue{old == operand ? 1U : 0U} : old;
  }
  std::memcpy(bytes, operand.data(), type.bytes);
  if (step.has(Mod::EXCH)) return old;
  const uint32_t size = type.format != nullptr ? type.format->bits() / 8 : std::min(type.bytes, 8U);
  for (uint32_t at = 0; at < type.bytes; at += size) {
    uint64_t before = 0, given = 0;
    std::memcpy(&before, reinterpret_cast<const uint8_t*>(old.data()) + at, size);
    std::memcpy(&given, bytes + at, size);
    const uint64_t after = type.format != nullptr ? updateFloat(step.op, *type.format, before, given)
                                                  : updateInteger(step.op, before, given);
    std::memcpy(bytes + at, &after, size);
  }
  return old;
}

/// A generic atomic that the addressed memory cannot do changes nothing, and says so in its predicate.
template <Space kSpace>
void atomic(Step& step) {
  const AtomicType& type = *std::ranges::find_if(
      kAtomicTypes, [&](const AtomicType& each) { return each.mod == Mod::None || step.has(each.mod); });
  const bool swaps = step.has(Mod::CAS) || step.has(Mod::CAST) || step.has(Mod::EXCH);
  const bool worksInShared = swaps || (type.format == nullptr && type.bytes == 4);
  const Access access(step, kSpace);
  std::array<Lanes, 4> results{};
  LaneMask done = 0;
  const uint32_t first = step.device.options.fixedSchedule ? 0 : step.device.schedule.below(kLaneCount);
  forLanes(std::rotr(step.lanes, static_cast<int>(first)), [&](uint32_t turn) {
    const uint32_t lane = (turn + first) % kLaneCount;
    const Space space = access.spaceOf(lane);
    if (space == Space::Local || (space == Space::Shared && !worksInShared)) {
      if (step.op.liveResults > 1) return;
      throw Stop{FaultKind::BadAddress, "this memory cannot do the atomic operation", lane};
    }
    const AtomicValue result = updateMemory(step, type, access.locate(lane, type.bytes, true), lane);
    for (size_t word = 0; word < result.size(); ++word) results.at(word)[lane] = result.at(word);
    done |= 1U << lane;
  });
  const uint32_t words = step.has(Mod::CAST) ? step.op.instruction.def(0).width : type.bytes / 4;
  for (uint32_t word = 0; word < words; ++word) step.write(results.at(word), word);
  step.writePredicate(0, done);
}

constexpr std::string_view kAtomicModifiers =
    "E ADD MIN MAX INC DEC AND OR XOR EXCH CAS CAST SPIN POPC 32 64 128 S32 S64 F32 F32x2 F32x4 F64 F16x2 F16x4 F16x8 "
    "BF16x2 BF16x4 BF16x8 FTZ RN STRONG CTA SM GPU SYS EF EL EU EN LU NA";

constexpr std::array<Semantics, 4> kAtomicSemantics = {{
    {Mnemonic::ATOM, atomic<Space::Generic>, kAtomicModifiers, Unit::Global},
    {Mnemonic::ATOMG, atomic<Space::Global>, kAtomicModifiers, Unit::Global},
    {Mnemonic::REDG, atomic<Space::Global>, kAtomicModifiers, Unit::Global},
    {Mnemonic::ATOMS, atomic<Space::Shared>, kAtomicModifiers, Unit::Shared},
}};

}  // namespace

std::span<const Semantics> atomicSemantics() { return kAtomicSemantics; }

}  // namespace ptxng::sim
