// Matrix products that the machine lacks. Floating-point sums are grouped as ptxas groups them, to give its bits.
#include "lower/floats.h"
#include "lower/integer.h"
#include "lower/matrix.h"

namespace ptxng::lower {
namespace {

using ptx::Type;

template <typename Change>
Vec mapSlots(const Vec& slots, Change change) {
  Vec result;
  for (const Operand slot : slots) result.push(change(slot));
  return result;
}

Vec zerosLike(const Vec& slots) {
  return mapSlots(slots, [](Operand) { return kZero; });
}

/// Each byte's low or high nibble, extended to the byte.
Vec widenNibbles(Lowering& l, const Vec& fragment, Type type, bool high) {
  return mapSlots(fragment, [&](Operand word) {
    const Operand nibbles = l.bitAnd(high ? l.shiftRight(Sign::Unsigned, word, imm(4)) : word, imm(0x0f0f0f0f));
    // The sum carries into bit 7 just where bit 3 is set, and never beyond.
    const Operand fill = imm(0x78787878);
    return isSigned(type) ? l.bitXor(l.add(nibbles, fill), fill) : nibbles;
  });
}

Operand laneHasBit(Lowering& l, uint32_t bit) {
  return l.compare(Mod::NE, Sign::Unsigned, l.bitAnd(l.readSpecial("SR_LANEID"), imm(bit)), kZero);
}

/// From the lane that has this lane's `keptBits`, and otherwise the bits of `lane`.
Operand fromLane(Lowering& l, Operand value, uint32_t keptBits, Operand lane) {
  return emitAligned(l, Opcode::SHFL, {Mod::IDX}, 1, {value, lane, imm(keptBits << 8 | 0x1f)}).low();
}

Operand fromPartner(Lowering& l, Operand value, uint32_t bit) {
  return emitAligned(l, Opcode::SHFL, {Mod::BFLY}, 1, {value, imm(bit), imm(0x1f)}).low();
}

/// Transposes the 2 x 2 halves that each register holds in two adjacent lanes.
Vec transposeHalves(Lowering& l, const Vec& words) {
  const Operand selection = l.select(laneHasBit(l, 1), imm(0x3276), imm(0x5410));
  return mapSlots(words,
                  [&](Operand word) { return l.op(Opcode::PRMT, {}, {word, selection, fromPartner(l, word, 1)}); });
}

/// Transposes the 2 x 2 words that each pair of registers holds in two lanes that are two apart.
Vec transposeWords(Lowering& l, Vec words) {
  const Operand upper = laneHasBit(l, 2);
  for (size_t first = 0; first < words.size(); first += 2) {
    const Operand received = fromPartner(l, l.select(upper, words[first], words[first + 1]), 2);
    words[first] = l.select(upper, received, words[first]);
    words[first + 1] = l.select(upper, words[first + 1], received);
  }
  return words;
}

Vec widenFp8(Lowering& l, const Vec& fragment, Type type, bool high) {
  const Mods mods = {Mod::F16, type == Type::E4m3 ? Mod::E4M3 : Mod::E5M2, Mod::UNPACK_B};
  return mapSlots(
      fragment, [&](Operand word) { return l.op(Opcode::F2FP, mods, {high ? part(word, ori::Selector::H1) : word}); });
}

/// Turns the metadata of 64 columns of bytes into that of two products of halves: selector 0 gets the even groups of
/// four columns, and selector 1 the odd ones. Lane 2h has columns 32h and up of a tile's row, and lane 2h + 1 of the
/// row eight below; lane 2 * selector + h wants both.
Operand splitMetadata(Lowering& l, Operand metadata) {
  const Operand twiceLane = l.shiftLeft(l.readSpecial("SR_LANEID"), imm(1));
  const auto compressRow = [&](uint32_t row) {
    const Operand groups = fromLane(l, metadata, 0x1c, l.bitOr(twiceLane, imm(row)));
    const Operand mine = l.bitAnd(l.shiftRight(Sign::Unsigned, groups, l.bitAnd(twiceLane, imm(4))), imm(0x0f0f0f0f));
    return l.bitOr(mine, l.shiftRight(Sign::Unsigned, mine, imm(4)));
  };
  const Operand upper = compressRow(0);
  return l.permute(upper, compressRow(1), 0x6420);
}

}  // namespace

Vec expandNibbleProduct(Lowering& l, const MatrixProduct& product) {
  const bool saturates = l.has(ptx::Mod::Satfinite);
  MatrixProduct bytes = product;
  bytes.aType = isSigned(product.aType) ? Type::S8 : Type::U8;
  bytes.bType = isSigned(product.bType) ? Type::S8 : Type::U8;
  if (saturates) bytes.c = zerosLike(product.c);
  for (const bool high : {false, true}) {
    bytes.a = widenNibbles(l, product.a, product.aType, high);
    bytes.b = widenNibbles(l, product.b, product.bType, high);
    bytes.c = emitProduct(l, bytes);
  }
  for (size_t slot = 0; saturates && slot < bytes.c.size(); ++slot) {
    bytes.c[slot] = addSaturating(l, product.c[slot], bytes.c[slot]);
  }
  return bytes.c;
}

Vec expandXorProduct(Lowering& l, const MatrixProduct& product) {
  const auto complement = [&](Operand word) { return l.logic(~kLutB & 0xff, kZero, word); };
  MatrixProduct onlyA = product;
  onlyA.b = mapSlots(product.b, complement);
  MatrixProduct onlyB = product;
  onlyB.a = mapSlots(product.a, complement);
  onlyB.c = emitProduct(l, onlyA);
  return emitProduct(l, onlyB);
}

/// One product of bytes for each bit of a byte.
Vec expandBitProduct(Lowering& l, const MatrixProduct& product) {
  MatrixProduct bytes = {Type::U8, Type::U8, Type::S32};
  bytes.c = product.c;
  for (uint32_t bit = 0; bit < 8; ++bit) {
    const auto isolate = [&](Operand word) {
      return l.bitAnd(l.shiftRight(Sign::Unsigned, word, imm(bit)), imm(0x01010101));
    };
    bytes.a = mapSlots(product.a, isolate);
    bytes.b = mapSlots(product.b, isolate);
    bytes.c = emitProduct(l, bytes);
  }
  return bytes.c;
}

Vec expandFp8Product(Lowering& l, const MatrixProduct& product) {
  MatrixProduct halves = {Type::F16, Type::F16, product.sumType};
  halves.c = zerosLike(product.c);
  Vec b = product.b;
  if (product.metadata.size() != 0) {
    // A lane holds one group of B's rows, but needs half of an even group and half of an odd one.
    b = transposeHalves(l, b);
    halves.metadata = splitMetadata(l, product.metadata.low());
  }
  for (const bool high : {false, true}) {
    halves.a = widenFp8(l, product.a, product.aType, high);
    halves.b = widenFp8(l, b, product.bType, high);
    halves.selector = high ? 1 : 0;
    halves.c = emitProduct(l, halves);
  }
  const Opcode add = product.sumType == Type::F16 ? Opcode::HADD2 : Opcode::FADD;
  for (size_t slot = 0; slot < halves.c.size(); ++slot)
    halves.c[slot] = l.op(add, {}, {halves.c[slot], product.c[slot]});
  return halves.c;
}

/// m8n8k4 of halves: four products, each within lanes 4i to 4i + 3 and the four that are 16 above.
void lowerQuadPairProducts(Lowering& l) {
  llvm::SmallVector<ptx::Mod, 2> layouts;
  for (const ptx::Mod mod : l.instr().mods()) {
    if (mod == ptx::Mod::Row || mod == ptx::Mod::Col) layouts.push_back(mod);
  }
  // Each lane gets a row of A and a column of B.
  const auto readLine = [&](size_t number, ptx::Mod wanted) {
    const Vec line(readFragment(l, number, Type::F16));
    return layouts[number - 1] == wanted ? line : transposeHalves(l, transposeWords(l, line));
  };
  const Vec a = readLine(1, ptx::Mod::Row);
  const Vec b = readLine(2, ptx::Mod::Col);
  const bool wide = l.type(0) == Type::F32;
  Fragment sums = readFragment(l, 3, l.type(3));
  if (l.type(3) == Type::F16) sums = halvesToFloats(l, wide ? transposeWords(l, Vec(sums)) : Vec(sums));

  const auto fetchLine = [&](const Vec& line, uint32_t keptBits, uint32_t lane) {
    return halvesToFloats(l, mapSlots(line, [&](Operand word) { return fromLane(l, word, keptBits, imm(lane)); }));
  };
  const auto fetchColumn = [&](uint32_t keptBits, uint32_t column) {
    return fetchLine(b, keptBits, (column & 3) | (column & 4) << 2);
  };
  const Floats floats(l, Type::F32);
  if (!wide) {
    const Fragment row = halvesToFloats(l, a);
    for (uint32_t index = 0; index < sums.size(); ++index) {
      const Fragment column = fetchColumn(0xc, index);
      for (const size_t k : {0, 2}) {
        const Vec pair = floats.fma(row[k + 1], column[k + 1], floats.mul(row[k], column[k]));
        sums[index] = floats.add(sums[index], pair).low();
      }
    }
    return writeFragment(l, floatsToHalves(l, sums), Type::F16);
  }
  const std::array rows = {fetchLine(a, 0x1d, 0), fetchLine(a, 0x1d, 2)};
  for (const uint32_t first : {0, 1, 4, 5}) {
    const Fragment column = fetchColumn(0xe, first);
    for (size_t row = 0; row < rows.size(); ++row) {
      Vec dot = kZero;
      for (size_t k = 0; k < column.size(); ++k) dot = floats.fma(rows[row][k], column[k], dot);
      sums[first + 2 * row] = floats.add(dot, sums[first + 2 * row]).low();
    }
  }
  writeFragment(l, sums, Type::F32);
}

}  // namespace ptxng::lower
