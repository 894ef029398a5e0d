#include "analysis/liveness.h"

#include <numeric>
#include <utility>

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

Liveness::Liveness(const ori::Function& fn) : home_(findHomes(fn)), starts_(2 * fn.blocks.size() + 1) {
  // The uses of a value outside its block form a chain, which index 0 ends.
  struct Use {
    BlockId block;
    uint32_t next = 0;
    bool atEnd = false;
  };
  std::vector<Use> uses(1);
  IdMap<ValueId, uint32_t> firstUse(fn.values.size());
  const auto addUse = [&](ValueId value, BlockId block, bool atEnd) {
    uses.push_back({block, firstUse[value], atEnd});
    firstUse[value] = uses.size() - 1;
  };
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId block(index);
    for (const Instr* instr : fn.blocks[block].instrs) {
      const std::span<Operand> inputs = instr->inputs();
      for (size_t slot = 0; slot < inputs.size(); ++slot) {
        if (!inputs[slot].isValue()) continue;
        const ValueId value = inputs[slot].value();
        if (instr->isPhi()) {
          addUse(value, fn.blocks[block].preds[slot], true);
        } else if (home_[value] != block) {
          addUse(value, block, false);
        }
      }
    }
  }

  // One value at a time climbs from its uses to its definition, so the last entry of a list says if it has been there.
  std::vector<std::pair<uint32_t, ValueId>> entries;
  std::vector<ValueId> last(starts_.size());
  const auto insert = [&](uint32_t list, ValueId value) {
    if (std::exchange(last[list], value) == value) return false;
    entries.emplace_back(list, value);
    ++starts_[list];
    return true;
  };
  std::vector<BlockId> pending;
  for (size_t index = fn.values.size(); index-- > 0;) {
    const ValueId value(index);
    for (uint32_t use = firstUse[value]; use != 0; use = uses[use].next) {
      if (uses[use].atEnd) insert(2 * uses[use].block.index() + 1, value);
      pending.push_back(uses[use].block);
    }
    while (!pending.empty()) {
      const BlockId block = pending.back();
      pending.pop_back();
      if (block == home_[value] || !insert(2 * block.index(), value)) continue;
      for (const BlockId pred : fn.blocks[block].preds) {
        if (insert(2 * pred.index() + 1, value)) pending.push_back(pred);
      }
    }
  }

  // Each list is filled from its end.
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  values_.resize(entries.size());
  for (const auto& [list, value] : entries) values_[--starts_[list]] = value;
}

}  // namespace ptxng::analysis
