#include "regalloc/snapshot.h"

#include <algorithm>

namespace ptxng::regalloc {

Snapshot::Snapshot(const ori::Function& fn) : blocks_(fn.blocks), values_(fn.values) {
  for (const ori::Block& block : blocks_) {
    firstInstr_.add(instrs_.size());
    for (const ori::Instr* instr : block.instrs) {
      instrs_.push_back(*instr);
      slots_.insert(slots_.end(), instr->slots, &instr->guard() + 1);
    }
  }
  ori::Operand* next = slots_.data();
  for (ori::Instr& instr : instrs_) {
    instr.slots = next;
    next = &instr.guard() + 1;
  }
}

void Snapshot::restore(ori::Function& fn) const {
  fn.blocks = blocks_;
  fn.values = values_;
  const ori::Instr* saved = instrs_.data();
  for (const ori::Block& block : blocks_) {
    for (ori::Instr* instr : block.instrs) {
      std::copy(saved->slots, &saved->guard() + 1, instr->slots);
      ++saved;
    }
  }
}

}  // namespace ptxng::regalloc
