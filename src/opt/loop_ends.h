#pragma once

#include <algorithm>

#include "ori/function.h"

namespace ptxng::opt {

/// Where the cycles lie in the order of the blocks. It is a guide to what is worth keeping in a register, and no proof.
class LoopEnds {
 public:
  explicit LoopEnds(const ori::Function& fn) : endsBefore_(fn.blocks.size()), inLoop_(fn.blocks.size()) {
    ori::BlockId earliest;
    for (size_t index = fn.blocks.size(); index-- > 0;) {
      for (const ori::BlockId succ : fn.blocks[ori::BlockId(index)].succs) earliest = std::min(earliest, succ);
      inLoop_[index] = earliest.index() <= index ? 1 : 0;
    }
    for (size_t index = 1; index < fn.blocks.size(); ++index)
      endsBefore_[index] = endsBefore_[index - 1] + (inLoop_[index - 1] > inLoop_[index] ? 1 : 0);
  }

  bool inLoop(ori::BlockId block) const { return inLoop_[block.index()] != 0; }
  /// Whether `later` is outside loops, and one ends between the two.
  bool liesPastLoop(ori::BlockId earlier, ori::BlockId later) const {
    return !inLoop(later) && endsBefore_[later.index()] > endsBefore_[earlier.index()];
  }

 private:
  std::vector<uint32_t> endsBefore_;
  std::vector<uint8_t> inLoop_;
};

/// A load from a fixed place in a constant bank.
inline bool readsBankOnly(const ori::Instr& instr) {
  return instr.is(ori::Opcode::LDC) && !instr.isGuarded() && instr.use(1).is(0) && instr.defCount <= 2 &&
         std::ranges::all_of(instr.defs(), &ori::Operand::isValue);
}

}  // namespace ptxng::opt
