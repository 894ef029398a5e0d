// A chain of tests of one value against constants becomes a binary search.
#include <algorithm>
#include <optional>

#include "analysis/liveness.h"
#include "opt/passes.h"
#include "ori/builder.h"
#include "ori/cfg.h"

namespace ptxng::opt {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Mod;
using ori::Operand;

constexpr size_t kShortestChain = 6;
constexpr size_t kLongestLeaf = 3;

/// A block that does nothing but compare `subject` with `constant` and branch.
struct Case {
  BlockId block;
  Operand subject;
  uint32_t constant;
  size_t missEdge;
};

std::optional<Case> asCase(const ori::Function& fn, BlockId id) {
  const Block& block = fn.blocks[id];
  if (block.instrs.size() != 2 || block.succs.size() != 2 || block.preds.size() != 1) return std::nullopt;
  const Instr& test = *block.instrs.front();
  const Operand guard = block.terminator().guard();
  const ori::Mods mods = test.mods.without(Mod::U32);
  const bool hitsOnTrue = mods == ori::Mods{Mod::EQ, Mod::AND};
  if (!test.is(ori::Opcode::ISETP) || (!hitsOnTrue && mods != ori::Mods{Mod::NE, Mod::AND}) || test.defCount != 1 ||
      test.isGuarded() || test.def() != guard.plain() || !test.use(0).isValue() || !test.use(1).isImm() ||
      !test.use(2).is(1)) {
    return std::nullopt;
  }
  return Case{id, test.use(0), test.use(1).bits, hitsOnTrue != guard.invert ? 1U : 0U};
}

class SearchBuilder {
 public:
  explicit SearchBuilder(ori::Function& fn) : fn_(fn) {}

  void build(std::span<Case> cases) {
    const Case last = cases.back();
    otherwise_ = splitEdge(fn_, last.block, fn_.blocks[last.block].succs[last.missEdge]);
    const BlockId first = cases.front().block;
    const BlockId root = splitEdge(fn_, fn_.blocks[first].preds.front(), first);
    position_ = fn_.blocks[root].position;
    fn_.blocks[otherwise_].preds.clear();
    fn_.blocks[root].succs.clear();
    fn_.blocks[root].instrs.clear();
    std::ranges::stable_sort(cases, {}, &Case::constant);
    split(root, cases);
  }

 private:
  void split(BlockId node, std::span<const Case> cases) {
    const size_t middle = cases.size() / 2;
    ori::Builder builder(fn_, fn_.blocks[node].instrs);
    builder.setLine(fn_.blocks[cases[middle].block].terminator().line);
    const Operand above =
        builder.compare(Mod::GE, ori::Sign::Unsigned, cases[middle].subject, ori::imm(cases[middle].constant));
    builder.emit(ori::Opcode::BRA, {}, {}, {}).guard() = above;
    for (const std::span<const Case> half : {cases.subspan(middle), cases.first(middle)}) {
      const bool isLeaf = half.size() <= kLongestLeaf;
      const BlockId next = isLeaf ? half.front().block : fn_.blocks.add({.position = position_});
      fn_.blocks[next].preds.clear();
      addEdge(fn_, node, next);
      if (isLeaf) {
        chain(half);
      } else {
        split(next, half);
      }
    }
  }

  void chain(std::span<const Case> cases) {
    for (const Case& one : cases) {
      const BlockId next = &one == &cases.back() ? otherwise_ : (&one + 1)->block;
      if (next != otherwise_) fn_.blocks[next].preds.clear();
      fn_.blocks[next].preds.push_back(one.block);
      fn_.blocks[one.block].succs[one.missEdge] = next;
    }
  }

  ori::Function& fn_;
  BlockId otherwise_;
  uint32_t position_ = 0;
};

bool areDistinct(std::vector<Case> cases) {
  std::ranges::sort(cases, {}, &Case::constant);
  return std::ranges::adjacent_find(cases, {}, &Case::constant) == cases.end();
}

}  // namespace

void searchSwitches(ori::Function& fn) {
  const size_t count = fn.blocks.size();
  IdMap<BlockId, uint8_t> seen(count);
  ori::SlotMap<uint32_t> reads;
  std::vector<Case> cases;
  for (size_t index = 0; index < count; ++index) {
    cases.clear();
    for (BlockId next(index); seen.contains(next) && seen[next] == 0;) {
      const std::optional<Case> one = asCase(fn, next);
      if (!one || (!cases.empty() && one->subject != cases.front().subject)) break;
      seen[next] = 1;
      cases.push_back(*one);
      next = fn.blocks[next].succs[one->missEdge];
    }
    if (cases.size() < kShortestChain || !areDistinct(cases)) continue;
    if (reads.size() == 0) reads = analysis::countUses(fn);
    const auto onlyBranches = [&](const Case& one) {
      return reads[fn.blocks[one.block].instrs.front()->def().value()] == 1;
    };
    if (std::ranges::all_of(cases, onlyBranches)) SearchBuilder(fn).build(cases);
  }
  if (fn.blocks.size() != count) sortBlocks(fn);
}

}  // namespace ptxng::opt
