// Chooses a register for each web.
#pragma once

#include <vector>

#include "regalloc/occupancy.h"
#include "regalloc/webs.h"

namespace ptxng::regalloc {

/// From `start`, which lies between two instructions, a split web is in `reg`.
struct Piece {
  Position start;
  uint32_t reg;
};

/// A split web changes registers before the instruction that reads at `position`. If `successor` is valid, it does so
/// on the edge that leads there from the block that ends at `position`.
struct Move {
  Position position;
  ori::BlockId successor;
  ori::Operand to;
  ori::Operand from;
};

/// The registers of one file's webs.
struct FileAssignment {
  static constexpr uint32_t kUnassigned = ~0U;
  /// Added to an index into `splits`.
  static constexpr uint32_t kSplit = 1U << 31;

  std::vector<uint32_t> registers;  ///< By the number of a web that leads others.
  std::vector<std::vector<Piece>> splits;
  std::vector<Move> moves;
  uint64_t moveCost = 0;  ///< The moves, weighted by `Webs::frequency`.
  Occupancy occupancy;
  uint32_t count = 0;  ///< One more than the highest register taken.

  uint32_t registerAt(WebId leader, Position position) const {
    const uint32_t reg = registers[leader.index()];
    return reg < kSplit ? reg : registerOfSplit(reg, position);
  }
  uint32_t registerOfSplit(uint32_t reg, Position position) const;
};

using Assignment = PerFile<FileAssignment>;

/// The registers of any 64 at which a run may start.
constexpr uint64_t alignedBases(size_t width) {
  const uint32_t alignment = alignmentOfRun(width);
  return 0x0101010101010101 * uint64_t{alignment == 1 ? 0xffU : alignment == 2 ? 0x55U : alignment == 4 ? 0x11U : 1U};
}

/// The registers among the first 64 that no web may have.
constexpr uint64_t reservedRegisters(ori::RegFile file) {
  if (file == ori::RegFile::Gpr) return uint64_t{1} << target::kStackPointer;
  // ptxas never names the uniform registers below the descriptor, so the driver may have a use for them.
  if (file != ori::RegFile::UGpr) return 0;
  return ((uint64_t{1} << (ori::kDescriptorRegister + 2)) - 1) | uint64_t{1} << ori::kUniformScratchRegister;
}

/// How many registers of `file` the function may name, reserved ones included.
uint32_t registersAvailable(const ori::Function& fn, ori::RegFile file);

/// Packs the webs of every file. One that does not fit has only a `count`, which exceeds what is available.
Assignment assignRegisters(const ori::Function& fn, const analysis::Loops& loops, const Webs& webs);

}  // namespace ptxng::regalloc
