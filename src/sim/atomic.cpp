// Atomic operations and reductions in memory.
#include "sim/atomic.h"

#include <llvm/Support/Endian.h>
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

constexpr std::array<AtomicType, 20> kAtomicTypes = {{{Mod::N64, 8},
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
                                                      {Mod::E4M3x4, 4, &kE4M3},
                                                      {Mod::E4M3x8, 8, &kE4M3},
                                                      {Mod::E4M3x16, 16, &kE4M3},
                                                      {Mod::E5M2x4, 4, &kE5M2},
                                                      {Mod::E5M2x8, 8, &kE5M2},
                                                      {Mod::E5M2x16, 16, &kE5M2},
                                                      {Mod::None, 4}}};

const AtomicType& atomicType(const Op& op) {
  return *std::ranges::find_if(kAtomicTypes,
                               [&](const AtomicType& each) { return each.mod == Mod::None || op.has(each.mod); });
}

Element elementOf(const Op& op, const AtomicType& type) {
  return {.bytes = type.format != nullptr ? type.format->bits() / 8 : std::min(type.bytes, 8U),
          .format = type.format,
          .isSigned = op.has(Mod::S32) || op.has(Mod::S64),
          .flushes = op.has(Mod::FTZ)};
}

uint64_t updateFloat(const Op& op, const Element& element, uint64_t old, uint64_t operand) {
  const FloatFormat& format = *element.format;
  if (op.has(Mod::MIN) || op.has(Mod::MAX)) return minOrMax(op, format, old, operand, op.has(Mod::MIN), 0);
  if (!op.has(Mod::ADD)) unmodelled("this operation on floating-point numbers");
  const auto flush = [&](uint64_t x) { return element.flushes ? format.flush(x) : x; };
  const double a = format.toDouble(flush(old)), b = format.toDouble(flush(operand));
  return format.bits() == 64 ? std::bit_cast<uint64_t>(a + b) : flush(narrowFma(format, a, 1, b));
}

uint64_t updateInteger(const Op& op, const Element& element, uint64_t old, uint64_t operand) {
  if (op.has(Mod::POPC)) return old + 1;
  if (op.has(Mod::ADD)) return old + operand;
  if (op.has(Mod::AND)) return old & operand;
  if (op.has(Mod::OR)) return old | operand;
  if (op.has(Mod::XOR)) return old ^ operand;
  if (op.has(Mod::INC)) return old >= operand ? 0 : old + 1;
  if (op.has(Mod::DEC)) return old == 0 || old > operand ? operand : old - 1;
  if (!op.has(Mod::MIN) && !op.has(Mod::MAX)) unmodelled("this operation");
  const uint64_t bias = element.isSigned ? uint64_t{1} << (8 * element.bytes - 1) : 0;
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
  if (step.has(Mod::ARRIVE)) {
    arriveAtWords(bytes);
    return old;
  }
  if (step.has(Mod::CAS) || step.has(Mod::CAST)) {
    if (old == operand) std::memcpy(bytes, source(2).data(), type.bytes);
    return step.has(Mod::CAST) ? AtomicValue{old == operand ? 1U : 0U} : old;
  }
  if (step.has(Mod::EXCH)) {
    std::memcpy(bytes, operand.data(), type.bytes);
  } else {
    reduceInto(step.op, elementOf(step.op, type), {bytes, type.bytes}, operand.data());
  }
  return old;
}

/// A generic atomic that the addressed memory cannot do changes nothing, and says so in its predicate.
template <Space kSpace>
void atomic(Step& step) {
  const AtomicType& type = atomicType(step.op);
  const bool swaps = step.has(Mod::CAS) || step.has(Mod::CAST) || step.has(Mod::EXCH);
  const bool worksInShared = swaps || step.has(Mod::ARRIVE) || (type.format == nullptr && type.bytes == 4);
  const Access access(step, kSpace);
  std::array<Lanes, 4> results{};
  LaneMask done = 0;
  const uint32_t first = step.device.options.fixedSchedule ? 0 : step.device.schedule.below(kLaneCount);
  forLanes(std::rotr(step.lanes, static_cast<int>(first)), [&](uint32_t turn) {
    const uint32_t lane = (turn + first) % kLaneCount;
    const Space space = access.spaceOf(lane);
    if (space == Space::Local || (space == Space::Shared && !worksInShared) ||
        (space == Space::Cluster && type.format != nullptr)) {
      if (step.op.liveResults > 1) return;
      throw Stop{FaultKind::BadAddress, "this memory cannot do the atomic operation", lane};
    }
    const AtomicValue result = updateMemory(step, type, access.locate(lane, type.bytes, true), lane);
    for (size_t word = 0; word < result.size(); ++word) results.at(word)[lane] = result.at(word);
    done |= 1U << lane;
  });
  if (step.op.instruction.defCount == 1 && step.op.predicateResultCount == 1)
    return step.writePredicate(0, step.lanesWhere([&](uint32_t lane) { return results[0][lane] != 0; }));
  const uint32_t words = step.has(Mod::CAST) ? step.op.instruction.def(0).width : type.bytes / 4;
  for (uint32_t word = 0; word < words; ++word) step.write(results.at(word), word);
  step.writePredicate(0, done);
}

