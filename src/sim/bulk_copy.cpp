// Bulk and tensor copies. Each runs once for its warp, and reads and writes its data as late as the waits allow.
#include <fmt/format.h>
#include <llvm/ADT/SmallVector.h>

#include <cstring>

#include "sim/async.h"
#include "sim/step.h"
#include "sim/tensor_map.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kBulkUnit = 16;
constexpr uint32_t kTensorMapAlignment = 64;
constexpr uint32_t kBoxAlignment = 128;

using UniformRun = llvm::SmallVector<uint32_t, 8>;

/// What one instruction moves.
struct Transfer {
  struct Piece {
    uint8_t* to;
    const uint8_t* from;  ///< Null for zeros.
  };

  void land() const {
    for (const Piece& piece : pieces) {
      if (piece.from == nullptr) {
        std::memset(piece.to, 0, pieceBytes);
      } else if (reduction != nullptr) {
        reduceInto(*reduction, element, {piece.to, pieceBytes}, piece.from);
      } else {
        std::memmove(piece.to, piece.from, pieceBytes);
      }
    }
  }

  uint32_t pieceBytes = 0;
  const Op* reduction = nullptr;
  Element element;
  std::vector<Piece> pieces;
};

UniformRun uniformRun(const Step& step, size_t index) {
  const Operand& operand = step.op.value(index);
  UniformRun run(operand.width);
  for (size_t word = 0; word < run.size() && operand.reg != mercury::kURZ; ++word) {
    run[word] = step.warp.uniformRegisters.at(operand.reg + word);
  }
  return run;
}

uint64_t wideValue(const Step& step, size_t index) { return step.uniformPair(step.op.value(index).reg); }

uint8_t* locateGlobal(const Step& step, uint64_t address, uint32_t size, uint32_t alignment, bool write) {
  if (address % alignment != 0) {
    throw Stop{FaultKind::BadAddress, fmt::format("{:#x} is misaligned for {} bytes", address, alignment)};
  }
  return step.device.memory.locate(address, size, write, kLaneCount);
}

uint8_t* locateShared(const Step& step, uint32_t address, uint32_t size, uint32_t alignment) {
  return step.warp.block.cluster.locate(address, size, alignment, kLaneCount);
}

/// Keeps the operands whose effect is not modelled, so that a comparison of two cubins still sees them. Shared
/// addresses are left out: each compiler may lay its variables out in its own way.
void noteRequest(const Step& step, std::span<const uint32_t> words, size_t firstSource) {
  std::string text(spelling(step.op.instruction.mnemonic));
  for (const Mod mod : step.op.instruction.mods) text += fmt::format(".{}", spelling(mod));
  text += fmt::format(" {:#x}", fmt::join(words, " "));
  for (size_t index = firstSource; index < step.op.valueCount; ++index) {
    const UniformRun run = uniformRun(step, index);
    text += fmt::format(" [{:#x}]", fmt::join(run.begin(), run.end(), " "));
  }
  step.device.requests.insert(text);
}

/// Fills shared memory, in each block that a multicast names, and then counts the bytes at that block's mbarrier.
void fillShared(const Step& step, const UniformRun& places, uint32_t blockMask,
                llvm::function_ref<Transfer(uint32_t)> transferTo) {
  const auto send = [&](uint32_t destination, uint32_t mbarrier) {
    uint8_t* object = locateShared(step, mbarrier, sizeof(uint64_t), sizeof(uint64_t));
    Transfer transfer = transferTo(destination);
    for (const Transfer::Piece& piece : transfer.pieces) {
      if (transfer.reduction == nullptr) step.device.fillWithGarbage(piece.to, transfer.pieceBytes);
    }
    step.warp.block.cluster.signals.defer(object, [object, transfer = std::move(transfer)] {
      transfer.land();
      updateMbarrier(object, {.transactions = -static_cast<int32_t>(transfer.pieces.size() * transfer.pieceBytes)});
    });
  };
  if (!step.has(Mod::MULTICAST)) {
    if (blockMask != 0) unmodelled("a mask of blocks without a multicast");
    return send(places[0], places[1]);
  }
  forLanes(blockMask, [&](uint32_t rank) {
    send(rank * kWindowBytes + places[0] % kWindowBytes, rank * kWindowBytes + places[1] % kWindowBytes);
  });
}

void fillGlobal(const Step& step, Transfer transfer) {
  step.warp.bulkCopies.add([transfer = std::move(transfer)] { transfer.land(); });
}

Element bulkElement(const Op& op) {
  if (op.has(Mod::F16) || op.has(Mod::BF16)) return {2, op.has(Mod::F16) ? &kF16 : &kBF16};
  if (op.has(Mod::F32)) return {4, &kF32};
  if (op.has(Mod::F64)) return {8, &kF64};
  return {op.has(Mod::U64) || op.has(Mod::S64) ? 8U : 4U, nullptr, op.has(Mod::S32) || op.has(Mod::S64)};
}

