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
    {1, 1, Mod::N88128}, {1, 2, Mod::N168128}, {1, 4, Mod::N168256}, {4, 1, Mod::N8832},    {4, 2, Mod::N16832},
    {4, 4, Mod::N16864}, {4, 8, Mod::N168128}, {8, 1, Mod::N8816},   {8, 2, Mod::N16816},   {8, 4, Mod::N16832},
    {8, 8, Mod::N16864}, {16, 2, Mod::N1688},  {16, 4, Mod::N16816}, {16, 8, Mod::N16832},  {32, 2, Mod::N1684},
    {32, 4, Mod::N1688}, {32, 8, Mod::N16816}, {64, 2, Mod::N8x8x4}, {64, 4, Mod::N16x8x4}, {64, 8, Mod::N16x8x8},
});

constexpr uint32_t kSparseNibbleFloats = 0x80;
/// The cubin's bits for the kinds of sparse product. One of fp8 counts as one of halves too.
uint32_t sparseKindsOf(Type factor) { return !isFloat(factor) ? 0x20 : bitsOf(factor) == 8 ? 0x18 : 0x10; }

constexpr auto kNarrowTypes = std::to_array<std::pair<Type, Mod>>({
    {Type::U4, Mod::U4},
    {Type::S4, Mod::S4},
    {Type::U8, Mod::U8},
    {Type::S8, Mod::S8},
    {Type::E4m3, Mod::E4M3},
    {Type::E5m2, Mod::E5M2},
    {Type::E3m2, Mod::E3M2},
    {Type::E2m3, Mod::E2M3},
    {Type::E2m1, Mod::E2M1},
});

/// `Mod::None` for any other type.
Mod narrowModifier(Type type) {
  const auto* row = std::ranges::find(kNarrowTypes, type, &std::pair<Type, Mod>::first);
  return row == kNarrowTypes.end() ? Mod::None : row->second;
}

bool isByteFloat(const MatrixProduct& product) {
  return product.sumType != Type::S32 && narrowModifier(product.aType) != Mod::None;
}

bool isTooLarge(const Lowering& l, const MatrixProduct& product) {
  if (product.sumType == Type::F64) return product.a.size() > 2 && !l.supports(Feature::LargeDoubleProducts);
  return product.a.size() > (product.sumType == Type::S32 ? 1 : 2) && !l.supports(Feature::LargeProducts);
}

Vec halfOf(const Vec& slots, size_t half) { return sliceOf(slots, half * slots.size() / 2, slots.size() / 2); }

/// By halves of the depth while B has several tiles, and then by halves of the rows.
Vec emitInHalves(Lowering& l, const MatrixProduct& product, Mod option) {
  const bool byDepth = product.b.size() > slotsOf(product.aType);
  MatrixProduct half = product;
  Vec rows;
  for (const size_t which : {0, 1}) {
    half.a = halfOf(product.a, which);
    (byDepth ? half.b : half.c) = halfOf(byDepth ? product.b : product.c, which);
    half.c = emitProduct(l, half, option);
    for (const Operand slot : byDepth ? Vec() : half.c) rows.push(slot);
  }
  return byDepth ? half.c : rows;
}

/// Eight more rows, of zeros.
Vec emitPadded(Lowering& l, MatrixProduct product, Mod option) {
  product.a.push(kZero);
  for (size_t slot = product.c.size(); slot != 0; --slot) product.c.push(kZero);
  return halfOf(emitProduct(l, product, option), 0);
}

/// The lanes and bytes that hold the scales: `{byte, thread}` of A in operand `first`, and of B two operands later.
Operand readScaleSelector(Lowering& l, size_t first, uint32_t byteMask) {
  Operand selector = kZero;
  const auto insert = [&](const ptx::Operand& field, uint32_t shift, uint32_t mask) {
    const Operand value = l.read(field, Type::B32).low();
    if (value.isImm() && selector.isImm()) {
      selector.bits |= (value.bits & mask) << shift;
    } else {
      selector = l.bitOr(selector, l.shiftLeft(l.bitAnd(value, imm(mask)), imm(shift)));
    }
  };
  insert(l.elements(first)[0], 0, byteMask);
  insert(l.elements(first)[1], 2, 1);
  insert(l.elements(first + 2)[0], 3, byteMask);
  insert(l.elements(first + 2)[1], 5, 3);
  return selector;
}

void lowerScaledProduct(Lowering& l) {
  const bool sparse = l.has(ptx::Mod::SpOrderedMetadata);
  const bool ofNibbles = l.instr().spelling->k == (sparse ? 128 : 64);
  const bool fourScales = l.has(ptx::Mod::ScaleVec4X);
  const Mod shape = ofNibbles && sparse ? Mod::N168128 : ofNibbles || sparse ? Mod::N16864 : Mod::N16832;
  Mods mods = {sparse ? Mod::SP : Mod::None, shape, Mod::F32, narrowModifier(l.type(1)), narrowModifier(l.type(2))};
  mods.add(fourScales ? Mod::UE4M3 : Mod::E8).add(fourScales ? Mod::N4X : Mod::None);
  if (sparse) l.fn().code.sparseProducts |= ofNibbles ? kSparseNibbleFloats : sparseKindsOf(Type::E4m3);
  const size_t scales = sparse ? 6 : 4;
  const Vec scalesOfA = sparse ? Vec{l.read32(4), l.read32(scales)} : Vec(l.read32(scales));
  const Operand selector = readScaleSelector(l, scales + 1, fourScales ? 0 : ofNibbles ? 2 : 3);
  const auto fragment = [&](size_t number) { return Vec(readFragment(l, number, Type::B32)); };
  writeFragment(l,
                emitAligned(l, ofNibbles ? Opcode::OMMA_16864 : Opcode::QMMA_SF_16832, mods, 4,
                            {fragment(1), fragment(2), fragment(3), scalesOfA, l.read32(scales + 2), selector,
                             sparse ? Vec(kZero) : Vec()}),
                Type::F32);
}

