// Allocating tensor memory, and moving data to and from it. Each access happens as late as the waits allow.
#include "sim/tensor_memory.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/MathExtras.h>

#include <cstring>

#include "cubin/tensor_memory.h"
#include "sim/shared_matrix.h"
#include "sim/step.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kUnitCount = TensorMemory::kColumns / TensorMemory::kUnitColumns;

uint32_t uniformWord(const Step& step, size_t index) { return step.warp.uniformRegisters[step.op.value(index).reg]; }

uint32_t cellAddress(const Step& step) {
  const Operand& place = step.op.value(0);
  return step.warp.uniformRegisters[place.ureg] + static_cast<uint32_t>(place.value);
}

/// The search starts at the top, so that no code gets away with taking its columns to start at 0.
void findUnits(Step& step) {
  const uint32_t count = uniformWord(step, 0);
  if (!std::has_single_bit(count) || count > kUnitCount) unmodelled(fmt::format("an allocation of {} units", count));
  const llvm::SmallVector<Block*, 2> blocks = blocksOf(step);
  uint32_t taken = 0;
  for (const Block* block : blocks) taken |= block->tensorMemory.takenUnits;
  if (step.warp.block.tensorMemory.relinquished) throw Stop{FaultKind::BadCode, "the block may no longer allocate"};
  uint32_t first = kUnitCount - count;
  const auto mask = [&] { return llvm::maskTrailingOnes<uint32_t>(count) << first; };
  while (first != 0 && (taken & mask()) != 0) first -= count;
  const bool found = (taken & mask()) == 0;
  for (Block* block : blocks) block->tensorMemory.take(step.device, found ? mask() : 0);
  step.compute([&](uint32_t) { return found ? first : static_cast<uint32_t>(step.device.garbage.next()); });
  step.writePredicate(0, found ? kAllLanes : 0);
}

void changeUnits(Step& step) {
  if (step.has(Mod::FIND_AND_SET)) return findUnits(step);
  step.warp.block.tensorMemory.takenUnits &= uniformWord(step, 0);
}

void returnPermit(Step& step) {
  if (step.op.value(0).value != cubin::partition::kPermit) unmodelled("this count");
  step.warp.block.tensorMemory.relinquished = true;
}

/// Where a load or store finds each register of each thread.
class Tile {
 public:
  explicit Tile(const Step& step) : op_(step.op), memory_(step.warp.block.tensorMemory), address_(cellAddress(step)) {
    if (step.lanes != step.warp.alive) throw Stop{FaultKind::AbsentLane, "the warp reaches tensor memory in pieces"};
    const uint32_t lanes = op_.find({Mod::N16dp64bit, Mod::N16dp128bit, Mod::N16dp256bit, Mod::N16dp32bit_t0_t15,
                                     Mod::N16dp32bit_t16_t31}) == Mod::None
                               ? 32
                               : 16;
    if ((address_ >> 16) / kLaneCount != step.warp.index % 4 || (address_ >> 16) % lanes != 0)
      throw Stop{FaultKind::BadAddress, fmt::format("{:#x} is not in the warp's part of tensor memory", address_)};
  }

  LaneMask threads() const {
    return op_.has(Mod::N16dp32bit_t0_t15) ? 0xffff : op_.has(Mod::N16dp32bit_t16_t31) ? 0xffff0000 : kAllLanes;
  }
  uint32_t read(uint32_t thread, uint32_t word) const {
    return isPacked() ? (cell(thread, word, 0) & 0xffff) | cell(thread, word, 1) << 16 : cell(thread, word, 0);
  }
  void write(uint32_t thread, uint32_t word, uint32_t value) const {
    cell(thread, word, 0) = isPacked() ? value & 0xffff : value;
    if (isPacked()) cell(thread, word, 1) = value >> 16;
  }

 private:
  bool isPacked() const { return op_.has(Mod::PACK16BIT) || op_.has(Mod::EXPAND16BIT); }

