// mma and mma.sp, and the machine's matrix products.
#include "lower/floats.h"
#include "lower/matrix.h"

namespace ptxng::lower {
namespace {

using ptx::Type;

struct ProductShape {
  uint32_t bits;    ///< Of a factor.
  uint32_t aSlots;  ///< Counting the zeros that a sparse A leaves out.
  Mod name;
};

constexpr auto kProductShapes = std::to_array<ProductShape>({
    {1, 1, Mod::N88128},
    {1, 2, Mod::N168128},
    {1, 4, Mod::N168256},
    {8, 1, Mod::N8816},
    {8, 2, Mod::N16816},
    {8, 4, Mod::N16832},
    {8, 8, Mod::N16864},
    {16, 2, Mod::N1688},
    {16, 4, Mod::N16816},
    {16, 8, Mod::N16832},
    {32, 2, Mod::N1684},
    {32, 4, Mod::N1688},
    {32, 8, Mod::N16816},
    {64, 2, Mod::N8x8x4},
    {64, 4, Mod::N16x8x4},
    {64, 8, Mod::N16x8x8},
});

/// The cubin's bits for the kinds of sparse product. One of fp8 counts as one of halves too.
uint32_t sparseKindsOf(Type factor) { return !isFloat(factor) ? 0x20 : bitsOf(factor) == 8 ? 0x18 : 0x10; }

Mod byteModifier(Type type) { return isSigned(type) ? Mod::S8 : Mod::U8; }

}  // namespace

Vec emitProduct(Lowering& l, const MatrixProduct& product, Mod option) {
  const bool sparse = product.metadata.size() != 0;
  const auto* shape = std::ranges::find_if(kProductShapes, [&](const ProductShape& row) {
    return row.bits == bitsOf(product.aType) && row.aSlots == product.a.size() * (sparse ? 2 : 1);
  });
  if (shape == kProductShapes.end()) l.unsupported();
  Mods mods = {sparse ? Mod::SP : Mod::None, shape->name};
  Opcode opcode = Opcode::DMMA;
  if (product.sumType == Type::F16) {
    opcode = Opcode::HMMA_16;
    mods.add(Mod::F16);
  } else if (product.sumType == Type::F32) {
    opcode = Opcode::HMMA_32;
    mods.add(Mod::F32).add(product.aType == Type::Tf32   ? Mod::TF32
                           : product.aType == Type::Bf16 ? Mod::BF16
                                                         : Mod::None);
  } else if (product.aType == Type::B1) {
    opcode = Opcode::BMMA;
    mods.add(Mod::AND).add(Mod::POPC);
  } else if (product.sumType == Type::S32) {
    opcode = Opcode::IMMA;
    mods.add(byteModifier(product.aType)).add(byteModifier(product.bType));
  }
  Vec a = product.a;
  Vec b = product.b;
  if (product.sumType == Type::S32) {
    a[0] = part(a[0], ori::Selector::Row);
    b[0] = part(b[0], ori::Selector::Col);
  }
  const Vec selector = sparse ? Vec(imm(product.selector)) : Vec();
  return emitAligned(l, opcode, mods.with(option), product.c.size(), {a, b, product.c, product.metadata, selector});
}

Vec multiplyMatrices(Lowering& l, const MatrixProduct& product) {
  switch (product.aType) {
    case Type::S4:
    case Type::U4:
      return expandNibbleProduct(l, product);
    case Type::E4m3:
    case Type::E5m2:
      return expandFp8Product(l, product);
    case Type::B1:
      return l.has(ptx::Mod::Xor) ? expandXorProduct(l, product) : emitProduct(l, product);
    case Type::F64:
      return emitProduct(l, product, roundingOf(l));
    default:
      return emitProduct(l, product, modIf(l, ptx::Mod::Satfinite, Mod::SAT));
  }
}

void lowerMma(Lowering& l) {
  if (l.type(1) == Type::F16 && l.instr().spelling->k == 4) return lowerQuadPairProducts(l);
  const Fragment a = readFragment(l, 1, l.type(1));
  const Fragment b = readFragment(l, 2, l.type(2));
  MatrixProduct product = {l.type(1), l.type(2), l.type(3)};
  product.c = Vec(readFragment(l, 3, l.type(3)));
  if (l.has(ptx::Mod::Sp) || l.has(ptx::Mod::SpOrderedMetadata)) {
    l.fn().code.sparseProducts |= sparseKindsOf(product.aType);
    product.metadata = l.read32(4);
    product.selector = static_cast<uint32_t>(l.operand(5).bits());
  }
  // The deepest product of doubles is two of half its depth, which need no run of sixteen registers.
  const size_t steps = a.size() > 8 ? 2 : 1;
  for (size_t step = 0; step < steps; ++step) {
    product.a = sliceOf(a, step * a.size() / steps, a.size() / steps);
    product.b = sliceOf(b, step * b.size() / steps, b.size() / steps);
    product.c = multiplyMatrices(l, product);
  }
  writeFragment(l, product.c, l.type(0));
}

}  // namespace ptxng::lower
