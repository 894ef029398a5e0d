// mbarrier objects, and the stores and copies that signal them.
//
// The machine counts up: an object holds 2^20 less the expected arrivals from bit 1, the same for the pending ones
// from bit 43, and its phase in bit 63.
#include "lower/mbarrier_words.h"
#include "lower/ordering.h"
#include "lower/packing.h"
#include "lower/uniform_operands.h"

namespace ptxng::lower {
namespace {

using cubin::MbarrierUse;

constexpr uint32_t kCountRange = 1U << 20;
constexpr uint32_t kPendingShift = 11;

ori::Instr& emitSyncs(Lowering& l, Mods mods, const Vec& result, const Address& object, const Vec& value,
                      MbarrierUse use) {
  ori::Instr& instr =
      l.emit(Opcode::SYNCS_BASIC, mods, {result}, {object.base, value, imm(static_cast<uint32_t>(use))});
  instr.offset = object.offset;
  return instr;
}

/// The state that each lane would have seen, had the lanes arrived one by one. They all have the same count.
Vec arriveInTurn(Lowering& l, Mods mods, const Address& object, Operand count, MbarrierUse use) {
  const Vec state = l.newValues(2);
  emitSyncs(l, mods.with(Mod::TMASK), state, object, count, use);
  // TMASK puts the lanes that arrived together in the low half.
  const Operand earlier = l.op(Opcode::POPC, {}, {l.bitAnd(state.low(), l.readSpecial("SR_LTMASK"))});
  return {state.low(), l.multiply(l.shiftLeft(earlier, imm(kPendingShift)), count, state.high())};
}

/// Only this kind of arrival may be asked for its pending count, so only here must the state be exact.
Vec arriveWithoutCompleting(Lowering& l, Mods mods, const Address& object, Operand count, MbarrierUse use) {
  if (count.isImm()) return arriveInTurn(l, mods, object, count, use);
  const std::array state = {l.newVariable(), l.newVariable()};
  const Variable served = l.newVariable(ori::RegFile::Pred);
  l.doWhile([&] {
    const Operand active = l.fn().newValue();
    l.emit(Opcode::VOTE, {Mod::ANY}, {active, kTrue}, {kTrue});
    const Operand first = l.compare(Mod::EQ, Sign::Unsigned, l.bitAnd(active, l.readSpecial("SR_LTMASK")), kZero);
    l.set(served, first);
    l.ifThen(first, [&] {
      const Vec seen = arriveInTurn(l, mods, object, count, use);
      l.set(state[0], seen.low());
      l.set(state[1], seen.high());
    });
    return inverted(l.get(served));
  });
  return {l.get(state[0]), l.get(state[1])};
}

Operand checkPhase(Lowering& l, const Address& object, Operand phase, Mod waiting, MbarrierUse use) {
  const Operand over = l.newPredicate();
  emitSyncs(l, {Mod::PHASECHK, Mod::TRANS64, waiting}, over, object, phase, use).flags.isVolatile = true;
  return over;
}

/// STAS and REDAS take the data's address and the mbarrier's as one pair.
void emitSignallingStore(Lowering& l, Opcode opcode, Mods mods, const Vec& data) {
  const Operand place = foldedShared(l, sharedAddress(l, l.operand(0)));
  const Operand object = foldedShared(l, sharedAddress(l, l.operand(2)));
  l.emit(opcode, mods, {}, {Vec(place, object), data});
}

/// ptxas releases even where the instruction does not say so.
void releaseBy(Lowering& l, void (*lowerAccess)(Lowering&)) {
  if (!l.has(ptx::Mod::Release)) emitMemoryBarrier(l, Mod::ALL, strongScope(l));
  lowerAccess(l);
}

void reduceIntoDevice(Lowering& l) {
  const Address address = l.address(l.operand(0), ptx::Space::Global);
  const Mod type = bitsOf(l.type()) == 64 ? Mod::N64 : isSigned(l.type()) ? Mod::S32 : Mod::None;
  const Vec data = l.read(1);
  releaseBefore(l);
  emitOnUniforms(l, Opcode::UBLKRED, {Mod::E, Mod::ADD, Mod::NA, type, Mod::MMIO, Mod::SYS}, Repeat::PerLane,
                 {address.base, data})
      .offset = address.offset;
}

}  // namespace

void lowerMbarrierInit(Lowering& l) {
  if (!l.supports(Mnemonic::SYNCS)) return initWords(l);
  const Address object = sharedAddress(l, l.operand(0));
  const Operand count = l.read32(1);
  const Operand start = count.isImm() ? imm(kCountRange - count.bits) : l.subtract(imm(kCountRange), count);
  const auto shifted = [&](uint32_t by) { return start.isImm() ? imm(start.bits << by) : l.shiftLeft(start, imm(by)); };
  const Vec word = {shifted(1), shifted(kPendingShift)};
  // The exchange takes the asynchronous path, where it could overtake earlier accesses.
  l.emit(Opcode::FENCE_G, {Mod::VIEW, Mod::ASYNC, Mod::S}, {}, {});
  ori::Instr& exchange =
      emitOnUniforms(l, Opcode::SYNCS_LD_UNIFM, {Mod::EXCH, Mod::N64}, Repeat::PerValue, {object.base, word});
  exchange.offset = object.offset;
  exchange.flags.awaited = true;
}

void lowerMbarrierInvalidate(Lowering& l) {
  if (!l.supports(Mnemonic::SYNCS)) return;
  emitSyncs(l, {Mod::CCTL, Mod::IV}, {}, sharedAddress(l, l.operand(0)), {}, MbarrierUse::Invalidate).flags.awaited =
      true;
}

void lowerMbarrierArrive(Lowering& l) {
  if (!l.supports(Mnemonic::SYNCS)) return arriveAtWords(l);
  const bool drops = l.instr().opcode == ptx::Opcode::MbarrierArriveDrop;
  const bool expects = l.has(ptx::Mod::ExpectTx);
  const bool incomplete = l.has(ptx::Mod::NoComplete);
  const bool returns = !l.operand(0).is(ptx::OperandKind::Sink);
  const Address object = sharedAddress(l, l.operand(1));
  const Operand count = l.operandCount() > 2 ? l.read32(2) : imm(1);
  const bool single = !expects && !incomplete && count.is(1);
  // Only the form without a result reaches another block.
  const bool mayBeRemote = !returns && l.instr().space() != ptx::Space::Shared;
  const Mod amounts = expects ? Mod::None : single ? Mod::A1T0 : Mod::ART0;
  const Mods mods = {Mod::ARRIVE, Mod::TRANS64, mayBeRemote ? Mod::RED : Mod::None, drops ? Mod::OPTOUT : Mod::None,
                     amounts};
  MbarrierUse use = drops ? MbarrierUse::Drop : MbarrierUse::Arrive;
  if (incomplete) use = drops ? MbarrierUse::DropIncomplete : MbarrierUse::ArriveIncomplete;
  if (expects) use = MbarrierUse::Unlisted;

  if (l.has(ptx::Mod::Cluster) && !l.has(ptx::Mod::Relaxed)) emitMemoryBarrier(l, Mod::ALL, Mod::GPU);
  if (incomplete && returns) return l.result(arriveWithoutCompleting(l, mods, object, count, use));
  const Vec state = l.newValues(returns ? 2 : 0);
  emitSyncs(l, mods, state, object, single ? kZero : count, use);
  if (returns) l.result(state);
}

void lowerMbarrierTransactions(Lowering& l) {
  const bool expects = l.instr().opcode == ptx::Opcode::MbarrierExpectTx;
  const Address object = sharedAddress(l, l.operand(0));
  emitSyncs(l, {Mod::ARRIVE, Mod::TRANS64, Mod::RED, expects ? Mod::A0TR : Mod::A0TX}, {}, object, l.read32(1),
            expects ? MbarrierUse::Expect : MbarrierUse::Complete);
}

void lowerMbarrierWait(Lowering& l) {
  if (!l.supports(Mnemonic::SYNCS)) return testWords(l);
  const bool tries = l.instr().opcode == ptx::Opcode::MbarrierTryWait;
  const bool parity = l.has(ptx::Mod::Parity);
  const Address object = sharedAddress(l, l.operand(1));
  const Operand phase = parity ? l.shiftLeft(l.read32(2), imm(31)) : l.read(2, ptx::Type::B64).high();
  const MbarrierUse use = tries ? (parity ? MbarrierUse::TryParity : MbarrierUse::Try)
                                : (parity ? MbarrierUse::TestParity : MbarrierUse::Test);
  Operand over = checkPhase(l, object, phase, tries ? Mod::TRYWAIT : Mod::None, use);
  if (l.operandCount() > 3) {
    const Variable verdict = l.newVariable(ori::RegFile::Pred);
    l.set(verdict, over);
    l.ifThen(inverted(over), [&] {
      l.emit(Opcode::NANOSLEEP, {Mod::SYNCS}, {}, {l.read32(3)});
      l.set(verdict, checkPhase(l, object, phase, Mod::None, MbarrierUse::Unlisted));
    });
    over = l.get(verdict);
  }
  if (l.has(ptx::Mod::Cluster) && !l.has(ptx::Mod::Relaxed)) {
    l.ifThen(over, [&] { l.emit(Opcode::CCTL, {Mod::IVALL}, {}, {}); });
  }
  l.result(over);
}

void lowerMbarrierPendingCount(Lowering& l) {
  if (!l.supports(Mnemonic::SYNCS)) return countPendingOfWords(l);
  const Operand field = l.shiftRight(Sign::Unsigned, l.read(1, ptx::Type::B64).high(), imm(kPendingShift));
  l.result(l.subtract(imm(kCountRange), l.bitAnd(field, imm(kCountRange - 1))));
}

/// Without `.noinc` the copies count as one transaction that is expected now, and not as an arrival.
void lowerAsyncCopyArrive(Lowering& l) {
  if (!l.supports(Mnemonic::SYNCS)) return arriveAtWordsAfterCopies(l);
  const Address object = sharedAddress(l, l.operand(0));
  const bool arrives = l.has(ptx::Mod::Noinc);
  if (!arrives) {
    emitSyncs(l, {Mod::ARRIVE, Mod::TRANS64, Mod::RED, Mod::A0T1}, {}, object, kZero, MbarrierUse::Unlisted);
  }
  const Mods mods = {Mod::LDGSTSBAR, Mod::N64, arrives ? Mod::ARVCNT : Mod::TRANSCNT};
  emitOnUniforms(l, Opcode::ARRIVES, mods, Repeat::PerValue, {object.base}).offset = object.offset;
}

/// One that signals no mbarrier is an ordinary store, which promises all that it does.
void lowerAsyncStore(Lowering& l) {
  if (l.operandCount() == 2) return releaseBy(l, lowerStore);
  const Vec data = l.instr().vectorSize == 1 ? l.read(1) : readPacked(l, l.elements(1), l.type());
  if (data.size() > 4) l.unsupported();
  emitSignallingStore(l, Opcode::STAS, {data.size() == 4 ? Mod::N128 : data.size() == 2 ? Mod::N64 : Mod::None}, data);
}

void lowerAsyncReduction(Lowering& l) {
  if (l.has(ptx::Mod::Mmio) && l.supports(Feature::UniformReleases)) return reduceIntoDevice(l);
  if (l.operandCount() == 2) return releaseBy(l, lowerAtomic);
  using Written = ptx::Mod;
  constexpr auto kOperations = std::to_array<std::pair<Written, Mod>>({{Written::Add, Mod::ADD},
                                                                       {Written::Min, Mod::MIN},
                                                                       {Written::Max, Mod::MAX},
                                                                       {Written::Inc, Mod::INC},
                                                                       {Written::Dec, Mod::DEC},
                                                                       {Written::And, Mod::AND},
                                                                       {Written::Or, Mod::OR},
                                                                       {Written::Xor, Mod::XOR}});
  const auto* operation = std::ranges::find_if(kOperations, [&](const auto& row) { return l.has(row.first); });
  const Mod type = bitsOf(l.type()) == 64 ? Mod::N64 : isSigned(l.type()) ? Mod::S32 : Mod::None;
  emitSignallingStore(l, Opcode::REDAS, {operation->second, type}, l.read(1));
}

}  // namespace ptxng::lower