/// m8n8k4 of halves, in one step for each pair of results. As with ptxas, the steps stay in their order.
void lowerQuadPairSteps(Lowering& l) {
  Vec a(readFragment(l, 1, Type::F16));
  Vec b(readFragment(l, 2, Type::F16));
  Operand* factor = &a[0];
  for (const ptx::Mod mod : l.instr().mods()) {
    if (mod != ptx::Mod::Row && mod != ptx::Mod::Col) continue;
    std::exchange(factor, &b[0])->selector = mod == ptx::Mod::Row ? ori::Selector::Row : ori::Selector::Col;
  }
  const Fragment c = readFragment(l, 3, l.type(3));
  const auto format = [](Type type) { return type == Type::F32 ? Mod::F32 : Mod::F16; };
  constexpr std::array kSteps = {Mod::STEP0, Mod::STEP1, Mod::STEP2, Mod::STEP3};
  const size_t steps = l.elements(0).size() / 2;
  Fragment sums;
  for (size_t step = 0; step < steps; ++step) {
    const Vec pair = emitAligned(l, l.type() == Type::F32 ? Opcode::HMMA_32 : Opcode::HMMA_16,
                                 {Mod::N884, format(l.type()), format(l.type(3)), kSteps.at(step)}, 2,
                                 {a, b, sliceOf(c, step * c.size() / steps / 2 * 2, 2)});
    l.last().flags.anchored = l.last().flags.isVolatile = true;
    sums.append(pair.begin(), pair.end());
  }
  writeFragment(l, sums, l.type());
}

}  // namespace

Vec emitProduct(Lowering& l, const MatrixProduct& product, Mod option) {
  if (product.aType == Type::B1 && !l.supports(Mnemonic::BMMA)) return expandBitProduct(l, product);
  if (isTooLarge(l, product)) return emitInHalves(l, product, option);
  if (product.a.size() == 1 && !l.supports(Feature::TinyByteProducts)) return emitPadded(l, product, option);
  const bool sparse = product.metadata.size() != 0;
  const uint32_t bits = isByteFloat(product) ? 8 : bitsOf(product.aType);
  const auto* shape = std::ranges::find_if(kProductShapes, [&](const ProductShape& row) {
    return row.bits == bits && row.aSlots == product.a.size() * (sparse ? 2 : 1);
  });
  if (shape == kProductShapes.end()) l.unsupported();
  Mods mods = {sparse ? Mod::SP : Mod::None, shape->name};
  Opcode opcode = Opcode::DMMA;
  if (isByteFloat(product)) {
    opcode = Opcode::QMMA_16832;
    mods.add(product.sumType == Type::F16 ? Mod::F16 : Mod::F32)
        .add(narrowModifier(product.aType))
        .add(narrowModifier(product.bType));
  } else if (product.sumType == Type::F16) {
    opcode = Opcode::HMMA_16;
    mods.add(Mod::F16);
  } else if (product.sumType == Type::F32) {
    opcode = Opcode::HMMA_32;
    mods.add(Mod::F32).add(product.aType == Type::Tf32   ? Mod::TF32
                           : product.aType == Type::Bf16 ? Mod::BF16
                                                         : Mod::None);
  } else if (product.aType == Type::B1) {
    opcode = Opcode::BMMA;
    mods.add(l.has(ptx::Mod::Xor) && l.supports(Feature::NibbleProducts) ? Mod::XOR : Mod::AND).add(Mod::POPC);
  } else if (product.sumType == Type::S32) {
    opcode = Opcode::IMMA;
    mods.add(narrowModifier(product.aType)).add(narrowModifier(product.bType));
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
      if (!l.supports(Feature::NibbleProducts)) return expandNibbleProduct(l, product);
      return emitProduct(l, product, modIf(l, ptx::Mod::Satfinite, Mod::SAT));
    case Type::E4m3:
    case Type::E5m2:
      return l.supports(Mnemonic::QMMA) ? emitProduct(l, product) : expandFp8Product(l, product);
    case Type::B1:
      return l.has(ptx::Mod::Xor) && !l.supports(Feature::NibbleProducts) ? expandXorProduct(l, product)
                                                                          : emitProduct(l, product);
    case Type::F64:
      return emitProduct(l, product, roundingOf(l));
    default:
      return emitProduct(l, product, modIf(l, ptx::Mod::Satfinite, Mod::SAT));
  }
}

void lowerMma(Lowering& l) {
  if (l.has(ptx::Mod::BlockScale)) return lowerScaledProduct(l);
  if (l.type(1) == Type::F16 && l.instr().spelling->k == 4)
    return l.supports(Feature::QuadPairProducts) ? lowerQuadPairSteps(l) : lowerQuadPairProducts(l);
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
