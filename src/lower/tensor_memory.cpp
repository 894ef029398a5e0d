// tcgen05, but for allocation. ori/tensor_memory.h describes what is emitted here.
#include <algorithm>

#include "lower/uniform_operands.h"

namespace ptxng::lower {
namespace {

using Written = ptx::Mod;

struct Translation {
  Written written;
  Mod first;
  Mod second = Mod::None;
  Mod third = Mod::None;
};

constexpr auto kTensorModifiers = std::to_array<Translation>({
    {Written::Shape16x64b, Mod::N16dp64bit},
    {Written::Shape16x128b, Mod::N16dp128bit},
    {Written::Shape16x256b, Mod::N16dp256bit},
    {Written::Shape16x32bx2, Mod::N16dp32bit_t0_t15},
    {Written::X2, Mod::X2},
    {Written::X4, Mod::X4},
    {Written::X8, Mod::X8},
    {Written::X16, Mod::X16},
    {Written::X32, Mod::X32},
    {Written::X64, Mod::X64},
    {Written::X128, Mod::X128},
    {Written::Pack16b, Mod::PACK16BIT},
    {Written::Unpack16b, Mod::EXPAND16BIT},
    {Written::Red, Mod::STAT},
    {Written::PropagateNan, Mod::NaN},

    {Written::Shape4x256b, Mod::N4dp256bit},
    {Written::Shape128x128b, Mod::N128dp128bit},
    {Written::Warpx20213, Mod::N2x64dp128bit_lw02_lw13},
    {Written::Warpx20123, Mod::N2x64dp128bit_lw01_lw23},
    {Written::Warpx4, Mod::N4x32dp128bit},
    {Written::Down, Mod::DOWN},
    {Written::MulticastCluster, Mod::MULTICAST},

    {Written::KindF16, Mod::F16},
    {Written::KindTf32, Mod::F16},
    {Written::KindI8, Mod::S8},
    {Written::KindF8f6f4, Mod::E4M3},
    {Written::KindMxf8f6f4, Mod::E4M3},
    {Written::KindMxf4, Mod::E2M1},
    {Written::KindMxf4nvf4, Mod::E2M1},
    {Written::BlockScale, Mod::BLOCK_SCALE},
    {Written::Block16, Mod::BLOCK16},
    {Written::ScaleVec4X, Mod::BLOCK16},
    {Written::Ws, Mod::WS},
    {Written::Ashift, Mod::ASHIFT},
    {Written::CollectorAFill, Mod::A_KEEP},
    {Written::CollectorAUse, Mod::A_REUSE, Mod::A_KEEP},
    {Written::CollectorALastuse, Mod::A_REUSE},
    {Written::CollectorB0Fill, Mod::B_KEEP},
    {Written::CollectorB0Use, Mod::B_REUSE, Mod::B_KEEP},
    {Written::CollectorB0Lastuse, Mod::B_REUSE},
    {Written::CollectorB1Fill, Mod::BUFFER1, Mod::B_KEEP},
    {Written::CollectorB1Use, Mod::BUFFER1, Mod::B_REUSE, Mod::B_KEEP},
    {Written::CollectorB1Lastuse, Mod::BUFFER1, Mod::B_REUSE},
    {Written::CollectorB1Discard, Mod::BUFFER1},
    {Written::CollectorB2Fill, Mod::BUFFER2, Mod::B_KEEP},
    {Written::CollectorB2Use, Mod::BUFFER2, Mod::B_REUSE, Mod::B_KEEP},
    {Written::CollectorB2Lastuse, Mod::BUFFER2, Mod::B_REUSE},
    {Written::CollectorB2Discard, Mod::BUFFER2},
    {Written::CollectorB3Fill, Mod::BUFFER3, Mod::B_KEEP},
    {Written::CollectorB3Use, Mod::BUFFER3, Mod::B_REUSE, Mod::B_KEEP},
    {Written::CollectorB3Lastuse, Mod::BUFFER3, Mod::B_REUSE},
    {Written::CollectorB3Discard, Mod::BUFFER3},
});

Mods tensorModifiers(const Lowering& l) {
  Mods mods;
  for (const Translation& row : kTensorModifiers) {
    if (l.has(row.written)) mods.add(row.first).add(row.second).add(row.third);
  }
  return mods;
}

Opcode forGroup(const Lowering& l, Opcode alone, Opcode paired) { return l.has(Written::CtaGroup2) ? paired : alone; }

Address cellAddress(Lowering& l, size_t number) {
  if (l.variableOf(l.operand(number)) != nullptr) l.unsupported("A variable as an address in tensor memory");
  return l.address(l.operand(number), ptx::Space::Shared);
}

Operand cellOperand(Lowering& l, size_t number) { return foldedShared(l, cellAddress(l, number)); }

/// The operand at `number` if the shape has two halves.
Operand distanceOfHalves(const Lowering& l, size_t number) {
  return l.has(Written::Shape16x32bx2) ? imm(static_cast<uint32_t>(l.operand(number).bits())) : kZero;
}

/// A lone register needs no braces.
std::span<const ptx::Operand> listedRegisters(const Lowering& l, size_t number) {
  return l.operand(number).is(ptx::OperandKind::Vector) ? l.elements(number) : std::span(&l.operand(number), 1);
}

Mods extremeModifiers(const Lowering& l) {
  const bool least = l.has(Written::Min);
  return {l.has(Written::Abs) ? (least ? Mod::MINABS : Mod::MAXABS) : (least ? Mod::MIN : Mod::MAX),
          isFloat(l.type())    ? Mod::F32
          : isSigned(l.type()) ? Mod::S32
                               : Mod::None};
}

}  // namespace

void lowerTensorLoad(Lowering& l) {
  const size_t extremes = l.has(Written::Red) ? 1 : 0;
  const std::span<const ptx::Operand> data = listedRegisters(l, 0);
  const Address address = cellAddress(l, 1 + extremes);
  ori::Instr& load = l.emit(Opcode::LDTM, tensorModifiers(l), {}, {address.base, distanceOfHalves(l, 2 + extremes)});
  for (const Mod mod : extremes != 0 ? extremeModifiers(l) : Mods()) load.mods.add(mod);
  load.offset = address.offset;
  load.flags.aligned = true;
  l.fn().reshape(load, extremes + data.size(), load.useCount, 0);
  for (Operand& result : load.defs()) result = l.fn().newValue();
  makeRun(load.defs().subspan(extremes));
  l.fn().recordDefs(load);
  for (size_t slot = 0; slot < data.size(); ++slot) l.write(data[slot], load.def(extremes + slot), ptx::Type::B32);
  if (extremes != 0) l.write(listedRegisters(l, 1).front(), load.def(), ptx::Type::B32);
}

void lowerTensorStore(Lowering& l) {
  const Address address = cellAddress(l, 0);
  llvm::SmallVector<Operand, 32> sources = {address.base.low()};
  for (const ptx::Operand& word : listedRegisters(l, l.operandCount() - 1))
    sources.push_back(word.is(ptx::OperandKind::Sink) ? Operand() : l.read(word, ptx::Type::B32).low());
  makeRun(std::span(sources).subspan(1));
  sources.push_back(distanceOfHalves(l, 1));
  ori::Instr& store = l.emit(Opcode::STTM, tensorModifiers(l), {}, {});
  store.offset = address.offset;
  store.flags.aligned = true;
  l.fn().reshape(store, 0, sources.size(), 0);
  std::ranges::copy(sources, store.uses().begin());
}

/// The machine keeps these instructions in order by itself, and any fence waits for the loads before it.
void lowerTensorFence(Lowering& l) {
  ori::Instr& fence = l.emit(Opcode::NOP, {}, {}, {});
  fence.flags.awaited = true;
  fence.flags.aligned = l.has(Written::Aligned);
}

void lowerTensorStoreWait(Lowering& l) {
  l.emit(Opcode::FENCE_T, {Mod::VIEW, Mod::ASYNC}, {}, {}).flags.aligned = true;
}

void lowerTensorFill(Lowering& l) {
  const Address address = cellAddress(l, 0);
  const Mod packing = l.type(1) == ptx::Type::B4x16P64   ? Mod::U4x16P64
                      : l.type(1) == ptx::Type::B6x16P32 ? Mod::U6x16P32
                                                         : Mod::None;
  emitOnUniforms(l, forGroup(l, Opcode::UTCCP_1CTA, Opcode::UTCCP_2CTA),
                 tensorModifiers(l).add(Mod::T).add(Mod::S).add(packing), Repeat::PerLane,
                 {address.base, l.read(1, ptx::Type::B64)})
      .offset = address.offset;
}

void lowerTensorShift(Lowering& l) {
  const Address address = cellAddress(l, 0);
  emitOnUniforms(l, forGroup(l, Opcode::UTCSHIFT_1CTA, Opcode::UTCSHIFT_2CTA), tensorModifiers(l), Repeat::PerLane,
                 {address.base})
      .offset = address.offset;
}

void lowerTensorProduct(Lowering& l) {
  constexpr uint32_t kSparseInTensorMemory = 0x40;
  const bool inTensorMemory = l.operand(1).is(ptx::OperandKind::Address);
  const Operand sums = cellOperand(l, 0);
  const Vec a = inTensorMemory ? cellOperand(l, 1) : l.read(1, ptx::Type::B64);
  const Vec b = l.read(2, ptx::Type::B64);
  size_t next = 3;
  if (l.has(Written::Sp)) l.fn().code.sparseProducts |= kSparseInTensorMemory;
  Vec descriptor = l.has(Written::Sp) ? cellOperand(l, next++) : kZero;
  descriptor.push(l.read32(next++));

  Vec extra;
  if (l.has(Written::BlockScale)) {
    extra.push(cellOperand(l, next++));
    extra.push(cellOperand(l, next++));
  } else if (l.operand(next).is(ptx::OperandKind::Vector)) {
    for (const ptx::Operand& word : l.elements(next++)) extra.push(l.read(word, ptx::Type::B32).low());
  }
  const Operand adds = l.operand(next).is(ptx::OperandKind::Immediate) ? imm(l.operand(next).bits() != 0 ? 1 : 0)
                                                                       : l.select(l.read32(next), imm(1), kZero);
  Vec halvings;
  if (++next < l.operandCount()) {
    if (l.has(Written::Ws)) {
      extra = l.read(next, ptx::Type::B64);
    } else {
      halvings = l.read32(l.operandCount() - 1);  // ptxas ignores a second predicate before it.
    }
  }
  emitOnUniforms(l, forGroup(l, Opcode::UTCMMA_1CTA, Opcode::UTCMMA_2CTA),
                 tensorModifiers(l).add(inTensorMemory ? Mod::A_TMEM : Mod::None), Repeat::PerLane,
                 {a, b, sums, descriptor, extra.size() != 0 ? extra : kZero, adds, halvings});
}

void lowerTensorCommit(Lowering& l) {
  const Operand object = foldedShared(l, sharedAddress(l, l.operand(0)));
  const Vec blocks = l.has(Written::MulticastCluster) ? l.extend(Sign::Unsigned, l.read32(1), 16) : Vec();
  emitOnUniforms(l, forGroup(l, Opcode::UTCBAR_1CTA, Opcode::UTCBAR_2CTA), tensorModifiers(l), Repeat::PerLane,
                 {object, kZero, blocks});
}

}  // namespace ptxng::lower
