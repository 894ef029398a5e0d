// Bulk and tensor copies, their reductions and prefetches, and the groups that track them.
#include <algorithm>

#include "lower/atomic.h"
#include "lower/tensor_map.h"
#include "lower/uniform_operands.h"

namespace ptxng::lower {
namespace {

using ptx::Space;

Operand sharedOperand(Lowering& l, size_t number) { return foldedShared(l, sharedAddress(l, l.operand(number))); }

Vec globalOperand(Lowering& l, size_t number) { return genericAddress(l, l.operand(number), Space::Global); }

Vec bulkPolicy(Lowering& l) {
  return l.has(ptx::Mod::L2CacheHint) ? l.read(l.operandCount() - 1, ptx::Type::B64) : Vec();
}

Mod multicastModifier(const Lowering& l) { return l.has(ptx::Mod::MulticastCluster) ? Mod::MULTICAST : Mod::None; }

/// 16 bits, and above them the mask of the blocks that a multicast reaches.
Operand withBlockMask(Lowering& l, Operand low) {
  if (!l.has(ptx::Mod::MulticastCluster)) return l.extend(Sign::Unsigned, low, 16);
  return l.permute(low, l.read32(l.operandCount() - (l.has(ptx::Mod::L2CacheHint) ? 2 : 1)), 0x5410);
}

/// In units of 16 bytes.
Operand bulkSize(Lowering& l, size_t number) {
  return withBlockMask(l, l.shiftRight(Sign::Unsigned, l.read32(number), imm(4)));
}

Mods bulkElementType(const Lowering& l) {
  switch (l.type()) {
    case ptx::Type::S32:
      return {Mod::S32};
    case ptx::Type::S64:
      return {Mod::S64};
    case ptx::Type::U64:
    case ptx::Type::B64:
      return {Mod::U64};
    case ptx::Type::F16:
      return {Mod::F16, Mod::RN};
    case ptx::Type::Bf16:
      return {Mod::BF16, Mod::RN};
    case ptx::Type::F32:
      return {Mod::F32, Mod::RN};
    case ptx::Type::F64:
      return {Mod::F64, Mod::RN};
    default:
      return {};
  }
}

/// `[map, {x, y}]`.
struct TensorOperand {
  Vec map;
  Vec run;  ///< The words that the instruction puts first, then the coordinates.
  Mods mods;
};

TensorOperand readTensor(Lowering& l, size_t number, Vec leading) {
  using enum ptx::Mod;
  l.fn().resources.compatibility.include(cubin::kCopiesTensors);
  const std::span<const ptx::Operand> parts = l.elements(number);
  const std::span<const ptx::Operand> coordinates = l.elements(parts.back());
  for (const ptx::Operand& coordinate : coordinates) leading.push(l.read(coordinate, ptx::Type::S32).low());
  constexpr std::array kRanks = {Mod::N1D, Mod::N2D, Mod::N3D, Mod::N4D, Mod::N5D};
  return {genericAddress(l, parts.front(), Space::Generic),
          leading,
          {kRanks.at(coordinates.size() - 1), l.has(Im2col) || l.has(Im2colNoOffs) ? Mod::IM2COL : Mod::None}};
}

/// The operand that holds the im2col offsets, which share 16 bits, and the multicast mask; none without either.
Vec tensorExtras(Lowering& l, size_t offsetsNumber) {
  if (!l.has(ptx::Mod::Im2col)) return l.has(ptx::Mod::MulticastCluster) ? Vec(withBlockMask(l, kZero)) : Vec();
  const std::span<const ptx::Operand> offsets = l.elements(offsetsNumber);
  const auto offset = [&](size_t index) { return l.read(offsets[index], ptx::Type::U16).low(); };
  Operand packed = offset(0);
  if (offsets.size() == 2) packed = l.permute(packed, offset(1), 0x40);
  if (offsets.size() == 3) packed = l.multiply(offset(2), imm(1 << 10), l.multiply(offset(1), imm(1 << 5), packed));
  return withBlockMask(l, packed);
}

void checkDestination(const Lowering& l) {
  if (l.instr().space(0) == Space::SharedCluster && l.supports(target::Feature::LocalCopiesOnly))
    l.unsupported("On this architecture, a bulk copy from .global to .shared::cluster");
}

}  // namespace

void lowerBulkCopy(Lowering& l) {
  const bool reduces = l.instr().opcode == ptx::Opcode::CpReduceAsyncBulk;
  const bool toGlobal = l.has(ptx::Mod::BulkGroup);
  const bool fromGlobal = l.instr().space(1) == Space::Global;
  if (fromGlobal) checkDestination(l);
  if (fromGlobal) l.fn().resources.compatibility.include(cubin::kUsesCopyEngine);
  Mods mods = {toGlobal ? Mod::G : Mod::S, fromGlobal ? Mod::G : Mod::S, multicastModifier(l)};
  if (reduces) {
    mods.add(atomicOperation(l));
    for (const Mod mod : bulkElementType(l)) mods.add(mod);
  }
  // A shared destination comes with its mbarrier.
  const Vec to = toGlobal ? globalOperand(l, 0) : Vec{sharedOperand(l, 0), sharedOperand(l, 3)};
  const Vec from = fromGlobal ? globalOperand(l, 1) : Vec(sharedOperand(l, 1));
  emitOnUniforms(l, reduces ? Opcode::UBLKRED : Opcode::UBLKCP, mods,
                 toGlobal && !reduces ? Repeat::PerValue : Repeat::PerLane, {to, from, bulkSize(l, 2), bulkPolicy(l)});
}

void lowerBulkPrefetch(Lowering& l) {
  emitOnUniforms(l, Opcode::UBLKPF, {}, Repeat::PerValue, {globalOperand(l, 0), bulkSize(l, 1), bulkPolicy(l)});
}

void lowerTensorCopy(Lowering& l) {
  if (!l.has(ptx::Mod::BulkGroup)) {
    checkDestination(l);
    const TensorOperand tensor = readTensor(l, 1, Vec{sharedOperand(l, 0), sharedOperand(l, 2)});
    emitOnUniforms(l, Opcode::UTMALDG, tensor.mods.with(multicastModifier(l)), Repeat::PerLane,
                   {tensor.run, tensor.map, tensorExtras(l, 3), bulkPolicy(l)});
    return;
  }
  const bool reduces = l.instr().opcode == ptx::Opcode::CpReduceAsyncBulkTensor;
  const TensorOperand tensor = readTensor(l, 0, sharedOperand(l, 1));
  emitOnUniforms(l, reduces ? Opcode::UTMREDG : Opcode::UTMALST,
                 tensor.mods.with(reduces ? atomicOperation(l) : Mod::None),
                 reduces ? Repeat::PerLane : Repeat::PerValue, {tensor.run, tensor.map, bulkPolicy(l)});
}

void lowerTensorPrefetch(Lowering& l) {
  const TensorOperand tensor = readTensor(l, 0, {});
  emitOnUniforms(l, Opcode::UTMAPF, tensor.mods, Repeat::PerValue,
                 {tensor.run, tensor.map, tensorExtras(l, 1), bulkPolicy(l)});
}

void lowerBulkCommit(Lowering& l) { l.emit(Opcode::UTMACMDFLUSH, {}, {}, {}); }

void lowerBulkWait(Lowering& l) {
  const auto allowed = static_cast<uint32_t>(std::min<uint64_t>(l.operand(0).bits(), target::kScoreboardLimit));
  l.emit(Opcode::DEPBAR, {Mod::LE}, {}, {imm(target::kBulkScoreboard), imm(allowed)});
  // The copies wrote past the first cache, which may still hold the old bytes.
  if (!l.has(ptx::Mod::Read)) l.emit(Opcode::CCTL, {Mod::IVALL}, {}, {});
}

}  // namespace ptxng::lower
