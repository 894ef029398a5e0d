// Writes the decisions of the convergence analysis into the code.
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "ori/builder.h"
#include "ori/cfg.h"
#include "warp/convergence.h"
#include "warp/meetings.h"
#include "warp/passes.h"
#include "warp/quad_fetches.h"
#include "warp/staging.h"
#include "warp/whole_requests.h"

namespace ptxng::warp {
namespace {

using ori::Block;
using ori::Instr;
using ori::Opcode;
using ori::Operand;

class BarrierPlacer {
 public:
  BarrierPlacer(ori::Function& fn, const Scopes& scopes, const Convergence& convergence)
      : fn_(fn), scopes_(scopes), convergence_(convergence), builder_(fn, added_) {}

  void run() {
    // Backwards, so that a head opens its outermost scope first.
    for (const BlockId block : llvm::reverse(scopes_.order())) {
      if (convergence_.hasBarrier(block)) placeBarrier(block);
    }
    for (const BlockId block : scopes_.order()) {
      for (size_t edge = 0; edge < fn_.blocks[block].succs.size(); ++edge) placeBreaks(block, edge);
    }
  }

 private:
  Operand barrierOf(BlockId join) const {
    return Operand::ofReg(convergence_.barrierDepth(join), ori::RegFile::Barrier);
  }

  void insertAdded(Block& block, size_t position) {
    for (Instr* instr : added_) instr->line = block.instrs[position]->line;
    block.instrs.insert(block.instrs.begin() + static_cast<ptrdiff_t>(position), added_.begin(), added_.end());
    added_.clear();
  }
  void insertBeforeBranch(BlockId block) { insertAdded(fn_.blocks[block], fn_.blocks[block].instrs.size() - 1); }

  void placeBarrier(BlockId join) {
    builder_.emit(Opcode::BSSY, {}, {barrierOf(join)}, {}).offset = scopes_.place(join);
    insertBeforeBranch(scopes_.head(join));
    builder_.emit(Opcode::BSYNC, {}, {}, {barrierOf(join)}).offset = scopes_.place(join);
    insertAdded(fn_.blocks[join], fn_.blocks[join].phis().size());
  }

  void placeBreaks(BlockId from, size_t edge) {
    const BlockId to = fn_.blocks[from].succs[edge];
    if (onlyExits(fn_, to)) return;
    scopes_.forEachEscaped(from, to, [&](BlockId scope) {
      if (convergence_.hasBarrier(scope)) builder_.emit(Opcode::BREAK, {}, {}, {barrierOf(scope)});
    });
    if (added_.empty()) return;
    const Instr& branch = fn_.blocks[from].terminator();
    // A guarded BREAK at a loop's exit would be issued in every iteration.
    if (branch.opcode == Opcode::BRX || (branch.isGuarded() && scopes_.followsLoop(to))) {
      return insertBeforeBranch(splitEdge(fn_, from, to));
    }
    for (Instr* instr : added_) instr->guard() = edge == 0 ? branch.guard() : inverted(branch.guard());
    insertBeforeBranch(from);
  }

  ori::Function& fn_;
  const Scopes& scopes_;
  const Convergence& convergence_;
  std::vector<Instr*> added_;
  ori::Builder builder_;
};

/// A whole warp that waits for an mbarrier has no other lanes to let run.
void removeMbarrierYield(Block& block) {
  const auto yield = std::ranges::adjacent_find(block.instrs, [](const Instr* first, const Instr* second) {
    return first->opcode == Opcode::YIELD && second->opcode == Opcode::SYNCS_BASIC;
  });
  if (yield != block.instrs.end()) block.instrs.erase(yield);
}

}  // namespace

void reconverge(ori::Function& fn) {
  liftElectedRequests(fn);
  normalizeLoops(fn);
  const size_t blockCount = fn.blocks.size();
  const Scopes scopes(fn);
  const Convergence convergence(fn, scopes);

  for (size_t index = 0; index < fn.values.size(); ++index) {
    ori::ValueInfo& value = fn.values[ori::ValueId(index)];
    value.uniform = convergence.isUniform(Operand::ofValue(ori::ValueId(index), value.file));
  }
  for (const BlockId id : scopes.order()) {
    Block& block = fn.blocks[id];
    block.converged = convergence.isConverged(id);
    if (block.converged) removeMbarrierYield(block);
    // Layout makes a guarded EXIT of a branch that is taken to an exit.
    if (convergence.shedsLanes(id) && !onlyExits(fn, block.succs[0])) {
      std::swap(block.succs[0], block.succs[1]);
      block.terminator().guard() = inverted(block.terminator().guard());
    }
  }
  planStaging(fn);
  BarrierPlacer(fn, scopes, convergence).run();
  arrangeMeetings(fn, convergence);
  reserveQuadRegisters(fn);
  if (fn.blocks.size() != blockCount) sortBlocks(fn);
}

}  // namespace ptxng::warp
