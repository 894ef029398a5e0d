// Bulk and tensor copies. Each runs once for its warp, and reads and writes its data as late as the waits allow.
#include "sim/bulk_copy.h"

#include <fmt/format.h>
#include <llvm/ADT/STLExtras.h>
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
      } else if (storedBytes) {
        forLanes(*storedBytes, [&](uint32_t byte) { piece.to[byte] = piece.from[byte]; });
      } else {
        std::memmove(piece.to, piece.from, pieceBytes);
      }
    }
  }

  uint32_t pieceBytes = 0;
  const Op* reduction = nullptr;
  Element element;
  std::vector<Piece> pieces;
  std::optional<uint32_t> storedBytes;  ///< A bit for each byte of a piece.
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
void fillShared(const Step& step, const UniformRun& places, uint32_t blockMask, bool multicasts,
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
  if (!multicasts) {
    if (blockMask != 0) unmodelled("a mask of blocks without a multicast");
    return send(places[0], places[1]);
  }
  forLanes(blockMask, [&](uint32_t rank) {
    // One block of each pair gets the signals of both.
    const uint32_t signalled = step.has(Mod::N2CTA) ? (rank & ~1U) | (places[1] / kWindowBytes & 1) : rank;
    send(rank * kWindowBytes + places[0] % kWindowBytes, signalled * kWindowBytes + places[1] % kWindowBytes);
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

struct RangeStart {
  uint64_t address;
  bool global;
};

Transfer rangeTransfer(const Step& step, RangeStart to, RangeStart from, uint32_t units) {
  const auto locate = [&](RangeStart start, uint32_t offset, bool write) {
    return start.global ? locateGlobal(step, start.address + offset, kBulkUnit, kBulkUnit, write)
                        : locateShared(step, static_cast<uint32_t>(start.address + offset), kBulkUnit, kBulkUnit);
  };
  Transfer transfer = {kBulkUnit, step.op.instruction.mnemonic == Mnemonic::UBLKRED ? &step.op : nullptr,
                       bulkElement(step.op)};
  for (uint32_t unit = 0; unit < units; ++unit)
    transfer.pieces.push_back({locate(to, unit * kBulkUnit, true), locate(from, unit * kBulkUnit, false)});
  return transfer;
}

/// The operands are the destination, the source, a word with the size and the mask of blocks, and a policy.
void copyBulk(Step& step) {
  const bool toGlobal = step.op.find({Mod::G, Mod::S}) == Mod::G;
  const bool fromGlobal = step.op.find({Mod::G, Mod::S}, 1) == Mod::G;
  const uint32_t sizeAndMask = uniformRun(step, 2).front();
  const uint64_t source = fromGlobal ? wideValue(step, 1) : uniformRun(step, 1).front();
  if (step.op.valueCount > 3) noteRequest(step, uniformRun(step, toGlobal ? 0 : 1), 2);
  const auto transferTo = [&](uint64_t destination) {
    return rangeTransfer(step, {destination, toGlobal}, {source, fromGlobal}, sizeAndMask & 0xffff);
  };
  if (!toGlobal) return fillShared(step, uniformRun(step, 0), sizeAndMask >> 16, step.has(Mod::MULTICAST), transferTo);
  Transfer transfer = transferTo(wideValue(step, 0));
  if (step.has(Mod::DST_G_BYTE_MASK)) transfer.storedBytes = sizeAndMask >> 16;
  if (sizeAndMask >> 16 != 0 && !transfer.storedBytes) unmodelled("a mask of blocks without a multicast");
  fillGlobal(step, std::move(transfer));
}

/// The operands are the address, the value and the number of 8 bytes.
void clearShared(Step& step) {
  if (step.op.value(1).reg != mercury::kURZ) unmodelled("this form");
  const Operand& place = step.op.value(0);
  const uint32_t bytes = 8 * std::min<uint32_t>(uniformRun(step, 2).front(), kWindowBytes);
  if (bytes != 0)
    std::memset(locateShared(step, step.warp.uniformRegisters[place.ureg] + place.value, bytes, 8), 0, bytes);
}

/// With four rows the coordinates are a column and each row.
Transfer boxTransfer(const Step& step, uint64_t mapAddress, std::span<const uint32_t> corner, uint32_t shared,
                     bool loads) {
  const bool fourRows = step.has(Mod::GATHER4) || step.has(Mod::SCATTER4);
  const TensorMap map(locateGlobal(step, mapAddress, target::tensor_map::kBytes, kTensorMapAlignment, false),
                      fourRows ? 2 : corner.size());
  std::vector<std::optional<uint64_t>> addresses;
  if (!fourRows) addresses = map.box(corner);
  for (const uint32_t row : corner.last(fourRows ? 4 : 0))
    llvm::append_range(addresses, map.box(std::array{corner[0], row}));
  const uint32_t size = map.element().bytes;
  locateShared(step, shared, size, kBoxAlignment);
  Transfer transfer = {size, step.op.instruction.mnemonic == Mnemonic::UTMAREDG ? &step.op : nullptr, map.element()};
  for (const std::optional<uint64_t> address : addresses) {
    uint8_t* near = locateShared(step, map.swizzled(std::exchange(shared, shared + size)), size, size);
    uint8_t* far = address ? locateGlobal(step, *address, size, size, !loads) : nullptr;
    if (loads || far != nullptr) transfer.pieces.push_back({loads ? near : far, loads ? far : near});
  }
  return transfer;
}

/// The operands are the shared address, a load's mbarrier and the coordinates in one run; the map; a word with a load's
/// im2col offsets and mask of blocks; and a policy. An im2col copy moves the box that a tiled one would.
void copyTensor(Step& step) {
  const bool loads = step.op.instruction.mnemonic == Mnemonic::UTMALDG;
  const UniformRun run = uniformRun(step, 0);
  const std::span<const uint32_t> corner = std::span(run).subspan(loads ? 2 : 1);
  if (step.op.valueCount > 2 || step.has(Mod::IM2COL)) noteRequest(step, corner, 1);
  const auto transferWith = [&](uint32_t shared) {
    return boxTransfer(step, wideValue(step, 1), corner, shared, loads);
  };
  if (!loads) return fillGlobal(step, transferWith(run[0]));
  const bool hasExtras = step.op.find({Mod::MULTICAST, Mod::IM2COL, Mod::W, Mod::W128}) != Mod::None;
  fillShared(step, run, hasExtras ? uniformRun(step, 2).front() >> 16 : 0, step.has(Mod::MULTICAST), transferWith);
}

void adviseCopyEngine(Step& step) { noteRequest(step, {}, 0); }

void commitBulkCopies(Step& step) { step.warp.bulkCopies.commit(step.op.instruction.control.readScoreboard); }

constexpr auto kBulkCopySemantics = std::to_array<Semantics>({
    {Mnemonic::UBLKCP, copyBulk, "G S MULTICAST DST_G_BYTE_MASK", Unit::Other},
    {Mnemonic::UMEMSETS, clearShared, "64", Unit::Other},
    {Mnemonic::UBLKRED, copyBulk, "G S ADD MIN MAX INC DEC AND OR XOR S32 U64 S64 F16 BF16 F32 F64 RN", Unit::Other},
    {Mnemonic::UTMALDG, copyTensor, "1D 2D 3D 4D 5D IM2COL W W128 GATHER4 MULTICAST 2CTA", Unit::Other},
    {Mnemonic::UTMASTG, copyTensor, "1D 2D 3D 4D 5D IM2COL SCATTER4", Unit::Other},
    {Mnemonic::UTMAREDG, copyTensor, "1D 2D 3D 4D 5D IM2COL ADD MIN MAX INC DEC AND OR XOR", Unit::Other},
    {Mnemonic::UBLKPF, adviseCopyEngine, "L2", Unit::Other},
    {Mnemonic::UTMAPF, adviseCopyEngine, "L2 1D 2D 3D 4D 5D IM2COL W W128 GATHER4", Unit::Other},
    {Mnemonic::UTMACCTL, adviseCopyEngine, "IV PF", Unit::Other},
    {Mnemonic::UTMACMDFLUSH, commitBulkCopies, "", Unit::Other},
});

}  // namespace

/// The arguments are those of the PTX instruction, with room for five coordinates and three offsets.
bool copyInDriver(const Step& step, std::string_view name, llvm::function_ref<uint32_t(uint32_t)> reg,
                  llvm::function_ref<uint32_t(uint32_t)> stack) {
  llvm::StringRef mode = name;
  if (!mode.consume_front("__cuda_syscall_cp_async_bulk_")) return false;
  const bool multicasts = mode.ends_with("multicast");
  const bool tensor = mode.consume_front("tensor_");
  const uint32_t rank = tensor && !mode.empty() ? std::min<uint32_t>(mode[0] - '0', target::tensor_map::kMaxRank) : 0;
  const uint64_t source = llvm::Make_64(reg(7), reg(6));
  UniformRun corner;
  for (uint32_t axis = 0; axis < rank; ++axis) corner.push_back(reg(8 + axis));
  const bool unrolls = mode.contains("im2col");
  std::string request = fmt::format("{} {:#x} {:#x}", name, tensor ? stack(unrolls ? 8 : 0) : reg(12),
                                    tensor ? stack(unrolls ? 12 : 4) : reg(13));
  for (uint32_t axis = 0; unrolls && axis + 2 < rank; ++axis)
    request += fmt::format(" {}", stack(axis / 2 * 4) >> axis % 2 * 16 & 0xffff);
  step.device.requests.insert(request);
  fillShared(step, {reg(4), reg(tensor ? 14 : 10)}, multicasts ? reg(tensor ? 13 : 9) : 0, multicasts,
             [&](uint32_t shared) {
               return tensor ? boxTransfer(step, source, corner, shared, true)
                             : rangeTransfer(step, {shared, false}, {source, true}, reg(8) / kBulkUnit);
             });
  return true;
}

std::span<const Semantics> bulkCopySemantics() { return kBulkCopySemantics; }

}  // namespace ptxng::sim
