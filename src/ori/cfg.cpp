#include "ori/cfg.h"

#include <algorithm>
#include <queue>

namespace ptxng::ori {
namespace {

constexpr uint32_t kUnreached = ~0U;

/// Numbers the reachable blocks in post-order: an edge is a back edge unless it leads to a lower number.
IdMap<BlockId, uint32_t> numberInPostOrder(const Function& fn) {
  IdMap<BlockId, uint32_t> number(fn.blocks.size(), kUnreached);
  std::vector<std::pair<BlockId, uint32_t>> stack = {{BlockId(0), 0}};
  number[BlockId(0)] = 0;
  uint32_t finished = 0;
  while (!stack.empty()) {
    auto& [block, visited] = stack.back();
    const auto& succs = fn.blocks[block].succs;
    if (visited == succs.size()) {
      number[block] = finished++;
      stack.pop_back();
      continue;
    }
    // The fall-through goes first, so that an irreducible loop is entered where the source enters it.
    const BlockId next = succs[succs.size() - ++visited];
    if (number[next] != kUnreached) continue;
    number[next] = 0;
    stack.emplace_back(next, 0);
  }
  return number;
}

}  // namespace

void addEdge(Function& fn, BlockId from, BlockId to) {
  fn.blocks[from].succs.push_back(to);
  fn.blocks[to].preds.push_back(from);
}

void removePredecessor(Function& fn, BlockId block, BlockId pred) {
  Block& target = fn.blocks[block];
  const size_t index = target.predIndex(pred);
  const size_t last = target.preds.size() - 1;
  target.preds[index] = target.preds[last];
  target.preds.pop_back();
  for (Instr* phi : target.phis()) {
    phi->use(index) = phi->use(last);
    fn.reshape(*phi, 1, last, 0);
  }
}

BlockId splitEdge(Function& fn, BlockId from, BlockId to) {
  const BlockId middle = fn.blocks.add({});
  Block& source = fn.blocks[from];
  Block& target = fn.blocks[to];
  Block& added = fn.blocks[middle];
  const bool jumpsForward = to != source.succs.back() && target.position > source.position;
  added.position = jumpsForward ? target.position - 1 : source.position;
  added.cold = source.cold || target.cold;
  added.preds = {from};
  added.succs = {to};
  added.instrs = {fn.newInstr(Opcode::BRA, 0, 0)};
  added.terminator().line = source.terminator().line;
  std::replace(source.succs.begin(), source.succs.end(), to, middle);
  target.preds[target.predIndex(from)] = middle;
  return middle;
}

bool hasCycle(const Function& fn) {
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    if (std::ranges::any_of(fn.blocks[BlockId(index)].succs, [&](BlockId succ) { return succ.index() <= index; }))
      return true;
  }
  return false;
}

std::vector<BlockId> sortBlocks(Function& fn) {
  const IdMap<BlockId, uint32_t> number = numberInPostOrder(fn);
  IdMap<BlockId, uint32_t> waitingFor(fn.blocks.size());
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId block(index);
    for (const BlockId succ : fn.blocks[block].succs) {
      if (number[succ] == kUnreached) continue;
      if (number[block] == kUnreached) {
        removePredecessor(fn, succ, block);
      } else if (number[succ] < number[block]) {
        ++waitingFor[succ];
      }
    }
  }

  using Ready = std::pair<uint32_t, BlockId>;
  std::priority_queue<Ready, std::vector<Ready>, std::greater<>> ready;
  ready.emplace(0, BlockId(0));
  std::vector<BlockId> order;
  order.reserve(fn.blocks.size());
  while (!ready.empty()) {
    const BlockId block = ready.top().second;
    ready.pop();
    order.push_back(block);
    for (const BlockId succ : fn.blocks[block].succs) {
      if (number[succ] < number[block] && --waitingFor[succ] == 0) ready.emplace(fn.blocks[succ].position, succ);
    }
  }
  renumberBlocks(fn, order);
  return order;
}

void renumberBlocks(Function& fn, std::span<const BlockId> order) {
  IdMap<BlockId, BlockId> renamed(fn.blocks.size());
  for (size_t index = 0; index < order.size(); ++index) renamed[order[index]] = BlockId(index);
  // Usually blocks are only dropped, and the rest can move down in place.
  const bool inPlace = std::ranges::is_sorted(order);
  IdMap<BlockId, Block> sorted;
  if (!inPlace) sorted.reserve(order.size());
  for (const BlockId old : order) {
    Block& block = fn.blocks[old];
    for (BlockId& pred : block.preds) pred = renamed[pred];
    for (BlockId& succ : block.succs) succ = renamed[succ];
    block.position = renamed[old].index();
    if (!inPlace) {
      sorted.add(std::move(block));
    } else if (renamed[old] != old) {
      fn.blocks[renamed[old]] = std::move(block);
    }
  }
  if (inPlace) {
    fn.blocks.resize(order.size());
  } else {
    fn.blocks = std::move(sorted);
  }
}

}  // namespace ptxng::ori
