// Two loops of one block each become one, if they follow each other, count alike, and share no value or written memory.
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <algorithm>
#include "opt/accesses.h"
#include "opt/counted_loops.h"
#include "opt/passes.h"
#include "ori/cfg.h"

namespace ptxng::opt {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Operand;

constexpr size_t kLongestFusedLoop = 200;

bool countAlike(const ori::Function& fn, const CountedLoop& a, const CountedLoop& b) {
  return a.step == b.step && a.bias == b.bias && a.relation == b.relation && a.sign == b.sign &&
         std::ranges::equal(a.bound, b.bound) && std::ranges::equal(a.start(fn), b.start(fn));
}

/// The memory that the block touches; it `orders` if it does anything more.
ori::Effects combinedEffects(const Block& block) {
  ori::Effects all;
  for (const Instr* instr : llvm::drop_end(block.instrs)) {
    const ori::Effects effects = effectsOf(*instr);
    all.reads |= effects.reads;
    all.writes |= effects.writes;
    all.orders |= isSynchronisationPoint(effects);
  }
  return all;
}

bool areIndependent(const ori::Function& fn, const Block& first, const Block& second) {
  const ori::Effects a = combinedEffects(first);
  const ori::Effects b = combinedEffects(second);
  if (a.orders || b.orders || (a.writes & (b.reads | b.writes)) != 0 || (b.writes & a.reads) != 0) return false;
  const llvm::DenseSet<const Instr*> earlier(first.instrs.begin(), first.instrs.end());
  return std::ranges::none_of(second.instrs, [&](const Instr* instr) {
    return std::ranges::any_of(instr->inputs(),
                               [&](Operand input) { return input.isValue() && earlier.contains(fn.defOf(input)); });
  });
}

void fuse(ori::Function& fn, const CountedLoop& a, BlockId betweenId, const CountedLoop& b) {
  const BlockId before = splitEdge(fn, fn.blocks[a.header()].preds[a.entryEdge(fn)], a.header());
  Block& first = fn.blocks[a.header()];
  Block& second = fn.blocks[b.header()];
  const BlockId exit = b.exit(fn);
  const std::span<Instr* const> phis = second.phis();
  for (const Instr* phi : phis) {
    if (a.entryEdge(fn) != b.entryEdge(fn)) std::swap(phi->use(0), phi->use(1));
  }
  first.instrs.insert(first.instrs.end() - 1, second.instrs.begin() + std::ssize(phis), second.instrs.end() - 1);
  first.instrs.insert(first.instrs.begin(), phis.begin(), phis.end());
  first.keepRolled |= second.keepRolled;
  std::ranges::replace(first.succs, betweenId, exit);
  std::ranges::replace(fn.blocks[exit].preds, b.header(), a.header());
  if (betweenId != b.header()) fn.blocks[before].instrs = std::exchange(fn.blocks[betweenId], {}).instrs;
  second = {};
}

bool fuseWithNext(ori::Function& fn, BlockId id) {
  if (!loopsByItself(fn, id)) return false;
  const Block& first = fn.blocks[id];
  const BlockId betweenId = first.succs[first.succs[0] == id ? 1 : 0];
  const Block& between = fn.blocks[betweenId];
  const bool passesOn = between.preds.size() == 1 && between.succs.size() == 1 && between.phis().empty() &&
                        between.terminator().opcode == ori::Opcode::BRA;
  const BlockId nextId = passesOn ? between.succs.front() : betweenId;
  if (nextId <= id || first.instrs.size() + fn.blocks[nextId].instrs.size() > kLongestFusedLoop) return false;
  const std::optional<CountedLoop> b = asCountedLoop(fn, nextId);
  const std::optional<CountedLoop> a = b ? asCountedLoop(fn, id) : std::nullopt;
  if (!a || !b || b->exit(fn) <= nextId || !countAlike(fn, *a, *b) || !areIndependent(fn, first, fn.blocks[nextId]))
    return false;
  if (passesOn && !areIndependent(fn, first, between)) return false;
  fuse(fn, *a, betweenId, *b);
  return true;
}

}  // namespace

void fuseLoops(ori::Function& fn) {
  bool changed = false;
  for (size_t index = 0, count = fn.blocks.size(); index < count; ++index) {
    while (fuseWithNext(fn, BlockId(index))) changed = true;
  }
  if (!changed) return;
  sortBlocks(fn);
  mergeEqualPhis(fn);
  fn.chores.deadCode = true;
}

}  // namespace ptxng::opt
