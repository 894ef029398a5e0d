#include <algorithm>

#include "emit/passes.h"
#include "ori/builder.h"
#include "ori/cfg.h"

namespace ptxng::emit {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Opcode;
using ori::Operand;

bool holdsOnly(const Block& block, Opcode opcode) {
  return block.instrs.size() == 1 && block.terminator().opcode == opcode && !block.terminator().isGuarded();
}

/// Makes branches skip empty blocks, and exit at once where only an exit would follow.
void shortenBranches(ori::Function& fn) {
  IdMap<BlockId, BlockId> destination(fn.blocks.size());
  for (size_t index = fn.blocks.size(); index-- > 0;) {
    const Block& block = fn.blocks[BlockId(index)];
    const BlockId next = holdsOnly(block, Opcode::BRA) ? block.succs.front() : BlockId(index);
    destination[BlockId(index)] = next.index() > index ? destination[next] : next;
  }
  for (Block& block : fn.blocks) {
    if (block.terminator().opcode != Opcode::BRA) continue;
    for (BlockId& succ : block.succs) succ = destination[succ];
  }
  for (Block& block : fn.blocks) {
    Instr& branch = block.terminator();
    if (branch.opcode != Opcode::BRA || !branch.mods.empty()) continue;
    const auto exits = [&](size_t edge) { return holdsOnly(fn.blocks[block.succs[edge]], Opcode::EXIT); };
    if (block.succs.size() == 2 && (block.succs[0] == block.succs[1] || (exits(0) && exits(1)))) {
      block.succs.pop_back();
      branch.guard() = ori::kTrue;
    }
    if (block.succs.size() == 1 && exits(0)) {
      block.succs.clear();
      fn.setOpcode(branch, Opcode::EXIT);
    } else if (block.succs.size() == 2 &&
               (exits(0) || (exits(1) && (branch.flags.aligned || block.succs[0].index() > block.position)))) {
      Instr* leave = fn.newInstr(Opcode::EXIT, 0, 0);
      leave->line = branch.line;
      leave->guard() = exits(0) ? branch.guard() : inverted(branch.guard());
      block.succs.erase(block.succs.begin() + (exits(0) ? 0 : 1));
      branch.guard() = ori::kTrue;
      block.instrs.insert(block.instrs.end() - 1, leave);
    }
  }
}

/// The reachable blocks, hot ones first. Rebuilds their predecessors.
std::vector<BlockId> chooseOrder(ori::Function& fn) {
  for (Block& block : fn.blocks) block.preds.clear();
  std::vector<BlockId> order = {BlockId(0)};
  for (size_t index = 0; index < order.size(); ++index) {
    for (const BlockId succ : fn.blocks[order[index]].succs) {
      if (fn.blocks[succ].preds.empty()) order.push_back(succ);
      fn.blocks[succ].preds.push_back(order[index]);
    }
  }
  std::ranges::sort(order, {}, [&](BlockId block) { return std::pair(fn.blocks[block].cold, block); });
  if (fn.options.debug) {
    // DWARF's scopes are ranges between labels, so the code keeps the order of the PTX.
    std::stable_sort(order.begin() + 1, order.end(), [&](BlockId a, BlockId b) {
      return fn.blocks[a].terminator().line < fn.blocks[b].terminator().line;
    });
  }
  return order;
}

void writeBranches(ori::Function& fn, BlockId id) {
  Block& block = fn.blocks[id];
  const Instr& old = block.terminator();
  if (old.opcode != Opcode::BRA) return;
  block.instrs.pop_back();
  ori::Builder builder(fn, block.instrs);
  builder.setLine(old.line);
  const auto jump = [&](Operand condition, BlockId target) {
    Instr& branch = builder.emit(Opcode::BRA, condition.is(1) ? ori::Mods() : old.mods, {}, {});
    branch.guard() = condition;
    branch.offset = static_cast<int32_t>(target.index());
  };
  const BlockId next(id.index() + 1);
  // A branch that any one lane takes for all has no opposite.
  const bool invertible = block.succs.size() == 2 && old.mods.empty();
  if (invertible && block.succs[0] == next) return jump(inverted(old.guard()), block.succs[1]);
  // Of two jumps the one that loops goes first, so that an iteration runs only that one.
  if (invertible && block.succs[1] <= id) {
    jump(inverted(old.guard()), block.succs[1]);
    return jump(ori::kTrue, block.succs[0]);
  }
  if (block.succs.size() == 2) jump(old.guard(), block.succs[0]);
  if (block.succs.back() != next) jump(ori::kTrue, block.succs.back());
}

}  // namespace

void layOutBlocks(ori::Function& fn) {
  shortenBranches(fn);
  renumberBlocks(fn, chooseOrder(fn));
  for (size_t index = 0; index < fn.blocks.size(); ++index) writeBranches(fn, BlockId(index));
  fn.stage = ori::Stage::LaidOut;
}

}  // namespace ptxng::emit