/// The operands are the destination, the source, a word with the size and the mask of blocks, and a policy.
void copyBulk(Step& step) {
  const bool toGlobal = step.op.find({Mod::G, Mod::S}) == Mod::G;
  const bool fromGlobal = step.op.find({Mod::G, Mod::S}, 1) == Mod::G;
  const uint32_t sizeAndMask = uniformRun(step, 2).front();
  const uint64_t source = fromGlobal ? wideValue(step, 1) : uniformRun(step, 1).front();
  if (step.op.valueCount > 3) noteRequest(step, uniformRun(step, toGlobal ? 0 : 1), 2);
  const auto locate = [&](bool global, uint64_t address, bool write) {
    return global ? locateGlobal(step, address, kBulkUnit, kBulkUnit, write)
                  : locateShared(step, static_cast<uint32_t>(address), kBulkUnit, kBulkUnit);
  };
  const auto transferTo = [&](uint64_t destination) {
    const bool reduces = step.op.instruction.mnemonic == Mnemonic::UBLKRED;
    Transfer transfer = {kBulkUnit, reduces ? &step.op : nullptr, bulkElement(step.op)};
    for (uint32_t at = 0; at < (sizeAndMask & 0xffff) * kBulkUnit; at += kBulkUnit) {
      transfer.pieces.push_back({locate(toGlobal, destination + at, true), locate(fromGlobal, source + at, false)});
    }
    return transfer;
  };
  if (!toGlobal) return fillShared(step, uniformRun(step, 0), sizeAndMask >> 16, transferTo);
  if (sizeAndMask >> 16 != 0) unmodelled("a mask of blocks without a multicast");
  fillGlobal(step, transferTo(wideValue(step, 0)));
}

/// The operands are the shared address, a load's mbarrier and the coordinates in one run; the map; a word with a load's
/// im2col offsets and mask of blocks; and a policy. An im2col copy moves the box that a tiled one would.
void copyTensor(Step& step) {
  const Mnemonic mnemonic = step.op.instruction.mnemonic;
  const bool loads = mnemonic == Mnemonic::UTMALDG;
  const UniformRun run = uniformRun(step, 0);
  const std::span<const uint32_t> corner = std::span(run).subspan(loads ? 2 : 1);
  const TensorMap map(locateGlobal(step, wideValue(step, 1), target::tensor_map::kBytes, kTensorMapAlignment, false),
                      corner.size());
  if (step.op.valueCount > 2 || step.has(Mod::IM2COL)) noteRequest(step, corner, 1);
  const uint32_t size = map.element().bytes;
  const auto transferWith = [&](uint32_t shared) {
    locateShared(step, shared, size, kBoxAlignment);
    Transfer transfer = {size, mnemonic == Mnemonic::UTMAREDG ? &step.op : nullptr, map.element()};
    for (const std::optional<uint64_t> address : map.box(corner)) {
      uint8_t* near = locateShared(step, map.swizzled(std::exchange(shared, shared + size)), size, size);
      uint8_t* far = address ? locateGlobal(step, *address, size, size, !loads) : nullptr;
      if (loads || far != nullptr) transfer.pieces.push_back({loads ? near : far, loads ? far : near});
    }
    return transfer;
  };
  if (!loads) return fillGlobal(step, transferWith(run[0]));
  const bool hasExtras = step.has(Mod::MULTICAST) || step.has(Mod::IM2COL);
  fillShared(step, run, hasExtras ? uniformRun(step, 2).front() >> 16 : 0, transferWith);
}

void adviseCopyEngine(Step& step) { noteRequest(step, {}, 0); }

void commitBulkCopies(Step& step) { step.warp.bulkCopies.commit(step.op.instruction.control.readScoreboard); }

constexpr auto kBulkCopySemantics = std::to_array<Semantics>({
    {Mnemonic::UBLKCP, copyBulk, "G S MULTICAST", Unit::Other},
    {Mnemonic::UBLKRED, copyBulk, "G S ADD MIN MAX INC DEC AND OR XOR S32 U64 S64 F16 BF16 F32 F64 RN", Unit::Other},
    {Mnemonic::UTMALDG, copyTensor, "1D 2D 3D 4D 5D IM2COL MULTICAST", Unit::Other},
    {Mnemonic::UTMASTG, copyTensor, "1D 2D 3D 4D 5D IM2COL", Unit::Other},
    {Mnemonic::UTMAREDG, copyTensor, "1D 2D 3D 4D 5D IM2COL ADD MIN MAX INC DEC AND OR XOR", Unit::Other},
    {Mnemonic::UBLKPF, adviseCopyEngine, "L2", Unit::Other},
    {Mnemonic::UTMAPF, adviseCopyEngine, "L2 1D 2D 3D 4D 5D IM2COL", Unit::Other},
    {Mnemonic::UTMACCTL, adviseCopyEngine, "IV PF", Unit::Other},
    {Mnemonic::UTMACMDFLUSH, commitBulkCopies, "", Unit::Other},
});

}  // namespace

std::span<const Semantics> bulkCopySemantics() { return kBulkCopySemantics; }

}  // namespace ptxng::sim
