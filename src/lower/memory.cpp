// Loads, stores and address conversions.
#include <llvm/Support/MathExtras.h>

#include "lower/lowering.h"
#include "lower/ordering.h"
#include "lower/packing.h"

namespace ptxng::lower {
namespace {

constexpr int32_t kHalfOfLargest = 16;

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
  if (bytes > (isWide ? 32 : 16)) l.unsupported();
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

/// An access of 32 bytes is two of half that size.
Address secondHalfOf(Lowering& l, Address address) {
  if (llvm::isInt<24>(address.offset + kHalfOfLargest)) {
    address.offset += kHalfOfLargest;
  } else {
    address.base = l.add64(address.base, imm64(kHalfOfLargest));
  }
  return address;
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
  Vec value;
  for (uint32_t done = 0; done < bytes; done += kHalfOfLargest) {
    const Vec part =
        l.load(done == 0 ? address : secondHalfOf(l, address), std::min<uint32_t>(bytes, kHalfOfLargest),
               scalar ? signOf(l.type()) : Sign::Unsigned, cacheModifiers(l, address, l.fn().options.loadCache));
    l.last().flags.isVolatile = isStrongAccess(l);
    acquireAfter(l);
    for (const Operand slot : part) value.push(slot);
  }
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
  for (uint32_t done = 0; done < bytes; done += kHalfOfLargest) {
    const Vec part = bytes <= kHalfOfLargest ? data : Vec(std::span(data.begin() + done / 4, kHalfOfLargest / 4));
    l.store(done == 0 ? address : secondHalfOf(l, address), std::min<uint32_t>(bytes, kHalfOfLargest), part,
            cacheModifiers(l, address, l.fn().options.storeCache));
    l.last().flags.isVolatile = isStrongAccess(l);
  }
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
