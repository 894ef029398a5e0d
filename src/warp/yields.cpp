// Forward progress: the hardware runs one part of a split warp until it blocks or yields.
#include <algorithm>

#include "analysis/liveness.h"
#include "warp/passes.h"
#include "warp/scopes.h"

namespace ptxng::warp {
namespace {

using ori::Instr;
using ori::Opcode;

/// Whether it can see another lane's write without a barrier between the two.
bool watchesMemory(const Instr* instr) {
  return instr->flags.isVolatile && instr->defCount > 0 && traits(instr->opcode).effects.reads != ori::kNoMemory;
}

}  // namespace

void addYields(ori::Function& fn) {
  const IdMap<BlockId, BlockId> cycleEnds = findCycleEnds(fn);
  std::vector<const Instr*> pending;
  std::vector<BlockId> watchers;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const ori::Block& block = fn.blocks[BlockId(index)];
    if (!cycleEnds[BlockId(index)].valid()) continue;
    if (block.succs.size() > 1) pending.push_back(&block.terminator());
    if (std::ranges::any_of(block.instrs, watchesMemory)) watchers.emplace_back(index);
  }
  if (watchers.empty()) return;

  // What the cycles' branches depend on. A value that passes through the stack could be any.
  const ori::SlotMap<BlockId> homes = analysis::findHomes(fn);
  IdMap<ori::ValueId, uint8_t> decides(fn.values.size());
  bool anyDecides = false;
  while (!pending.empty()) {
    const Instr* instr = pending.back();
    pending.pop_back();
    anyDecides |= !watchesMemory(instr) && (traits(instr->opcode).effects.reads & ori::kLocal) != 0;
    for (const ori::Operand input : instr->inputs()) {
      if (!input.isValue() || !cycleEnds[homes[input.value()]].valid() || std::exchange(decides[input.value()], 1) != 0)
        continue;
      pending.push_back(fn.defOf(input));
    }
  }

  const auto spinsOn = [&](const Instr* instr) {
    const auto matters = [&](ori::Operand def) { return def.isValue() && (anyDecides || decides[def.value()] != 0); };
    return watchesMemory(instr) && std::ranges::any_of(instr->defs(), matters);
  };
  for (const BlockId watcher : watchers) {
    std::vector<Instr*>& instrs = fn.blocks[watcher].instrs;
    const auto watch = std::ranges::find_if(instrs, spinsOn);
    if (watch == instrs.end()) continue;
    Instr* yield = fn.newInstr(Opcode::YIELD, 0, 0);
    yield->line = (*watch)->line;
    instrs.insert(watch, yield);
  }
}

}  // namespace ptxng::warp
