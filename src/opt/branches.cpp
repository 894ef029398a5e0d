#include <algorithm>

#include "opt/passes.h"
#include "ori/cfg.h"

namespace ptxng::opt {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Opcode;

void dropSuccessor(ori::Function& fn, BlockId id, size_t edge) {
  Block& block = fn.blocks[id];
  removePredecessor(fn, block.succs[edge], id);
  block.succs.erase(block.succs.begin() + edge);
  block.terminator().guard() = ori::kTrue;
}

/// Sends an edge that leads to an empty block on to where that block leads.
bool skipEmptySuccessor(ori::Function& fn, BlockId id, size_t edge) {
  Block& block = fn.blocks[id];
  const BlockId middleId = block.succs[edge];
  const Block& middle = fn.blocks[middleId];
  if (middle.instrs.size() != 1 || middle.succs.size() != 1 || middle.terminator().opcode != Opcode::BRA) return false;
  const BlockId targetId = middle.succs.front();
  Block& target = fn.blocks[targetId];
  // Paths that join before a back edge should go round together, so a loop keeps its latch.
  if (targetId <= middleId && middle.preds.size() > 1) return false;
  const bool hasPhis = target.instrs.front()->isPhi();
  if (std::ranges::find(block.succs, targetId) != block.succs.end()) {
    if (hasPhis || block.terminator().opcode != Opcode::BRA) return false;
    dropSuccessor(fn, id, edge);
    return true;
  }
  // The copies of a phi would need the block back.
  if (hasPhis) return false;
  removePredecessor(fn, middleId, id);
  block.succs[edge] = targetId;
  target.preds.push_back(id);
  return true;
}

bool absorbSuccessors(ori::Function& fn, BlockId id) {
  Block& block = fn.blocks[id];
  bool changed = false;
  while (block.succs.size() == 1 && block.terminator().opcode == Opcode::BRA) {
    const BlockId nextId = block.succs.front();
    Block& next = fn.blocks[nextId];
    if (next.preds.size() != 1 || nextId == id) break;
    block.instrs.pop_back();
    for (Instr* phi : next.phis()) {
      phi->form = ori::Form::Machine;
      if (phi->use(0).isUndef()) phi->use(0) = zeroOf(phi->def().file);
    }
    block.instrs.insert(block.instrs.end(), next.instrs.begin(), next.instrs.end());
    block.succs = next.succs;
    block.keepRolled |= next.keepRolled;
    for (const BlockId succ : block.succs) fn.blocks[succ].preds[fn.blocks[succ].predIndex(nextId)] = id;
    next = {};
    changed = true;
  }
  return changed;
}

}  // namespace

void foldConstantBranches(ori::Function& fn) {
  bool changed = false;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const Block& block = fn.blocks[BlockId(index)];
    const Instr& last = block.terminator();
    if (last.opcode != Opcode::BRA || block.succs.size() != 2 || !last.guard().isImm()) continue;
    dropSuccessor(fn, BlockId(index), last.guard().bits != 0 ? 1 : 0);
    changed = true;
  }
  if (changed) sortBlocks(fn);
}

void simplifyBranches(ori::Function& fn) {
  bool changed = false;
  // Backwards, so that a chain of empty blocks is already short when an edge reaches it.
  for (size_t index = fn.blocks.size(); index-- > 0;) {
    const BlockId id(index);
    Block& block = fn.blocks[id];
    const Instr& last = block.terminator();

    if (last.opcode != Opcode::BRA) continue;
    for (size_t edge = 0; edge < block.succs.size(); ++edge) changed |= skipEmptySuccessor(fn, id, edge);
  }
  if (std::exchange(changed, false)) sortBlocks(fn);
  for (size_t index = 0; index < fn.blocks.size(); ++index) changed |= absorbSuccessors(fn, BlockId(index));
  if (changed) sortBlocks(fn);
}

}  // namespace ptxng::opt
