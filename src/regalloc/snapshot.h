#pragma once

#include <vector>

#include "ori/function.h"

namespace ptxng::regalloc {

/// The blocks, values and operands of a function as they once were.
class Snapshot {
 public:
  explicit Snapshot(const ori::Function& fn);
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  /// Their instructions are the function's own, which may have changed since.
  const IdMap<ori::BlockId, ori::Block>& blocks() const { return blocks_; }
  /// Copies of the block's instructions.
  std::span<const ori::Instr> instrs(ori::BlockId block) const {
    return {instrs_.data() + firstInstr_[block], blocks_[block].instrs.size()};
  }
  const IdMap<ori::ValueId, ori::ValueInfo>& values() const { return values_; }

  /// Undoes added and removed instructions and changed operands. No instruction may have been reshaped.
  void restore(ori::Function& fn) const;

 private:
  IdMap<ori::BlockId, ori::Block> blocks_;
  IdMap<ori::ValueId, ori::ValueInfo> values_;
  IdMap<ori::BlockId, uint32_t> firstInstr_;
  std::vector<ori::Instr> instrs_;
  std::vector<ori::Operand> slots_;
};

}  // namespace ptxng::regalloc
