// Bulk and tensor copies, their reductions and prefetches, and the groups that track them.
#include <algorithm>

#include "lower/atomic.h"
#include "lower/copy_calls.h"
#include "lower/tensor_map.h"
#include "lower/uniform_operands.h"
#include "target/tensor_map.h"

namespace ptxng::lower {
namespace {

using ptx::Space;

Operand sharedOperand(Lowering& l, size_t number) { return foldedShared(l, sharedAddress(l, l.operand(number))); }

Vec globalOperand(Lowering& l, size_t number) { return genericAddress(l, l.operand(number), Space::Global); }

Vec bulkPolicy(Lowering& l) {
  if (!l.has(ptx::Mod::L2CacheHint)) return {};
  return l.read(l.operandCount() - (l.has(ptx::Mod::CpMask) ? 2 : 1), ptx::Type::B64);
}

Mod pairModifier(const Lowering& l) { return l.has(ptx::Mod::CtaGroup2) ? Mod::N2CTA : Mod::None; }

Operand blockMask(Lowering& l) { return l.read32(l.operandCount() - (l.has(ptx::Mod::L2CacheHint) ? 2 : 1)); }

/// 16 bits, and above them the mask of the blocks that a multicast reaches, or of the bytes in 16 that are stored.
Operand withBlockMask(Lowering& l, Operand low, bool multicasts) {
  if (l.has(ptx::Mod::CpMask)) return l.permute(low, l.read32(l.operandCount() - 1), 0x5410);
  return multicasts ? l.permute(low, blockMask(l), 0x5410) : l.extend(Sign::Unsigned, low, 16);
}

/// In units of 16 bytes.
Operand bulkSize(Lowering& l, size_t number, bool multicasts = false) {
  return withBlockMask(l, l.shiftRight(Sign::Unsigned, l.read32(number), imm(4)), multicasts);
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

Mod tensorMode(const Lowering& l) {
  using enum ptx::Mod;
  constexpr auto kModes = std::to_array<std::pair<ptx::Mod, Mod>>({{Im2col, Mod::IM2COL},
                                                                   {Im2colNoOffs, Mod::IM2COL},
                                                                   {Im2colW, Mod::W},
                                                                   {Im2colW128, Mod::W128},
                                                                   {TileGather4, Mod::GATHER4},
                                                                   {TileScatter4, Mod::SCATTER4}});
  const auto* row = std::ranges::find_if(kModes, [&](const auto& each) { return l.has(each.first); });
  return row == kModes.end() ? Mod::None : row->second;
}

TensorOperand readTensor(Lowering& l, size_t number, Vec leading) {
  const Mod mode = tensorMode(l);
  l.fn().resources.compatibility.include(cubin::kCopiesTensors);
  const std::span<const ptx::Operand> parts = l.elements(number);
  const std::span<const ptx::Operand> coordinates = l.elements(parts.back());
  for (const ptx::Operand& coordinate : coordinates) leading.push(l.read(coordinate, ptx::Type::S32).low());
  constexpr std::array kRanks = {Mod::N1D, Mod::N2D, Mod::N3D, Mod::N4D, Mod::N5D};
  return {genericAddress(l, parts.front(), Space::Generic),
          leading,
          {mode == Mod::GATHER4 || mode == Mod::SCATTER4 ? Mod::N2D : kRanks.at(coordinates.size() - 1), mode}};
}

/// The operand that holds the im2col offsets, which share 16 bits, and the multicast mask; none without either.
Vec tensorExtras(Lowering& l, size_t offsetsNumber, bool multicasts = false) {
  const bool hasHalo = l.has(ptx::Mod::Im2colW) || l.has(ptx::Mod::Im2colW128);
  if (!l.has(ptx::Mod::Im2col) && !hasHalo) return multicasts ? Vec(withBlockMask(l, kZero, true)) : Vec();
  const std::span<const ptx::Operand> offsets = l.elements(offsetsNumber);
  const auto offset = [&](size_t index) { return l.read(offsets[index], ptx::Type::U16).low(); };
  Operand packed = offset(0);
  if (offsets.size() == 2)
    packed = hasHalo ? l.multiply(offset(1), imm(1 << 11), packed) : l.permute(packed, offset(1), 0x40);
  if (offsets.size() == 3) {
    const Operand third = offset(2);
    packed = l.multiply(third, imm(1 << 10), l.multiply(offset(1), imm(1 << 5), packed));
  }
  return withBlockMask(l, packed, multicasts);
}

/// The im2col offsets as an array of three halves.
Vec offsetHalves(Lowering& l) {
  if (!l.has(ptx::Mod::Im2col)) return {};
  std::array halves = {kZero, kZero, kZero};
  for (size_t axis = 0; axis < l.elements(3).size(); ++axis)
    halves.at(axis) = l.read(l.elements(3)[axis], ptx::Type::U16).low();
  return {l.permute(halves[0], halves[1], 0x5410), halves[2]};
}

Operand namesOnlyOwnBlock(Lowering& l, const Vec& blocks) {
  const Operand onlyFirst = l.compare(Mod::EQ, Sign::Unsigned, blocks, imm(1));
  return l.predicateLogic(kLutA & ~kLutB, onlyFirst, readClusterRegister(l, ptx::Special::IsExplicitCluster, 0));
}

Operand isInOwnBlock(Lowering& l, Operand address) {
  const Operand block = l.shiftRight(Sign::Unsigned, address, imm(24));
  return l.compare(Mod::EQ, Sign::Unsigned, block, l.readSpecial("SR_CgaCtaId"));
}

/// Emits a load from global memory, which `copy` starts with or without a multicast. Where the engine reaches only its
/// own block, the driver gets any other load. `extent` is the size or the coordinates.
void emitLoad(Lowering& l, const Vec& places, const Vec& source, llvm::function_ref<Vec()> extent,
              llvm::function_ref<void(bool)> copy) {
  const bool multicasts = l.has(ptx::Mod::MulticastCluster);
  const std::string service = l.supports(Feature::LocalCopiesOnly) ? copyService(l.instr()) : "";
  if (service.empty()) return copy(multicasts);
  const Vec blocks = multicasts ? l.extend(Sign::Unsigned, blockMask(l), 16) : Vec();
  const Operand isLocal = multicasts ? namesOnlyOwnBlock(l, blocks) : isInOwnBlock(l, places.low());
  l.ifElse(
      isLocal, [&] { copy(false); },
      [&] {
        const Vec policy = l.has(ptx::Mod::L2CacheHint) ? bulkPolicy(l) : imm64(0);
        l.callService(
            service,
            {Vec(places.low(), kZero), source, extent(), Vec(places.high(), kZero), offsetHalves(l), blocks, policy},
            0);
      });
}

}  // namespace

void lowerBulkCopy(Lowering& l) {
  const bool reduces = l.instr().opcode == ptx::Opcode::CpReduceAsyncBulk;
  const bool toGlobal = l.has(ptx::Mod::BulkGroup);
  const bool fromGlobal = l.instr().space(1) == Space::Global;
  if (fromGlobal) l.fn().resources.compatibility.include(cubin::kUsesCopyEngine);
  Mods mods = {toGlobal ? Mod::G : Mod::S, fromGlobal ? Mod::G : Mod::S};
  if (l.has(ptx::Mod::CpMask)) mods.add(Mod::DST_G_BYTE_MASK);
  if (reduces) {
    mods.add(atomicOperation(l));
    for (const Mod mod : bulkElementType(l)) mods.add(mod);
  }
  // A shared destination comes with its mbarrier.
  const Vec to = toGlobal ? globalOperand(l, 0) : Vec{sharedOperand(l, 0), sharedOperand(l, 3)};
  const Vec from = fromGlobal ? globalOperand(l, 1) : Vec(sharedOperand(l, 1));
  const auto copy = [&](bool multicasts) {
    emitOnUniforms(l, reduces ? Opcode::UBLKRED : Opcode::UBLKCP, mods.with(multicasts ? Mod::MULTICAST : Mod::None),
                   toGlobal && !reduces ? Repeat::PerValue : Repeat::PerLane,
                   {to, from, bulkSize(l, 2, multicasts), bulkPolicy(l)});
  };
  if (!fromGlobal) return copy(false);
  emitLoad(l, to, from, [&] { return Vec(l.read32(2)); }, copy);
}

void lowerBulkPrefetch(Lowering& l) {
  emitOnUniforms(l, Opcode::UBLKPF, {}, Repeat::PerValue, {globalOperand(l, 0), bulkSize(l, 1), bulkPolicy(l)});
}

void lowerTensorCopy(Lowering& l) {
  if (!l.has(ptx::Mod::BulkGroup)) {
    const Vec places = {sharedOperand(l, 0), sharedOperand(l, 2)};
    const TensorOperand tensor = readTensor(l, 1, places);
    const auto fiveCoordinates = [&] {
      Vec coordinates(std::span(tensor.run.begin() + places.size(), tensor.run.end()));
      while (coordinates.size() < target::tensor_map::kMaxRank) coordinates.push(kZero);
      return coordinates;
    };
    return emitLoad(l, places, tensor.map, fiveCoordinates, [&](bool multicasts) {
      emitOnUniforms(l, Opcode::UTMALDG, tensor.mods.with(multicasts ? Mod::MULTICAST : Mod::None).add(pairModifier(l)),
                     Repeat::PerLane, {tensor.run, tensor.map, tensorExtras(l, 3, multicasts), bulkPolicy(l)});
    });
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

void lowerBulkStore(Lowering& l) {
  const Address place = sharedAddress(l, l.operand(0));
  const Operand pairs = l.shiftRight(Sign::Unsigned, l.read32(1), imm(3));
  l.fn().resources.compatibility.include(cubin::kUsesCopyEngine);
  emitOnUniforms(l, Opcode::MEMSET, {}, Repeat::PerValue, {place.base, kZero, pairs}).offset = place.offset;
}

void lowerBulkCommit(Lowering& l) { l.emit(Opcode::UTMACMDFLUSH, {}, {}, {}); }

void lowerBulkWait(Lowering& l) {
  const auto allowed = static_cast<uint32_t>(std::min<uint64_t>(l.operand(0).bits(), target::kScoreboardLimit));
  l.emit(Opcode::DEPBAR, {Mod::LE}, {}, {imm(target::kBulkScoreboard), imm(allowed)});
  // The copies wrote past the first cache, which may still hold the old bytes.
  if (!l.has(ptx::Mod::Read)) l.emit(Opcode::CCTL, {Mod::IVALL}, {}, {});
}

}  // namespace ptxng::lower
