// What the lowerings of a warp's matrix instructions share.
#pragma once

#include <llvm/ADT/SmallVector.h>

#include "lower/lowering.h"

namespace ptxng::lower {

/// One lane's part of a matrix. Each register is a tile: eight lines of four adjacent lanes.
using Fragment = llvm::SmallVector<Operand, 16>;

/// Operand `number`, whose elements are of `type` or pack several of it.
Fragment readFragment(Lowering& l, size_t number, ptx::Type type);
void writeFragment(Lowering& l, std::span<const Operand> fragment, ptx::Type type);
inline Vec sliceOf(std::span<const Operand> fragment, size_t first, size_t size) {
  return Vec(fragment.subspan(first, size));
}

/// An instruction with `slots` new results that the whole warp runs together.
Vec emitAligned(Lowering& l, Opcode opcode, Mods mods, size_t slots, Lowering::Operands uses);
/// Up to four tiles from shared memory; lanes 8i to 8i + 7 give the addresses of tile i's lines.
Vec loadTiles(Lowering& l, const Address& address, size_t count, bool transposed);
Operand transposeTile(Lowering& l, Operand tile);

Fragment halvesToFloats(Lowering& l, std::span<const Operand> pairs);
Fragment floatsToHalves(Lowering& l, std::span<const Operand> floats);

/// D = A x B + C, where B has eight columns and the fragments are laid out as for `mma`. Their sizes give the shape.
struct MatrixProduct {
  ptx::Type aType;
  ptx::Type bType;
  ptx::Type sumType;
  Vec a;
  Vec b;
  Vec c;
  Vec metadata;  ///< Empty unless A is sparse.
  uint32_t selector = 0;
};

/// Takes rounding, saturation and the operation on bits from the instruction.
Vec multiplyMatrices(Lowering& l, const MatrixProduct& product);
/// For the types that the machine has.
Vec emitProduct(Lowering& l, const MatrixProduct& product, Mod option = Mod::None);

/// The products that the machine lacks.
Vec expandNibbleProduct(Lowering& l, const MatrixProduct& product);
Vec expandXorProduct(Lowering& l, const MatrixProduct& product);
Vec expandBitProduct(Lowering& l, const MatrixProduct& product);
Vec expandFp8Product(Lowering& l, const MatrixProduct& product);
void lowerQuadPairProducts(Lowering& l);

}  // namespace ptxng::lower
