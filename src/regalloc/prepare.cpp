#include "regalloc/prepare.h"

#include <algorithm>

#include "ori/builder.h"
#include "ori/cfg.h"
#include "regalloc/webs.h"

namespace ptxng::regalloc {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Opcode;
using ori::Operand;

namespace {

bool isSameSlot(Operand a, Operand b) { return a.plain() == b.plain(); }

/// Whether one instruction defines these values as a run, or as an aligned part of one.
bool isDefinedTogether(const ori::Function& fn, std::span<const Operand> run) {
  const Instr& def = *fn.defOf(run[0]);
  for (size_t first = 0; first + run.size() <= def.def().width; first += alignmentOfRun(run.size())) {
    if (std::ranges::equal(run, def.defs().subspan(first, run.size()), isSameSlot)) return true;
  }
  return false;
}

struct GatheredRun {
  ori::Vec sources;
  ori::Vec copies;
};

ori::Vec gatherAtEnd(ori::Function& fn, Block& block, std::span<const Operand> run, std::vector<GatheredRun>& known) {
  for (const GatheredRun& gathered : known) {
    if (std::ranges::equal(gathered.sources, run, isSameSlot)) return gathered.copies;
  }
  Instr* branch = block.instrs.back();
  block.instrs.pop_back();
  ori::Builder builder(fn, block.instrs);
  builder.setLine(branch->line);
  const ori::Vec copies = builder.newValues(run.size(), ori::RegFile::UGpr);
  for (size_t slot = 0; slot < run.size(); ++slot) builder.emit(Opcode::MOV, {}, {copies[slot]}, {run[slot].plain()});
  block.instrs.push_back(branch);
  known.push_back({ori::Vec(run), copies});
  return copies;
}

}  // namespace

BlockId addEdgeBlock(ori::Function& fn, BlockId from, BlockId to) {
  const BlockId middle = splitEdge(fn, from, to);
  const Block& source = fn.blocks[from];
  const Block& target = fn.blocks[to];
  const bool rejoins = target.instrs[target.phis().size()]->is(Opcode::BSYNC);
  fn.blocks[middle].converged = source.converged && target.converged && !rejoins;
  return middle;
}

void isolateJoinEdges(ori::Function& fn) {
  const size_t count = fn.blocks.size();
  for (size_t index = 0; index < count; ++index) {
    const BlockId from(index);
    if (fn.blocks[from].succs.size() == 1 && fn.blocks[from].terminator().opcode == Opcode::BRA) continue;
    for (size_t edge = 0; edge < fn.blocks[from].succs.size(); ++edge) {
      const BlockId to = fn.blocks[from].succs[edge];
      if (fn.blocks[to].preds.size() > 1 || !fn.blocks[to].phis().empty()) addEdgeBlock(fn, from, to);
    }
  }
  if (fn.blocks.size() != count) sortBlocks(fn);
}

void gatherUniformRuns(ori::Function& fn, const analysis::Dominators& dominators) {
  if (std::ranges::none_of(fn.values, [](const ori::ValueInfo& info) { return info.file == ori::RegFile::UGpr; }))
    return;
  IdMap<BlockId, BlockId> convergedAbove(fn.blocks.size(), BlockId(0));
  IdMap<BlockId, std::vector<GatheredRun>> known(fn.blocks.size());
  for (size_t index = 1; index < fn.blocks.size(); ++index) {
    const BlockId id(index);
    const BlockId host = convergedAbove[id] = fn.blocks[id].converged ? id : convergedAbove[dominators.parent(id)];
    if (host == id) continue;
    for (const Instr* instr : fn.blocks[id].instrs) {
      forEachOperand(instr->uses(), [&](std::span<Operand> run) {
        if (run.size() == 1 || !run[0].isValue() || !isUniform(run[0].file) || isDefinedTogether(fn, run)) return;
        const ori::Vec copies = gatherAtEnd(fn, fn.blocks[host], run, known[host]);
        for (size_t slot = 0; slot < run.size(); ++slot) run[slot].retarget(copies[slot]);
      });
    }
  }
}

}  // namespace ptxng::regalloc
