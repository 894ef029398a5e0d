// The first word holds 2^30 less the expected arrivals. The second counts the pending ones up to 2^31, so that the
// last carries into its top bit, the phase. Only ATOMS.ARRIVE then starts the count anew.
#include "lower/mbarrier_words.h"

#include "lower/ordering.h"
#include "lower/uniform_operands.h"

namespace ptxng::lower {
namespace {

constexpr uint32_t kPhaseBit = 1U << 31;

Address pendingWordOf(Address object) {
  object.offset += 4;
  return object;
}

Vec updateShared(Lowering& l, Mods mods, const Address& place, size_t slots, const Vec& data = {}) {
  const Vec old = slots == 0 ? Vec(kZero) : l.newValues(slots);
  l.access({Opcode::ATOMS, Opcode::ATOMS, Opcode::ATOMS, Opcode::ATOMS}, mods, place, {old}, data).flags.awaited = true;
  return old;
}

}  // namespace

void initWords(Lowering& l) {
  const Address object = sharedAddress(l, l.operand(0));
  const Operand count = l.read32(1);
  const Operand expected = l.subtract(imm(kPhaseBit / 2), count);
  l.store(object, 8, {expected, l.subtract(imm(kPhaseBit), count)});
  l.last().flags.isVolatile = true;
}

void arriveAtWords(Lowering& l) {
  const Address object = sharedAddress(l, l.operand(1));
  const bool drops = l.instr().opcode == ptx::Opcode::MbarrierArriveDrop;
  emitMemoryBarrier(l, Mod::ALL, Mod::SM);
  if (!l.has(ptx::Mod::NoComplete)) {
    if (drops) updateShared(l, {Mod::POPC, Mod::INC, Mod::N32}, object, 0);
    return l.write(l.operand(0), updateShared(l, {Mod::ARRIVE, Mod::N64}, object, 2), ptx::Type::B64);
  }
  const Operand count = l.read32(2);
  if (drops) updateShared(l, {Mod::ADD}, object, 0, count);
  const Operand state = updateShared(l, {Mod::ADD}, pendingWordOf(object), 1, count).low();
  l.write(l.operand(0), {state, state}, ptx::Type::B64);
}

void testWords(Lowering& l) {
  const Address object = sharedAddress(l, l.operand(1));
  const Operand phase = l.has(ptx::Mod::Parity) ? l.shiftLeft(l.read32(2), imm(31)) : l.read(2, ptx::Type::B64).high();
  const Operand state = l.load(pendingWordOf(object), 4).low();
  l.last().flags.isVolatile = l.last().flags.awaited = true;
  l.result(l.compare(Mod::LT, Sign::Signed, l.bitXor(state, phase), kZero));
}

void countPendingOfWords(Lowering& l) {
  l.result(l.subtract(imm(kPhaseBit), l.bitAnd(l.read(1, ptx::Type::B64).high(), imm(kPhaseBit - 1))));
}

/// Without `.noinc` one more arrival is expected first.
void arriveAtWordsAfterCopies(Lowering& l) {
  const Address object = sharedAddress(l, l.operand(0));
  if (!l.has(ptx::Mod::Noinc)) updateShared(l, {Mod::ADD}, pendingWordOf(object), 0, imm(~0U));
  emitOnUniforms(l, Opcode::ARRIVES, {Mod::LDGSTSBAR, Mod::N64}, Repeat::PerValue, {object.base}).offset =
      object.offset;
}

}  // namespace ptxng::lower
