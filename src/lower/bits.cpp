// Logic, shifts and bit fields.
#include "lower/lowering.h"

namespace ptxng::lower {
namespace {

Vec logicByWord(Lowering& l, uint32_t table, const Vec& a, const Vec& b, const Vec& c = imm64(0)) {
  Vec result;
  for (size_t word = 0; word < a.size(); ++word) result.push(l.logic(table, a[word], b[word], c[word]));
  return result;
}

/// A field's position or length, of which only eight bits count.
Operand readFieldNumber(Lowering& l, size_t number) { return l.readExtended(number, ptx::Type::U8).low(); }

/// Ones from bit `count` up.
Vec onesFrom(Lowering& l, Operand count) { return l.shiftLeft64(imm64(~uint64_t{0}), count); }

/// The position of the highest one; all ones if there is none.
Operand findHighestOne(Lowering& l, const Vec& a) {
  const Operand low = l.op(Opcode::FLO, {Mod::U32}, {a.low()});
  if (a.size() == 1) return low;
  const Operand high = l.add(l.op(Opcode::FLO, {Mod::U32}, {a.high()}), imm(32));
  return l.select(l.compare(Mod::NE, Sign::Unsigned, a.high(), kZero), high, low);
}

Mod wrapModifier(const Lowering& l) { return l.has(ptx::Mod::Wrap) ? Mod::W : Mod::None; }

}  // namespace

void lowerLogic(Lowering& l) {
  using enum ptx::Opcode;
  const ptx::Opcode opcode = l.instr().opcode;
  const uint32_t table = opcode == And   ? kLutA & kLutB
                         : opcode == Or  ? kLutA | kLutB
                         : opcode == Xor ? kLutA ^ kLutB
                                         : ~kLutA;
  const Vec a = l.read(1);
  if (l.type() != ptx::Type::Pred) return l.result(logicByWord(l, table, a, opcode == Not ? imm64(0) : l.read(2)));
  l.result(opcode == Not ? inverted(a.low()) : l.predicateLogic(table, a.low(), l.read32(2)));
}

void lowerCnot(Lowering& l) {
  const Vec a = l.readExtended(1, l.type());
  const Operand isZero = l.compare(Mod::EQ, Sign::Unsigned, a, a.size() == 2 ? imm64(0) : kZero);
  l.result({l.select(isZero, imm(1), kZero), kZero});
}

void lowerLop3(Lowering& l) {
  const Operand a = l.read32(1);
  const Operand b = l.read32(2);
  const Operand value = l.logic(static_cast<uint32_t>(l.operand(4).bits()), a, b, l.read32(3));
  const std::span<const ptx::Operand> results = l.elements(0);
  if (results.size() == 2) {
    const Operand nonzero = l.compare(Mod::NE, Sign::Unsigned, value, kZero);
    const uint32_t table = l.has(ptx::Mod::And) ? kLutA & kLutB : kLutA | kLutB;
    l.write(results[1], l.predicateLogic(table, nonzero, l.read32(5)), ptx::Type::Pred);
  }
  l.write(results[0], value, ptx::Type::B32);
}

void lowerShl(Lowering& l) {
  const Vec a = l.read(1);
  l.result(a.size() == 2 ? l.shiftLeft64(a, l.read32(2)) : l.shiftLeft(a.low(), l.read32(2)));
}

void lowerShr(Lowering& l) {
  const Vec a = l.readExtended(1, l.type());
  const Sign sign = signOf(l.type());
  l.result(a.size() == 2 ? l.shiftRight64(sign, a, l.read32(2)) : l.shiftRight(sign, a.low(), l.read32(2)));
}

void lowerShf(Lowering& l) {
  const bool left = l.has(ptx::Mod::L);
  const Mods mods = {left ? Mod::L : Mod::R, wrapModifier(l), Mod::U32, left ? Mod::HI : Mod::None};
  l.result(l.op(Opcode::SHF, mods, {l.read32(1), l.read32(3), l.read32(2)}));
}

void lowerPopc(Lowering& l) {
  const Vec a = l.read(1);
  const Operand low = l.op(Opcode::POPC, {}, {a.low()});
  l.result(a.size() == 1 ? low : l.add(low, l.op(Opcode::POPC, {}, {a.high()})));
}

void lowerClz(Lowering& l) { l.result(l.subtract(imm(bitsOf(l.type()) - 1), findHighestOne(l, l.read(1)))); }

void lowerBfind(Lowering& l) {
  Vec a = l.read(1);
  const Sign sign = signOf(l.type());
  const bool asShift = l.has(ptx::Mod::Shiftamt);
  if (a.size() == 1) return l.result(l.op(Opcode::FLO, {unsignedMod(sign), asShift ? Mod::SH : Mod::None}, {a}));
  if (sign == Sign::Signed) {
    const Operand signs = l.shiftRight(sign, a.high(), imm(31));
    a = logicByWord(l, kLutA ^ kLutB, a, {signs, signs});
  }
  const Operand position = findHighestOne(l, a);
  if (!asShift) return l.result(position);
  const Operand none = l.compare(Mod::LT, Sign::Signed, position, kZero);
  l.result(l.select(none, position, l.subtract(imm(63), position)));
}

void lowerBrev(Lowering& l) {
  const Vec a = l.read(1);
  Vec reversed;
  for (size_t word = a.size(); word-- > 0;) reversed.push(l.op(Opcode::BREV, {}, {a[word]}));
  l.result(reversed);
}

void lowerBfe(Lowering& l) {
  const Sign sign = signOf(l.type());
  const Vec a = l.read(1);
  const Operand position = readFieldNumber(l, 2);
  const Operand length = readFieldNumber(l, 3);
  if (a.size() == 1)
    return l.result(l.op(Opcode::SGXT, {unsignedMod(sign)}, {l.shiftRight(sign, a.low(), position), length}));

  const Vec field = l.shiftRight64(sign, a, position);
  const Vec above = onesFrom(l, length);
  if (sign == Sign::Unsigned) return l.result(logicByWord(l, kLutA & ~kLutB, field, above));
  // An empty field has no top bit, and gives zero.
  const Operand top = l.shiftRight64(sign, field, l.add(length, imm(~0U))).low();
  const Operand fill = l.op(Opcode::SGXT, {}, {top, l.minimum(Sign::Unsigned, length, imm(1))});
  l.result(logicByWord(l, (kLutA & ~kLutB) | (kLutB & kLutC), field, above, {fill, fill}));
}

void lowerBfi(Lowering& l) {
  constexpr uint32_t kInsert = (kLutA & kLutB) | (~kLutB & kLutC);
  const Vec field = l.read(1);
  const Vec base = l.read(2);
  const Operand position = readFieldNumber(l, 3);
  const Operand length = readFieldNumber(l, 4);
  if (base.size() == 1) {
    const Operand mask = l.op(Opcode::BMSK, {}, {position, length});
    return l.result(l.logic(kInsert, l.shiftLeft(field.low(), position), mask, base.low()));
  }
  const Vec mask = l.shiftLeft64(logicByWord(l, ~kLutA, onesFrom(l, length), imm64(0)), position);
  l.result(logicByWord(l, kInsert, l.shiftLeft64(field, position), mask, base));
}

void lowerBmsk(Lowering& l) { l.result(l.op(Opcode::BMSK, {wrapModifier(l)}, {l.read32(1), l.read32(2)})); }

void lowerSzext(Lowering& l) {
  l.result(l.op(Opcode::SGXT, {wrapModifier(l), unsignedMod(signOf(l.type()))}, {l.read32(1), l.read32(2)}));
}

void lowerFns(Lowering& l) {
  const Operand mask = l.read32(1);
  const Operand base = l.read32(2);
  const Operand offset = l.read32(3);
  // Searching downwards is searching upwards in the mirror image.
  const Operand downwards = l.compare(Mod::LT, Sign::Signed, offset, kZero);
  const Operand mirror = l.select(downwards, imm(31), kZero);
  const Operand length = l.select(l.compare(Mod::EQ, Sign::Unsigned, offset, kZero), imm(1), imm(32));
  const Operand window = l.op(Opcode::BMSK, {}, {l.bitXor(base, mirror), length});
  const Operand candidates = l.bitAnd(l.select(downwards, l.op(Opcode::BREV, {}, {mask}), mask), window);
  const Operand rank = l.maximum(Sign::Unsigned, l.op(Opcode::IABS, {}, {offset}), imm(1));

  // Bisect for the longest prefix that holds fewer than `rank` ones.
  Operand position = kZero;
  for (uint32_t step = 16; step > 0; step /= 2) {
    const Operand longer = l.add(position, imm(step));
    const Operand ones = l.op(Opcode::POPC, {}, {l.op(Opcode::SGXT, {Mod::U32}, {candidates, longer})});
    position = l.select(l.compare(Mod::LT, Sign::Unsigned, ones, rank), longer, position);
  }
  const Operand found = l.compare(Mod::GE, Sign::Unsigned, l.op(Opcode::POPC, {}, {candidates}), rank);
  l.result(l.select(found, l.bitXor(position, mirror), imm(~0U)));
}

void lowerPrmt(Lowering& l) {
  constexpr auto kModes = std::to_array<std::pair<ptx::Mod, Mod>>({{ptx::Mod::F4e, Mod::F4E},
                                                                   {ptx::Mod::B4e, Mod::B4E},
                                                                   {ptx::Mod::Rc8, Mod::RC8},
                                                                   {ptx::Mod::Ecl, Mod::ECL},
                                                                   {ptx::Mod::Ecr, Mod::ECR},
                                                                   {ptx::Mod::Rc16, Mod::RC16}});
  Mods mods;
  for (const auto& [written, mode] : kModes) mods.add(l.has(written) ? mode : Mod::None);
  l.result(l.op(Opcode::PRMT, mods, {l.read32(1), l.read32(3), l.read32(2)}));
}

}  // namespace ptxng::lower