  std::pair<uint32_t, uint32_t> laneAndColumn(uint32_t thread, uint32_t word) const {
    if (op_.has(Mod::N16dp64bit)) return {thread / 4 + thread % 2 * 8, thread / 2 % 2 + word * 2};
    if (op_.has(Mod::N16dp128bit)) return {thread / 4 + word % 2 * 8, thread % 4 + word / 2 * 4};
    if (op_.has(Mod::N16dp256bit)) return {thread / 4 + word / 2 % 2 * 8, thread % 4 * 2 + word % 2 + word / 4 * 8};
    return {threads() == kAllLanes ? thread : thread % 16, word};
  }
  uint32_t& cell(uint32_t thread, uint32_t word, uint32_t half) const {
    const auto [lane, column] = laneAndColumn(thread, word);
    return memory_.at(address_, lane, isPacked() ? 2 * column + half : column);
  }

  const Op& op_;
  TensorMemory& memory_;
  uint32_t address_;
};

uint32_t extremeOf(const Op& op, uint32_t a, uint32_t b) {
  const bool least = op.has(Mod::MIN) || op.has(Mod::MINABS);
  if (op.has(Mod::MINABS) || op.has(Mod::MAXABS))
    return minOrMax(op, kF32, kF32.magnitude(a), kF32.magnitude(b), least, 0);
  if (op.has(Mod::F32)) return minOrMax(op, kF32, a, b, least, 0);
  return (op.has(Mod::S32) ? static_cast<int32_t>(a) < static_cast<int32_t>(b) : a < b) == least ? a : b;
}

void loadTile(Step& step) {
  const Tile tile(step);
  const mercury::Instruction& instruction = step.op.instruction;
  const Operand& data = instruction.defs().back();
  if (data.reg == mercury::kRZ) unmodelled("this form");
  step.written = step.op.liveResults;
  step.warp.tensorLoads.add([=, &op = step.op, &registers = step.warp.registers, lanes = step.lanes] {
    forLanes(lanes & tile.threads(), [&](uint32_t thread) {
      uint32_t extreme = tile.read(thread, 0);
      for (uint32_t word = 0; word < data.width; ++word) {
        registers[data.reg + word][thread] = tile.read(thread, word);
        if (op.has(Mod::STAT)) extreme = extremeOf(op, extreme, tile.read(thread, word));
      }
      if (op.has(Mod::STAT) && (op.liveResults & 1) != 0) registers[op.instruction.def(0).reg][thread] = extreme;
    });
  });
  if (instruction.control.writeScoreboard != mercury::Control::kNoScoreboard)
    step.warp.tensorLoads.commit(instruction.control.writeScoreboard);
}

void storeTile(Step& step) {
  const Tile tile(step);
  const Operand& data = step.op.value(1);
  std::vector<Lanes> words(data.width);
  for (uint32_t word = 0; word < data.width; ++word) words[word] = step.reg(data.reg, word);
  step.warp.tensorStores.add([tile, words = std::move(words), lanes = step.lanes] {
    for (const auto [word, values] : llvm::enumerate(words)) {
      for (uint32_t thread = 0; thread < kLaneCount; ++thread) {
        if (hasLane(lanes & tile.threads(), thread)) tile.write(thread, word, values[thread]);
      }
    }
  });
}

/// The row of the source that a lane gets, if any.
std::optional<uint32_t> sourceRow(const Op& op, uint32_t lane) {
  if (op.has(Mod::N4dp256bit)) return lane % 32 == 0 ? std::optional(lane / 32) : std::nullopt;
  if (op.has(Mod::N2x64dp128bit_lw01_lw23)) return lane / 64 * 32 + lane % 32;
  return lane % (op.has(Mod::N4x32dp128bit) ? 32 : op.has(Mod::N2x64dp128bit_lw02_lw13) ? 64 : TensorMemory::kLanes);
}

