// A block's tensor memory, and the work that the tensor cores do on it.
#pragma once

#include <llvm/ADT/SmallVector.h>

#include <vector>

#include "sim/async.h"

namespace ptxng::sim {

struct Block;
class Device;
class SharedMatrix;

class TensorMemory {
 public:
  static constexpr uint32_t kLanes = 128;
  static constexpr uint32_t kColumns = 512;
  static constexpr uint32_t kUnitColumns = 32;

  /// `address` has a lane in its upper half and a column in its lower. Throws `Stop` unless the cell is allocated.
  uint32_t& at(uint32_t address, uint32_t lane, uint32_t column);
  /// The units of this mask, which hold garbage.
  void take(Device& device, uint32_t mask);

  uint32_t takenUnits = 0;
  bool relinquished = false;
  /// Products, copies and shifts that this block has started. They run in order, once a commit's signal is due.
  WorkGroups work;

 private:
  std::vector<uint32_t> cells_;
};

/// What the driver's fragment does before a kernel that allocates.
void prepareTensorBooks(Block& block);
/// The blocks that an instruction works on: its own, or both of the pair.
llvm::SmallVector<Block*, 2> blocksOf(const Step& step);
/// Throws `Stop` for the layouts that only tcgen05 has.
SharedMatrix describedMatrix(const Block& block, uint64_t descriptor, bool transposed, uint32_t elementBytes);
/// Element `index` of a line of 4 or 6 bits each, where 16 of them are padded to 16 bytes.
uint32_t paddedElement(const SharedMatrix& bytes, uint32_t line, uint32_t index, uint32_t bits);
/// Moves 8 columns of 31 lanes to the lane before.
void shiftLanes(TensorMemory& memory, uint32_t address, uint32_t firstLane);
void startTensorProduct(Step& step);

}  // namespace ptxng::sim
