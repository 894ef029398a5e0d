#pragma once

#include "ori/function.h"
#include "ori/slot_map.h"

namespace ptxng::analysis {

bool isSameForBlock(const ori::Function& fn, ori::Operand specialRegister);

/// What all threads of a block do alike. It needs no convergence barriers, so it can be asked before they are placed.
class BlockUniformity {
 public:
  explicit BlockUniformity(const ori::Function& fn);

  bool isUniform(ori::Operand operand) const { return !operand.isUndef() && varies_[operand] == 0; }
  /// Whether the threads that have not exited all run it, equally often and in the same order as others of its kind.
  bool isRunByAll(ori::BlockId block) const { return apart_[block] == 0; }

 private:
  bool settleOnce();
  void visit(const ori::Instr& instr, bool pathsMeet);

  const ori::Function& fn_;
  ori::SlotMap<uint8_t> varies_;
  IdMap<ori::BlockId, uint8_t> apart_;
  /// For the header of a loop that threads leave at different times, the index after its last block.
  IdMap<ori::BlockId, uint32_t> unevenUntil_;
};

}  // namespace ptxng::analysis
