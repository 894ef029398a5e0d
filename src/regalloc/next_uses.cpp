#include "regalloc/next_uses.h"

#include <algorithm>

#include "analysis/liveness.h"

namespace ptxng::regalloc {

using ori::BlockId;
using ori::Instr;
using ori::Operand;
using ori::ValueId;

namespace {

/// Each sweep carries distances around one more back edge. What is still unknown then counts as far.
constexpr int kMostSweeps = 4;

}  // namespace

NextUses::NextUses(const ori::Function& fn, const analysis::Loops& loops, ori::RegFile file)
    : blocks_(fn.blocks.size()), scratch_(fn.values.size(), kNever) {
  const analysis::Liveness liveness(fn, {.onlyFile = file});
  for (size_t index = 0; index < fn.values.size(); ++index) homes_.add(liveness.home(ValueId(index)));
  for (size_t index = fn.blocks.size(); index-- > 0;) {
    const BlockId id(index);
    BlockUses& uses = blocks_[id];
    uses.entry.reserve(fn.blocks[id].phis().size() + liveness.liveIn(id).size());
    uses.exit.reserve(liveness.liveOut(id).size());
    for (const Instr* phi : fn.blocks[id].phis()) {
      if (phi->def().isValue() && phi->def().file == file) uses.entry.push_back({phi->def().value(), kFar});
    }
    for (const ValueId value : liveness.liveIn(id)) {
      uses.entry.push_back({value, kFar});
    }
    for (const ValueId value : liveness.liveOut(id)) {
      uses.exit.push_back({value, kFar});
    }
    measureBlock(fn.blocks[id], file, uses);
    peakPressure_ = std::max(peakPressure_, uses.pressure);
    const BlockId header = loops.isHeader(id) ? loops.enclosing(id) : loops.innermost(id);
    if (header.valid()) blocks_[header].pressure = std::max(blocks_[header].pressure, uses.pressure);
  }
  bool changed = true;
  for (int sweep = 0; changed && sweep < kMostSweeps; ++sweep) {
    changed = false;
    for (size_t index = fn.blocks.size(); index-- > 0;) changed |= pullFromSuccessors(fn, loops, BlockId(index));
  }
}

void NextUses::measureBlock(const ori::Block& block, ori::RegFile file, BlockUses& uses) {
  uint32_t live = uses.exit.size();
  for (const Use use : uses.exit) scratch_[use.value] = kFar;
  for (size_t index = block.instrs.size(); index-- > 0 && !block.instrs[index]->isPhi();) {
    uint32_t deadResults = 0;
    const uint32_t liveAfter = live;
    for (const Operand def : block.instrs[index]->defs()) {
      if (!def.isValue() || def.file != file) continue;
      if (scratch_[def.value()] == kNever) {
        ++deadResults;
      } else {
        --live;
      }
      scratch_[def.value()] = kNever;
    }
    for (const Operand input : block.instrs[index]->inputs()) {
      if (!input.isValue() || input.file != file) continue;
      if (scratch_[input.value()] == kNever) ++live;
      scratch_[input.value()] = index;
    }
    uses.pressure = std::max({uses.pressure, liveAfter + deadResults, live});
  }
  for (Use& use : uses.entry) {
    use.distance = scratch_[use.value];
    scratch_[use.value] = kNever;
  }
}

bool NextUses::pullFromSuccessors(const ori::Function& fn, const analysis::Loops& loops, BlockId id) {
  const ori::Block& block = fn.blocks[id];
  BlockUses& uses = blocks_[id];
  for (const Use use : uses.exit) scratch_[use.value] = use.distance;
  for (const BlockId succ : block.succs) {
    const uint32_t loopsLeft = loops.depth(id) - std::min(loops.depth(id), loops.depth(succ));
    const uint32_t toll = kLoopExit * (std::min(loopsLeft, 8U) + (fn.blocks[succ].cold && !block.cold ? 1 : 0));
    const size_t edge = fn.blocks[succ].predIndex(id);
    for (const Use use : blocks_[succ].entry) {
      const ori::ValueInfo& info = fn.values[use.value];
      const Operand source = homes_[use.value] == succ ? info.def->use(edge) : Operand::ofValue(use.value, info.file);
      if (!source.isValue() || source.file != info.file || use.distance >= kFar) continue;
      scratch_[source.value()] = std::min(scratch_[source.value()], use.distance + toll);
    }
  }
  bool changed = false;
  for (Use& use : uses.entry) {
    if (scratch_[use.value] >= kFar || scratch_[use.value] + block.instrs.size() >= use.distance) continue;
    use.distance = scratch_[use.value] + block.instrs.size();
    changed = true;
  }
  for (Use& use : uses.exit) {
    use.distance = scratch_[use.value];
    scratch_[use.value] = kNever;
  }
  return changed;
}

}  // namespace ptxng::regalloc