void copyFromShared(const Op& op, Block& block, uint32_t address, uint64_t descriptor) {
  const SharedMatrix source = describedMatrix(block, descriptor, false, 1);
  const bool narrow = op.find({Mod::N128dp128bit, Mod::N2x64dp128bit_lw01_lw23, Mod::N2x64dp128bit_lw02_lw13,
                               Mod::N4x32dp128bit}) != Mod::None;
  for (uint32_t lane = 0; lane < TensorMemory::kLanes; ++lane) {
    const std::optional<uint32_t> row = sourceRow(op, lane);
    for (uint32_t byte = 0; row && byte < (narrow ? 16 : 32); ++byte) {
      const uint32_t value = op.has(Mod::U4x16P64)   ? paddedElement(source, *row, byte, 4) << 2
                             : op.has(Mod::U6x16P32) ? paddedElement(source, *row, byte, 6)
                                                     : source.at(*row, byte);
      uint32_t& cell = block.tensorMemory.at(address, lane, byte / 4);
      cell = cell >> 8 | value << 24;
    }
  }
}

void startCopy(Step& step) {
  step.warp.block.tensorMemory.work.add([&op = step.op, blocks = blocksOf(step), address = cellAddress(step),
                                         descriptor = step.uniformPair(step.op.value(1).reg)] {
    for (Block* block : blocks) copyFromShared(op, *block, address, descriptor);
  });
}

void startShift(Step& step) {
  step.warp.block.tensorMemory.work.add([blocks = blocksOf(step), address = cellAddress(step)] {
    for (Block* block : blocks) shiftLanes(block->tensorMemory, address, 0);
  });
}

void commitTensorWork(Step& step) {
  if (uniformWord(step, 1) != 0) unmodelled("this form");
  Block& block = step.warp.block;
  const auto signal = [&](uint32_t address) {
    uint8_t* object = block.cluster.locate(address, sizeof(uint64_t), sizeof(uint64_t), kLaneCount);
    block.cluster.signals.defer(object,
                                [object, &work = block.tensorMemory.work, end = block.tensorMemory.work.added()] {
                                  work.finishUpTo(end);
                                  updateMbarrier(object, {.arrivals = 1});
                                });
  };
  if (!step.has(Mod::MULTICAST)) return signal(uniformWord(step, 0));
  forLanes(uniformWord(step, 2),
           [&](uint32_t rank) { signal(rank * kWindowBytes + uniformWord(step, 0) % kWindowBytes); });
}

constexpr std::string_view kTileModifiers =
    "16dp64bit 16dp128bit 16dp256bit 16dp32bit_t0_t15 16dp32bit_t16_t31 x2 x4 x8 x16 x32 x64 x128 PACK16BIT "
    "EXPAND16BIT "
    "STAT MIN MAX MINABS MAXABS S32 F32 NAN";
constexpr std::string_view kTensorProductModifiers =
    "2CTA WS ASHIFT A_TMEM BLOCK_SCALE BLOCK16 A_KEEP A_REUSE B_KEEP B_REUSE BUFFER1 BUFFER2 BUFFER3";

constexpr auto kTensorMemorySemantics = std::to_array<Semantics>({
    {Mnemonic::UTCATOMSWS, changeUnits, "2CTA FIND_AND_SET ALIGN AND", Unit::Other},
    {Mnemonic::UVIRTCOUNT, returnPermit, "DEALLOC SMPOOL"},
    {Mnemonic::LDTM, loadTile, kTileModifiers, Unit::TensorMemory},
    {Mnemonic::STTM, storeTile, kTileModifiers, Unit::TensorMemory},
    {Mnemonic::UTCCP, startCopy,
     "T S 2CTA 4dp256bit 128dp128bit 2x64dp128bit_lw02_lw13 2x64dp128bit_lw01_lw23 4x32dp128bit U4x16P64 U6x16P32",
     Unit::Other},
    {Mnemonic::UTCSHIFT, startShift, "2CTA DOWN", Unit::Other},
    {Mnemonic::UTCBAR, commitTensorWork, "2CTA MULTICAST", Unit::Other},
    {Mnemonic::UTCHMMA, startTensorProduct, kTensorProductModifiers, Unit::Other},
    {Mnemonic::UTCIMMA, startTensorProduct, kTensorProductModifiers, Unit::Other},
    {Mnemonic::UTCOMMA, startTensorProduct, kTensorProductModifiers, Unit::Other},
    {Mnemonic::UTCQMMA, startTensorProduct, kTensorProductModifiers, Unit::Other},
});

}  // namespace