/// The address stands for this device's memory and that of two more, which hold `kPeerWord` everywhere.
void loadFromAllDevices(Step& step) {
  constexpr AtomicValue kPeer = {kPeerWord, kPeerWord, kPeerWord, kPeerWord};
  const AtomicType& type = atomicType(step.op);
  const Element element = elementOf(step.op, type);
  const Access access(step, Space::Global);
  std::array<Lanes, 4> results{};
  forLanes(step.lanes, [&](uint32_t lane) {
    std::array<uint8_t, sizeof(AtomicValue)> value{};
    std::memcpy(value.data(), access.locate(lane, type.bytes, false), type.bytes);
    if (step.has(Mod::F32ADD)) {
      const FloatFormat& wider = element.bytes == 1 ? kF16 : kF32;
      for (uint32_t at = 0; at < type.bytes; at += element.bytes) {
        uint64_t bits = 0;
        std::memcpy(&bits, &value.at(at), element.bytes);
        double sum = type.format->toDouble(bits);
        for (int peer = 0; peer < 2; ++peer)
          sum = wider.toDouble(wider.round(sum + type.format->toDouble(kPeerWord >> at % 4 * 8), Rounding::Nearest));
        bits = type.format->round(sum, Rounding::Nearest);
        std::memcpy(&value.at(at), &bits, element.bytes);
      }
    } else {
      for (int peer = 0; peer < 2; ++peer) reduceInto(step.op, element, {value.data(), type.bytes}, kPeer.data());
    }
    for (size_t word = 0; word < results.size(); ++word) std::memcpy(&results.at(word)[lane], &value.at(4 * word), 4);
  });
  for (uint32_t word = 0; word < type.bytes / 4; ++word) step.write(results.at(word), word);
}

constexpr std::string_view kAtomicModifiers =
    "E ADD MIN MAX INC DEC AND OR XOR EXCH CAS CAST SPIN POPC 32 64 128 S32 S64 F32 F32x2 F32x4 F64 F16x2 F16x4 F16x8 "
    "BF16x2 BF16x4 BF16x8 FTZ RN STRONG MMIO CTA SM GPU SYS EF EL EU EN LU NA ARRIVE";

constexpr std::array<Semantics, 5> kAtomicSemantics = {{
    {Mnemonic::LDGMC, loadFromAllDevices,
     "E ADD F32ADD MIN MAX AND OR XOR 32 64 S32 S64 F32 F32x2 F32x4 F64 F16x2 F16x4 F16x8 BF16x2 BF16x4 BF16x8 RN "
     "E4M3x4 E4M3x8 E4M3x16 E5M2x4 E5M2x8 E5M2x16 STRONG SYS",
     Unit::Global},
    {Mnemonic::ATOM, atomic<Space::Generic>, kAtomicModifiers, Unit::Global},
    {Mnemonic::ATOMG, atomic<Space::Global>, kAtomicModifiers, Unit::Global},
    {Mnemonic::REDG, atomic<Space::Global>, kAtomicModifiers, Unit::Global},
    {Mnemonic::ATOMS, atomic<Space::Shared>, kAtomicModifiers, Unit::Shared},
}};

}  // namespace

void arriveAtWords(uint8_t* object) {
  constexpr uint32_t kPhaseBit = 1U << 31;
  uint32_t pending = llvm::support::endian::read32le(object + 4) + 1;
  if (pending % kPhaseBit == 0) pending += llvm::support::endian::read32le(object) + kPhaseBit / 2;
  llvm::support::endian::write32le(object + 4, pending);
}

void reduceInto(const Op& op, const Element& element, std::span<uint8_t> memory, const void* operands) {
  for (size_t at = 0; at < memory.size(); at += element.bytes) {
    uint64_t before = 0, given = 0;
    std::memcpy(&before, &memory[at], element.bytes);
    std::memcpy(&given, static_cast<const uint8_t*>(operands) + at, element.bytes);
    const uint64_t after = (element.format != nullptr ? updateFloat : updateInteger)(op, element, before, given);
    std::memcpy(&memory[at], &after, element.bytes);
  }
}

std::span<const Semantics> atomicSemantics() { return kAtomicSemantics; }

}  // namespace ptxng::sim
