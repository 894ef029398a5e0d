// Fragments between PTX registers, shared memory and formats; ldmatrix, stmatrix and movmatrix.
#include "lower/floats.h"
#include "lower/matrix.h"

namespace ptxng::lower {
namespace {

ptx::Type registerTypeOf(ptx::Type element) { return element == ptx::Type::F64 ? ptx::Type::B64 : ptx::Type::B32; }

Mod countModifier(size_t count) { return count == 4 ? Mod::N4 : count == 2 ? Mod::N2 : Mod::None; }

Mods tileModifiers(size_t count, bool transposed) {
  return {Mod::N16, transposed ? Mod::MT88 : Mod::M88, countModifier(count)};
}

/// `count` is that of the registers.
Mods writtenTileModifiers(const Lowering& l, size_t count) {
  using ptx::Type;
  if (l.type() == Type::B16) return tileModifiers(count, l.has(ptx::Mod::Trans));
  const Mod format = l.type(1) == Type::B4x16P64   ? Mod::U4x16P64TO8
                     : l.type(1) == Type::B6x16P32 ? Mod::U6x16P32TO8
                                                   : Mod::N8;
  const ptx::Spelling& shape = *l.instr().spelling;
  const Mod layout = shape.m < shape.n ? Mod::M816 : shape.m == shape.n ? Mod::MT1616 : Mod::MT168;
  return {format, layout, countModifier(layout == Mod::MT1616 ? count / 2 : count)};
}

/// A generic address must point into shared memory.
Address tileAddress(Lowering& l, size_t number) {
  const Address address = l.address(l.operand(number), l.instr().space());
  return {ptx::Space::Shared, address.base.size() == 2 ? l.toShared(address.base.low()) : address.base, address.offset};
}

}  // namespace

Fragment readFragment(Lowering& l, size_t number, ptx::Type type) {
  Fragment fragment;
  for (const ptx::Operand& element : l.elements(number)) {
    const Vec slots = l.read(element, registerTypeOf(type));
    fragment.append(slots.begin(), slots.end());
  }
  return fragment;
}

void writeFragment(Lowering& l, std::span<const Operand> fragment, ptx::Type type) {
  const size_t slots = slotsOf(type);
  size_t first = 0;
  for (const ptx::Operand& element : l.elements(0)) {
    // A fragment of wmma may hold its tiles several times over.
    l.write(element, sliceOf(fragment, first % fragment.size(), slots), registerTypeOf(type));
    first += slots;
  }
}

Vec emitAligned(Lowering& l, Opcode opcode, Mods mods, size_t slots, Lowering::Operands uses) {
  const Vec results = l.newValues(slots);
  l.emit(opcode, mods, {results}, uses).flags.aligned = true;
  return results;
}

Vec loadTiles(Lowering& l, const Address& address, size_t count, bool transposed) {
  const Vec tiles = emitAligned(l, Opcode::LDSM, tileModifiers(count, transposed), count, {address.base});
  l.last().offset = address.offset;
  return tiles;
}

Operand transposeTile(Lowering& l, Operand tile) {
  return emitAligned(l, Opcode::MOVM, tileModifiers(1, true), 1, {tile}).low();
}

Fragment halvesToFloats(Lowering& l, std::span<const Operand> pairs) {
  Fragment floats;
  for (const Operand pair : pairs) {
    for (const ori::Selector half : {ori::Selector::H0_H0, ori::Selector::H1_H1}) {
      floats.push_back(l.op(Opcode::HADD2_F32, {}, {-kZero, part(pair, half)}));
    }
  }
  return floats;
}

Fragment floatsToHalves(Lowering& l, std::span<const Operand> floats) {
  Fragment pairs;
  for (size_t low = 0; low < floats.size(); low += 2) {
    pairs.push_back(packHalves(l, floats[low + 1], floats[low]));
  }
  return pairs;
}

void lowerLdmatrix(Lowering& l) {
  const Address address = tileAddress(l, 1);
  const size_t count = l.elements(0).size();
  const Vec tiles = emitAligned(l, Opcode::LDSM, writtenTileModifiers(l, count), count, {address.base});
  l.last().offset = address.offset;
  writeFragment(l, tiles, ptx::Type::B32);
}

void lowerStmatrix(Lowering& l) {
  const Address address = tileAddress(l, 0);
  const Vec tiles(readFragment(l, 1, l.type()));
  emitAligned(l, Opcode::STSM, writtenTileModifiers(l, tiles.size()), 0, {address.base, tiles});
  l.last().offset = address.offset;
}

void lowerMovmatrix(Lowering& l) { l.result(transposeTile(l, l.read32(1))); }

}  // namespace ptxng::lower
