// `if (a) if (b)` and `if (a || b)` need one branch, if `b` is cheap and harmless to compute.
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "opt/passes.h"
#include "ori/builder.h"
#include "ori/cfg.h"

namespace ptxng::opt {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Operand;

constexpr size_t kLongestSecondTest = 5;
constexpr size_t kMostSelections = 2;

bool endsInTest(const Block& block) {
  return block.succs.size() == 2 && block.terminator().opcode == ori::Opcode::BRA && block.terminator().mods.empty() &&
         block.terminator().guard().isValue();
}

Operand conditionOfEdge(const Block& block, size_t edge) {
  return edge == 0 ? block.terminator().guard() : inverted(block.terminator().guard());
}

bool joinWithNext(ori::Function& fn, BlockId headId, size_t edge) {
  Block& head = fn.blocks[headId];
  const BlockId secondId = head.succs[edge];
  const BlockId sharedId = head.succs[1 - edge];
  Block& second = fn.blocks[secondId];
  Block& shared = fn.blocks[sharedId];
  if (second.preds.size() != 1 || second.instrs.size() > kLongestSecondTest + 1 || !endsInTest(second) ||
      second.cold != head.cold)
    return false;
  const size_t sharedEdge = llvm::find(second.succs, sharedId) - second.succs.begin();
  const auto isHarmless = [](const Instr* instr) {
    const ori::Effects effects = effectsOf(*instr);
    return !instr->isPhi() && effects.pure() && !effects.mayFault;
  };
  if (sharedEdge == 2 || sharedId <= headId || !std::ranges::all_of(llvm::drop_end(second.instrs), isHarmless))
    return false;
  const size_t fromHead = shared.predIndex(headId);
  const size_t fromSecond = shared.predIndex(secondId);
  const auto differs = [&](const Instr* phi) { return phi->use(fromHead) != phi->use(fromSecond); };
  if (static_cast<size_t>(std::ranges::count_if(shared.phis(), differs)) > kMostSelections) return false;

  const Operand early = conditionOfEdge(head, 1 - edge);
  const Operand late = conditionOfEdge(second, sharedEdge);
  head.instrs.pop_back();
  head.instrs.insert(head.instrs.end(), second.instrs.begin(), second.instrs.end() - 1);
  ori::Builder builder(fn, head.instrs);
  builder.setLine(second.terminator().line);
  for (const Instr* phi : shared.phis()) {
    Operand& source = phi->use(fromSecond);
    const Operand other = phi->use(fromHead);
    if (differs(phi) && !other.isUndef()) source = source.isUndef() ? other : builder.select(early, other, source);
  }
  const Operand either = builder.predicateLogic(ori::kLutA | ori::kLutB, early, late);
  head.instrs.emplace_back(&second.terminator())->guard() = sharedEdge == 0 ? either : inverted(either);
  removePredecessor(fn, sharedId, headId);
  head.succs = second.succs;
  head.keepRolled |= second.keepRolled;
  for (const BlockId succ : head.succs) fn.blocks[succ].preds[fn.blocks[succ].predIndex(secondId)] = headId;
  second = {};
  return true;
}

}  // namespace

void joinConditions(ori::Function& fn) {
  constexpr size_t kMostJoined = 3;
  bool changed = false;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId head(index);
    for (size_t joined = 0; joined < kMostJoined && endsInTest(fn.blocks[head]); ++joined) {
      if (!joinWithNext(fn, head, 0) && !joinWithNext(fn, head, 1)) break;
      changed = true;
    }
  }
  if (changed) sortBlocks(fn);
}

}  // namespace ptxng::opt
