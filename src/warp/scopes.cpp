#include "warp/scopes.h"

#include <algorithm>

#include "analysis/loops.h"
#include "ori/builder.h"
#include "ori/cfg.h"

namespace ptxng::warp {
namespace {

using ori::Block;
using ori::Instr;
using ori::Opcode;

/// Deeper scopes are ignored, which keeps the walks along them short. Of one head's joins the last ones count.
constexpr uint32_t kMaxScopeDepth = 64;
constexpr uint32_t kMaxJoinsOfHead = 8;

/// Leads the edges from `sources`, which are in the order of its predecessors, to `header` through one new block.
void funnelEdges(ori::Function& fn, BlockId header, std::span<const BlockId> sources, uint32_t position) {
  const BlockId funnel = fn.blocks.add({.position = position, .cold = fn.blocks[header].cold});
  Block& target = fn.blocks[header];
  Block& added = fn.blocks[funnel];
  const std::span<Instr* const> phis = target.phis();
  for (const Instr* phi : phis) added.instrs.push_back(fn.newPhi(phi->def().file, sources.size()));
  added.preds.assign(sources.begin(), sources.end());
  // From the last, since removing an edge puts the last one in its place.
  for (size_t edge = target.preds.size(), left = sources.size(); left > 0;) {
    const BlockId source = target.preds[--edge];
    if (source != sources[left - 1]) continue;
    --left;
    const size_t last = target.preds.size() - 1;
    for (size_t index = 0; index < phis.size(); ++index) {
      added.instrs[index]->use(left) = std::exchange(phis[index]->use(edge), phis[index]->use(last));
    }
    target.preds[edge] = target.preds[last];
    target.preds.pop_back();
    std::ranges::replace(fn.blocks[source].succs, header, funnel);
  }
  addEdge(fn, funnel, header);
  for (size_t index = 0; index < phis.size(); ++index) {
    fn.reshape(*phis[index], 1, target.preds.size(), 0);
    phis[index]->use(target.preds.size() - 1) = added.instrs[index]->def();
  }
  added.instrs.push_back(fn.newInstr(Opcode::BRA, 0, 0));
  added.terminator().line = target.terminator().line;
}

/// For each block of a cycle that has several entries, a block outside that dominates it.
IdMap<BlockId, BlockId> findTangles(const ori::Function& fn, const analysis::Dominators& dominators) {
  IdMap<BlockId, BlockId> above(fn.blocks.size());
  std::vector<BlockId> pending;
  for (size_t index = 1; index < fn.blocks.size(); ++index) {
    const BlockId entry(index);
    for (const BlockId pred : fn.blocks[entry].preds) {
      if (pred >= entry && !dominators.dominates(entry, pred)) pending.push_back(pred);
    }
    while (!pending.empty()) {
      const BlockId block = pending.back();
      pending.pop_back();
      if (block < entry || above[block].valid()) continue;
      above[block] = dominators.parent(entry);
      pending.insert(pending.end(), fn.blocks[block].preds.begin(), fn.blocks[block].preds.end());
    }
  }
  return above;
}

}  // namespace

void normalizeLoops(ori::Function& fn) {
  const size_t count = fn.blocks.size();
  const analysis::Dominators dominators(fn);
  llvm::SmallVector<BlockId> entries;
  llvm::SmallVector<BlockId> latches;
  for (size_t index = 1; index < count; ++index) {
    const BlockId header(index);
    entries.clear();
    latches.clear();
    for (const BlockId pred : fn.blocks[header].preds) {
      (pred >= header && dominators.dominates(header, pred) ? latches : entries).push_back(pred);
    }
    if (latches.empty()) continue;
    if (latches.size() > 1) {
      funnelEdges(fn, header, latches, fn.blocks[*std::ranges::max_element(latches)].position);
      entries.assign(fn.blocks[header].preds.begin(), fn.blocks[header].preds.end() - 1);
    }
    const Block& entry = fn.blocks[entries.front()];
    if (entries.size() > 1) {
      funnelEdges(fn, header, entries, std::max(fn.blocks[header].position, 1U) - 1);
    } else if (entry.succs.size() > 1 || entry.terminator().opcode != Opcode::BRA) {
      splitEdge(fn, entries.front(), header);
    }
  }
  if (fn.blocks.size() != count) sortBlocks(fn);
}

IdMap<BlockId, BlockId> findCycleEnds(const ori::Function& fn) {
  IdMap<BlockId, BlockId> ends(fn.blocks.size());
  BlockId first;
  BlockId last;
  for (size_t index = fn.blocks.size(); index-- > 0;) {
    const BlockId block(index);
    if (first > block) last = block;
    for (const BlockId succ : fn.blocks[block].succs) first = std::min(first, succ);
    if (first <= block) ends[block] = last;
  }
  return ends;
}

bool onlyExits(const ori::Function& fn, BlockId block) {
  // Under -g each label keeps its block.
  const int maxHops = fn.options.debug ? 16 : 4;
  const auto isOnTheWayOut = [&](const ori::Instr* instr) {
    const bool fences = instr->is(Opcode::MEMBAR) || instr->is(Opcode::ERRBAR) || instr->is(Opcode::CGAERRBAR);
    return instr->isMark() || (fences && fn.options.errorsVisibleAtExit);
  };
  for (int hop = 0; hop < maxHops; ++hop) {
    const Block& current = fn.blocks[block];
    if (*std::ranges::find_if_not(current.instrs, isOnTheWayOut) != &current.terminator()) return false;
    if (current.succs.size() > 1) return false;
    if (current.succs.empty()) return current.terminator().opcode == Opcode::EXIT;
    if (current.terminator().opcode != Opcode::BRA || current.succs.front() <= block) return false;
    block = current.succs.front();
  }
  return false;
}

Scopes::Scopes(const ori::Function& fn) : nodes_(fn.blocks.size()) {
  findHeads(fn);
  lineUp();
  if (irreducible_) dropScopesEnteredSideways(fn);
}

void Scopes::findHeads(const ori::Function& fn) {
  const analysis::Dominators dominators(fn);
  const analysis::Loops loops(fn, dominators);
  irreducible_ = loops.hasIrreducibleCycle();
  const IdMap<BlockId, BlockId> tangles = irreducible_ ? findTangles(fn, dominators) : IdMap<BlockId, BlockId>();
  for (size_t index = 1; index < fn.blocks.size(); ++index) {
    const BlockId block(index);
    BlockId head = dominators.parent(block);
    if (irreducible_ && tangles[head].valid() && !tangles[block].valid()) head = tangles[head];
    if (const BlockId left = loops.outermostLeft(head, block); left.valid()) head = dominators.parent(left);
    Node& node = nodes_[block];
    node.head = head;
    node.followsLoop = head != dominators.parent(block);
    const bool merges = fn.blocks[block].preds.size() > 1 && !loops.isHeader(block);
    node.isJoin = (merges || node.followsLoop) && !onlyExits(fn, block);
  }
}

void Scopes::lineUp() {
  // Each list of children runs from the last to the first.
  IdMap<BlockId, BlockId> lastChild(nodes_.size());
  IdMap<BlockId, BlockId> previousSibling(nodes_.size());
  for (size_t index = 1; index < nodes_.size(); ++index) {
    previousSibling[BlockId(index)] = std::exchange(lastChild[head(BlockId(index))], BlockId(index));
  }

  order_.reserve(nodes_.size());
  std::vector<BlockId> pending = {BlockId(0)};
  std::vector<BlockId> open = {BlockId()};
  while (!pending.empty()) {
    const BlockId block = pending.back();
    pending.pop_back();
    order_.push_back(block);
    Node& node = nodes_[block];
    node.place = static_cast<int32_t>(order_.size());
    if (node.isJoin) open.pop_back();
    node.around = open.back();
    const size_t depthLimit = std::min<size_t>(open.size() + kMaxJoinsOfHead, kMaxScopeDepth);
    for (BlockId child = lastChild[block]; child.valid(); child = previousSibling[child]) {
      pending.push_back(child);
      nodes_[child].isJoin = isJoin(child) && open.size() < depthLimit;
      if (isJoin(child)) open.push_back(child);
    }
    node.aroundBranch = open.back();
  }
}

void Scopes::dropScopesEnteredSideways(const ori::Function& fn) {
  std::vector<BlockId> entered;
  for (const BlockId to : order_) {
    for (const BlockId from : fn.blocks[to].preds) {
      for (BlockId scope = isJoin(to) ? to : around(to); scope.valid(); scope = around(scope)) {
        if (start(scope) <= place(from) && place(from) < place(scope)) break;
        entered.push_back(scope);
      }
    }
  }
  for (const BlockId scope : entered) nodes_[scope].isJoin = false;
}

}  // namespace ptxng::warp
