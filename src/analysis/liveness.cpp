#include "analysis/liveness.h"

#include <algorithm>

namespace ptxng::analysis {

using ori::BlockId;
using ori::Instr;
using ori::Operand;
using ori::ValueId;

IdMap<ValueId, BlockId> findHomes(const ori::Function& fn) {
  IdMap<ValueId, BlockId> homes(fn.values.size());
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    for (const Instr* instr : fn.blocks[BlockId(index)].instrs) {
      for (const Operand def : instr->defs()) {
        if (def.isValue()) homes[def.value()] = BlockId(index);
      }
    }
  }
  return homes;
}

IdMap<ValueId, uint32_t> countUses(const ori::Function& fn) {
  IdMap<ValueId, uint32_t> counts(fn.values.size());
  for (const ori::Block& block : fn.blocks) {
    for (const Instr* instr : block.instrs) {
      for (const Operand input : instr->inputs()) {
        if (input.isValue()) ++counts[input.value()];
      }
    }
  }
  return counts;
}

Liveness::Liveness(const ori::Function& fn) : home_(findHomes(fn)), in_(fn.blocks.size()), out_(fn.blocks.size()) {
  struct Use {
    ValueId value;
    BlockId block;
    bool atEnd;
  };
  std::vector<Use> uses;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId block(index);
    for (const Instr* instr : fn.blocks[block].instrs) {
      const std::span<Operand> inputs = instr->inputs();
      for (size_t slot = 0; slot < inputs.size(); ++slot) {
        if (!inputs[slot].isValue()) continue;
        const ValueId value = inputs[slot].value();
        if (instr->isPhi()) {
          uses.push_back({value, fn.blocks[block].preds[slot], true});
        } else if (home_[value] != block) {
          uses.push_back({value, block, false});
        }
      }
    }
  }
  std::sort(uses.begin(), uses.end(), [](const Use& a, const Use& b) { return a.value < b.value; });

  // One value at a time climbs from its uses to its definition, so the last entry of a list says if it has been there.
  const auto insert = [](std::vector<ValueId>& live, ValueId value) {
    if (!live.empty() && live.back() == value) return false;
    live.push_back(value);
    return true;
  };
  std::vector<BlockId> pending;
  for (const Use& use : uses) {
    if (use.atEnd) insert(out_[use.block], use.value);
    pending.push_back(use.block);
    while (!pending.empty()) {
      const BlockId block = pending.back();
      pending.pop_back();
      if (block == home_[use.value] || !insert(in_[block], use.value)) continue;
      for (const BlockId pred : fn.blocks[block].preds) {
        if (insert(out_[pred], use.value)) pending.push_back(pred);
      }
    }
  }
}

}  // namespace ptxng::analysis
