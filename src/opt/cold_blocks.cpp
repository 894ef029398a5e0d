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

}  // namespace ptxng::opt
