#include <algorithm>

#include "opt/passes.h"

namespace ptxng::opt {

void markColdBlocks(ori::Function& fn) {
  if (!fn.mayContain(ori::Opcode::BPT)) return;
  const auto isCold = [&](ori::BlockId block) { return fn.blocks[block].cold; };
  const auto traps = [](const ori::Instr* instr) { return instr->opcode == ori::Opcode::BPT && !instr->isGuarded(); };
  for (size_t index = fn.blocks.size(); index-- > 1;) {
    ori::Block& block = fn.blocks[ori::BlockId(index)];
    block.cold |=
        std::ranges::any_of(block.instrs, traps) || (!block.succs.empty() && std::ranges::all_of(block.succs, isCold));
  }
}

void markRetriesCold(ori::Function& fn) {
  if (!fn.mayContain(ori::Opcode::SYNCS_BASIC)) return;
  const auto tests = [](const ori::Block& block) {
    return std::ranges::any_of(block.instrs,
                               [](const ori::Instr* instr) { return instr->mods.has(ori::Mod::PHASECHK); });
  };
  // A loop's entry and its back edge may each have a block of their own.
  const auto skipEdgeBlock = [&](ori::BlockId id) {
    const ori::Block& block = fn.blocks[id];
    return block.instrs.size() == 1 && block.succs.size() == 1 ? block.succs.front() : id;
  };
  for (const ori::Block& first : fn.blocks) {
    if (first.succs.size() != 2 || !tests(first)) continue;
    for (const size_t edge : {0, 1}) {
      const ori::BlockId loop = skipEdgeBlock(first.succs[edge]);
      ori::Block& retry = fn.blocks[loop];
      const auto leadsTo = [&](ori::BlockId target) {
        return std::ranges::any_of(retry.succs, [&](ori::BlockId succ) { return skipEdgeBlock(succ) == target; });
      };
      constexpr size_t kLongestRetry = 10;
      if (&retry == &first || retry.instrs.size() > kLongestRetry || !tests(retry) || !leadsTo(loop) ||
          !leadsTo(skipEdgeBlock(first.succs[1 - edge])))
        continue;
      retry.cold = fn.blocks[first.succs[edge]].cold = true;
    }
  }
}

void spreadColdness(ori::Function& fn) {
  for (size_t index = 1; index < fn.blocks.size(); ++index) {
    ori::Block& block = fn.blocks[ori::BlockId(index)];
    block.cold |= std::ranges::all_of(block.preds,
                                      [&](ori::BlockId pred) { return pred.index() >= index || fn.blocks[pred].cold; });
  }
}

}  // namespace ptxng::opt