uint32_t& TensorMemory::at(uint32_t address, uint32_t lane, uint32_t column) {
  lane += address >> 16;
  column += address & 0xffff;
  if (lane >= kLanes || column >= kColumns || (takenUnits >> column / kUnitColumns & 1) == 0)
    throw Stop{FaultKind::BadAddress,
               fmt::format("lane {} of column {} of tensor memory is not allocated", lane, column)};
  return cells_[size_t{column} * kLanes + lane];
}

void TensorMemory::take(Device& device, uint32_t mask) {
  constexpr size_t kUnitCells = size_t{kUnitColumns} * kLanes;
  cells_.resize(kUnitCount * kUnitCells);
  takenUnits |= mask;
  forLanes(mask,
           [&](uint32_t unit) { device.fillWithGarbage(&cells_[unit * kUnitCells], kUnitCells * sizeof(uint32_t)); });
}

/// The even block of a pair has the first turn.
void prepareTensorBooks(Block& block) {
  namespace partition = cubin::partition;
  constexpr uint64_t kOneArrival = uint64_t{0xfffff} << 1 | uint64_t{0xfffff} << 43;
  const std::optional<uint32_t> start = block.cluster.device.tensorBooks;
  if (!start) return;
  uint8_t* books = &block.shared[*start];
  std::memset(books, 0, partition::kBytes);
  llvm::support::endian::write64le(books + partition::kMbarrier, kOneArrival);
  books[partition::kParity] = block.rank % 2 == 0 ? 1 : 0;
}

llvm::SmallVector<Block*, 2> blocksOf(const Step& step) {
  Block& own = step.warp.block;
  if (!step.has(Mod::N2CTA)) return {&own};
  const auto& blocks = own.cluster.blocks;
  if ((own.rank | 1) >= blocks.size() || blocks[own.rank ^ 1]->liveWarps == 0)
    throw Stop{FaultKind::BadLaunch, "the block has no running peer"};
  return {blocks[own.rank & ~1U].get(), blocks[own.rank | 1].get()};
}

SharedMatrix describedMatrix(const Block& block, uint64_t descriptor, bool transposed, uint32_t elementBytes) {
  if ((descriptor >> 46 & 7) != 1)
    throw Stop{FaultKind::BadAddress, fmt::format("{:#x} describes no matrix", descriptor)};
  if ((descriptor >> 52 & 0x3ff) != 0) unmodelled("an absolute leading address, or a swizzle of 32-byte cells,");
  return {block, descriptor, transposed, elementBytes};
}

uint32_t paddedElement(const SharedMatrix& bytes, uint32_t line, uint32_t index, uint32_t bits) {
  const uint32_t bit = index / 16 * 128 + index % 16 * bits;
  return (bytes.at(line, bit / 8) | bytes.at(line, bit / 8 + 1) << 8) >> bit % 8 &
         llvm::maskTrailingOnes<uint32_t>(bits);
}

void shiftLanes(TensorMemory& memory, uint32_t address, uint32_t firstLane) {
  for (uint32_t lane = firstLane; lane + 1 < firstLane + kLaneCount; ++lane) {
    for (uint32_t column = 0; column < 8; ++column)
      memory.at(address, lane, column) = memory.at(address, lane + 1, column);
  }
}

std::span<const Semantics> tensorMemorySemantics() { return kTensorMemorySemantics; }

}  // namespace ptxng::sim
