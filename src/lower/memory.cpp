// Loads, stores and address conversions.
#include "lower/lowering.h"
#include "lower/ordering.h"
#include "lower/packing.h"
#include "ori/operand_rules.h"

namespace ptxng::lower {
namespace {

constexpr uint32_t kSectorBytes = 32;

struct CachePolicy {
  ptx::Mod written;
  Mod first;
  Mod second = Mod::None;
};

/// An access gets the first row of each table that it has the modifier of.
constexpr auto kCoherencePolicies = std::to_array<CachePolicy>({
    {ptx::Mod::Nc, Mod::CONSTANT},
    {ptx::Mod::Mmio, Mod::MMIO, Mod::SYS},
    {ptx::Mod::Volatile, Mod::STRONG, Mod::SYS},
    {ptx::Mod::Cv, Mod::STRONG, Mod::SYS},
    {ptx::Mod::Wt, Mod::STRONG, Mod::SYS},
    {ptx::Mod::Sys, Mod::STRONG, Mod::SYS},
    {ptx::Mod::Gpu, Mod::STRONG, Mod::GPU},
    {ptx::Mod::Cluster, Mod::STRONG, Mod::GPU},
    {ptx::Mod::Cg, Mod::STRONG, Mod::GPU},
    {ptx::Mod::Cta, Mod::STRONG, Mod::SM},
    {ptx::Mod::Ca, Mod::STRONG, Mod::SM},
    {ptx::Mod::Wb, Mod::STRONG, Mod::SM},
});
constexpr auto kEvictionPolicies = std::to_array<CachePolicy>({
    {ptx::Mod::Cs, Mod::EF},
    {ptx::Mod::Lu, Mod::LU},
    {ptx::Mod::L1EvictFirst, Mod::EF},
    {ptx::Mod::L1EvictLast, Mod::EL},
    {ptx::Mod::L1EvictUnchanged, Mod::EU},
    {ptx::Mod::L1NoAllocate, Mod::NA},
});
constexpr auto kPrefetchPolicies = std::to_array<CachePolicy>({
    {ptx::Mod::L2Prefetch64, Mod::LTC64B},
    {ptx::Mod::L2Prefetch128, Mod::LTC128B},
    {ptx::Mod::L2Prefetch256, Mod::LTC256B},
});

/// By ori::CacheOperator.
constexpr std::array kCacheOperators = {ptx::Mod::Count, ptx::Mod::Ca, ptx::Mod::Cg, ptx::Mod::Cs,
                                        ptx::Mod::Lu,    ptx::Mod::Cv, ptx::Mod::Wb, ptx::Mod::Wt};

bool isStrongAccess(const Lowering& l) {
  using enum ptx::Mod;
  return l.instr().which({Volatile, Relaxed, Acquire, Release}) != Count;
}

uint32_t accessBytes(const Lowering& l) {
  const uint32_t bytes = bytesOf(l.type()) * l.instr().vectorSize;
  const bool isWide = l.instr().space() == ptx::Space::Global || l.instr().space() == ptx::Space::Generic;
  if (bytes > (isWide ? kSectorBytes : kSectorBytes / 2)) l.unsupported();
  return bytes;
}

/// Null unless `place` is in a parameter that lives in variables.
const Storage* parameterInVariables(const Lowering& l, const ptx::Operand& place) {
  const Storage* storage = l.parameterStorage(place);
  return storage == nullptr || storage->inFrame ? nullptr : storage;
}

bool isInside(const Lowering& l, const ptx::Operand& place, int64_t offset, uint32_t bytes) {
  return offset >= 0 && static_cast<uint64_t>(offset) + bytes <= (l.variableOf(place)->size + 3) / 4 * 4;
}

/// ptxas takes other accesses too. They go byte by byte, and those outside the parameter are zeros or are dropped.
bool isRegular(const Lowering& l, const ptx::Operand& place, uint32_t bytes) {
  return isInside(l, place, place.value, bytes) && place.bits() % std::min(bytes, 4U) == 0;
}

Vec readParameter(Lowering& l, const Storage& storage, const ptx::Operand& place, uint32_t bytes) {
  if (isRegular(l, place, bytes)) return l.loadParameter(storage, static_cast<uint32_t>(place.value), bytes);
  Vec words;
  for (uint32_t byte = 0; byte < bytes; ++byte) {
    if (byte % 4 == 0) words.push(kZero);
    if (!isInside(l, place, place.value + byte, 1)) continue;
    const Operand part = l.loadParameter(storage, static_cast<uint32_t>(place.value + byte), 1).low();
    words[byte / 4] = l.permute(words[byte / 4], part, insertingSelection(byte % 4, 1));
  }
  return words;
}

void storeInParameter(Lowering& l, const Storage& storage, const ptx::Operand& place, uint32_t bytes, const Vec& data) {
  if (isRegular(l, place, bytes)) return l.storeParameter(storage, static_cast<uint32_t>(place.value), bytes, data);
  for (uint32_t byte = 0; byte < bytes; ++byte) {
    if (!isInside(l, place, place.value + byte, 1)) continue;
    l.storeParameter(storage, static_cast<uint32_t>(place.value + byte), 1,
                     l.shiftRight(Sign::Unsigned, data[byte / 4], imm(byte % 4 * 8)));
  }
}

Vec windowOf(Lowering& l, ptx::Space space) { return l.toGeneric(space, imm64(0)); }

Vec endOfParameters(Lowering& l) {
  using Bank = target::ConstantBankLayout;
  if (l.fn().target->constants.bankWindow == target::kNoWord) return l.loadDriverWords(&Bank::parameterWindow, 2, 8);
  const Vec start = l.loadDriverWords(&Bank::bankWindow, 2);
  return l.add64(start, {l.loadDriverWords(&Bank::bankSize).low(), kZero});
}

/// Emits an access of 32 bytes, which exists for global memory only. Each half has registers of its own.
void accessSector(Lowering& l, Opcode opcode, Address address, ori::CacheRule rule, Lowering::Operands defs,
                  const std::array<Vec, 2>& data, uint32_t mask) {
  if (address.base.size() != 2) l.unsupported("An access of 32 bytes outside global memory");
  if (!ori::fitsSectorOffset(address.offset))
    address.base = l.add64(address.base, imm64(std::exchange(address.offset, 0)));
  const Mod eviction = l.has(ptx::Mod::L2EvictFirst) ? Mod::EFL2 : l.has(ptx::Mod::L2EvictLast) ? Mod::ELL2 : Mod::ENL2;
  const Mods mods = cacheModifiers(l, address, rule).add(Mod::E).add(eviction).add(Mod::N256);
  ori::Instr& access = l.emit(opcode, mods, defs, {address.base, data[0], data[1], imm(mask), ori::globalDescriptor()});
  access.offset = address.offset;
  l.applyPolicy(address, access.useCount - 2);
}

Vec loadSector(Lowering& l, const Address& address) {
  const Vec words = l.newValues(kSectorBytes / 4);
  const std::span<const Operand> all(words.begin(), words.end());
  accessSector(l, Opcode::LDG, address, l.fn().options.loadCache, {Vec(all.last(4)), Vec(all.first(4))}, {}, 0xff);
  return words;
}

bool isSink(const ptx::Operand& element) { return element.is(ptx::OperandKind::Sink); }

/// Memory keeps its value where the vector has a sink.
void storeSector(Lowering& l, const Address& address, const Vec& words) {
  std::array<Vec, 2> data;
  uint32_t mask = 0;
  for (size_t word = 0; word < words.size(); ++word) {
    if (isSink(l.elements(1)[word / slotsOf(l.type())])) continue;
    mask |= 1U << word;
    data.at(word / 4).push(words[word]);
  }
  for (Vec& half : data) half = half.size() != 0 ? half : kZero;
  accessSector(l, Opcode::STG, address, l.fn().options.storeCache, {}, data, mask);
}

/// No operator can stand beside an ordering or an eviction priority.
bool obeys(const Lowering& l, ori::CacheRule rule) {
  using enum ptx::Mod;
  return rule.cacheOperator != ori::CacheOperator::None && !isStrongAccess(l) &&
         l.instr().which({L1EvictNormal, L1EvictFirst, L1EvictLast, L1EvictUnchanged, L1NoAllocate}) == Count &&
         (rule.forced || l.instr().which({Ca, Cg, Cs, Lu, Cv, Wb, Wt}) == Count);
}

}  // namespace

Mods cacheModifiers(const Lowering& l, const Address& address, ori::CacheRule rule) {
  Mods mods;
  if (address.space != ptx::Space::Generic && address.space != ptx::Space::Global) return mods;
  const bool imposed = obeys(l, rule);
  const auto applies = [&](const CachePolicy& policy) {
    if (!imposed || std::ranges::count(kCacheOperators, policy.written) == 0) return l.has(policy.written);
    const bool impossible = policy.written == ptx::Mod::Lu && l.has(ptx::Mod::Nc);
    return policy.written == kCacheOperators[static_cast<size_t>(rule.cacheOperator)] && !impossible;
  };
  for (const std::span<const CachePolicy> table :
       std::initializer_list<std::span<const CachePolicy>>{kEvictionPolicies, kPrefetchPolicies, kCoherencePolicies}) {
    const auto row = std::ranges::find_if(table, applies);
    if (row != table.end()) mods.add(row->first).add(row->second);
  }
  if (l.supports(Feature::WideStrongPriorities) && mods.has(Mod::STRONG) &&
      std::ranges::any_of(kEvictionPolicies, applies))
    return mods.without(Mod::SM).without(Mod::GPU).without(Mod::SYS).with(Mod::SYS);
  if (l.supports(Feature::NarrowStrongPrefetch) && mods.has(Mod::LTC256B) &&
      (mods.has(Mod::STRONG) || mods.has(Mod::CONSTANT)))
    return mods.without(Mod::LTC256B).with(Mod::LTC128B);
  return mods;
}

void lowerLoad(Lowering& l) {
  const uint32_t bytes = accessBytes(l);
  const ptx::Operand& place = l.operand(1);
  if (const Storage* storage = parameterInVariables(l, place)) {
    return writeUnpacked(l, l.elements(0), readParameter(l, *storage, place, bytes), l.type());
  }
  const Address address = l.hintedAddress(place, l.instr().space());
  const bool scalar = l.instr().vectorSize == 1;
  const Vec value = bytes == kSectorBytes ? loadSector(l, address)
                                          : l.load(address, bytes, scalar ? signOf(l.type()) : Sign::Unsigned,
                                                   cacheModifiers(l, address, l.fn().options.loadCache));
  l.last().flags.isVolatile = isStrongAccess(l);
  acquireAfter(l);
  if (scalar) return l.write(l.elements(0).front(), value, l.type(), true);
  writeUnpacked(l, l.elements(0), value, l.type());
}

void lowerStore(Lowering& l) {
  const uint32_t bytes = accessBytes(l);
  const ptx::Operand& place = l.operand(0);
  const Vec data = l.instr().vectorSize == 1 ? l.read(1) : readPacked(l, l.elements(1), l.type());
  if (const Storage* storage = parameterInVariables(l, place)) {
    return storeInParameter(l, *storage, place, bytes, data);
  }
  const Address address = l.hintedAddress(place, l.instr().space());
  releaseBefore(l);
  if (bytes == kSectorBytes && std::ranges::all_of(l.elements(1), isSink)) return;
  if (bytes == kSectorBytes) {
    storeSector(l, address, data);
  } else {
    l.store(address, bytes, data, cacheModifiers(l, address, l.fn().options.storeCache));
  }
  l.last().flags.isVolatile = isStrongAccess(l);
}

void lowerCvta(Lowering& l) {
  const Vec source = l.read(1, ptx::Type::U64);
  ptx::Space space = l.instr().space();
  if (l.parameterStorage(l.operand(1)) != nullptr) space = ptx::Space::Local;
  if (!l.has(ptx::Mod::To)) return l.result(l.toGeneric(space, source));
  if (space == ptx::Space::Global) return l.result(source);
  if (space == ptx::Space::Shared || space == ptx::Space::SharedCluster)
    return l.result({l.toShared(source.low()), kZero});
  l.result(l.subtract64(source, windowOf(l, space)));
}

void lowerIsspacep(Lowering& l) {
  const Vec address = l.read(1, ptx::Type::U64);
  const auto query = [&](Mod window) {
    const Operand inside = l.newPredicate();
    l.emit(Opcode::QSPC, {Mod::E, window}, {kZero, inside}, {address});
    return inside;
  };
  const auto within = [&](ptx::Space space, const Vec& size) {
    return l.compare(Mod::LT, Sign::Unsigned, l.subtract64(address, windowOf(l, space)), size);
  };
  const Vec bankSize = imm64(0x10000);
  switch (l.instr().space()) {
    case ptx::Space::Shared:
      return l.result(query(Mod::S));
    case ptx::Space::SharedCluster:
      return l.result(query(Mod::D));
    case ptx::Space::Local:
      return l.result(query(Mod::L));
    case ptx::Space::Global:
      return l.result(query(Mod::G));
    case ptx::Space::Const:
      return l.result(within(ptx::Space::Const, bankSize));
    default: {
      const Vec end = endOfParameters(l);
      const Operand notAbove = l.compare(Mod::LE, Sign::Unsigned, address, end);
      const Operand notBelow = l.compare(Mod::GE, Sign::Unsigned, address, windowOf(l, ptx::Space::Param));
      return l.result(l.predicateLogic(kLutA & kLutB, notAbove, notBelow));
    }
  }
}

}  // namespace ptxng::lower
