// Dominators, loops and liveness of random graphs, most of them irreducible, against their definitions.
#include <llvm/ADT/STLExtras.h>

#include <catch2/catch.hpp>
#include <random>
#include <set>

#include "analysis/liveness.h"
#include "analysis/loops.h"
#include "ori/builder.h"
#include "ori/cfg.h"
#include "target/target.h"

namespace ptxng::analysis {
namespace {

using ori::BlockId;

ori::Function randomGraph(std::mt19937& random) {
  ori::Function fn("", *target::findTarget("sm_90"), {});
  const uint32_t count = 2 + random() % 40;
  for (uint32_t index = 0; index < count; ++index) fn.blocks.add({.position = index});
  const auto connect = [&](uint32_t from, uint32_t to) {
    if (!llvm::is_contained(fn.blocks[BlockId(from)].succs, BlockId(to))) addEdge(fn, BlockId(from), BlockId(to));
  };
  for (uint32_t to = 1; to < count; ++to) connect(to - 1 - random() % std::min(to, 2U), to);
  for (uint32_t extra = random() % count; extra > 0; --extra) connect(random() % count, 1 + random() % (count - 1));
  sortBlocks(fn);
  return fn;
}

std::vector<bool> reachedWithout(const ori::Function& fn, std::vector<BlockId> pending, BlockId avoided,
                                 bool forwards) {
  std::vector<bool> reached(fn.blocks.size());
  while (!pending.empty()) {
    const BlockId block = pending.back();
    pending.pop_back();
    if (block == avoided || reached[block.index()]) continue;
    reached[block.index()] = true;
    llvm::append_range(pending, forwards ? fn.blocks[block].succs : fn.blocks[block].preds);
  }
  return reached;
}

bool agreesWithDefinitions(const ori::Function& fn, const Dominators& dominators, const Loops& loops, BlockId a) {
  const std::vector<bool> escapes = reachedWithout(fn, {BlockId(0)}, a, true);
  std::vector<BlockId> latches;
  llvm::copy_if(fn.blocks[a].preds, std::back_inserter(latches), [&](BlockId pred) { return !escapes[pred.index()]; });
  const std::vector<bool> inLoop = reachedWithout(fn, latches, a, false);
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId b(index);
    BlockId common = a;
    while (!dominators.dominates(common, b)) common = dominators.parent(common);
    BlockId left;
    for (BlockId loop = loops.innermost(a); loop.valid() && !loops.contains(loop, b); loop = loops.enclosing(loop))
      left = loop;
    if (dominators.dominates(a, b) == escapes[index] || dominators.nearestCommon(a, b) != common ||
        loops.contains(a, b) != (!latches.empty() && (inLoop[index] || a == b)) || loops.outermostLeft(a, b) != left)
      return false;
  }
  return true;
}

TEST_CASE("a value is live wherever a read of it can be reached without passing its definition") {
  std::mt19937 random(2);
  for (uint32_t round = 0; round < 40; ++round) {
    ori::Function fn = randomGraph(random);
    const Dominators dominators(fn);
    std::vector<std::vector<ori::ValueId>> expected(fn.blocks.size());
    for (uint32_t count = 0; count < 300; ++count) {
      const BlockId reader(random() % fn.blocks.size());
      BlockId home = reader;
      while (home.index() != 0 && random() % 4 != 0) home = dominators.parent(home);
      const ori::Operand value = ori::Builder(fn, fn.blocks[home].instrs).copy(ori::kZero);
      ori::Builder(fn, fn.blocks[reader].instrs).copy(value);
      const std::vector<bool> live = reachedWithout(fn, {reader}, home, false);
      for (size_t index = 0; index < live.size(); ++index) {
        if (live[index]) expected[index].push_back(value.value());
      }
    }
    const Liveness liveness(fn);
    for (size_t index = 0; index < fn.blocks.size(); ++index) {
      std::set<ori::ValueId> after;
      for (const BlockId succ : fn.blocks[BlockId(index)].succs)
        after.insert(expected[succ.index()].begin(), expected[succ.index()].end());
      REQUIRE(std::ranges::equal(liveness.liveIn(BlockId(index)), expected[index]));
      REQUIRE(std::ranges::equal(liveness.liveOut(BlockId(index)), after));
    }
  }
}

TEST_CASE("dominators and loops are what their definitions say") {
  std::mt19937 random(1);
  uint32_t irreducible = 0;
  for (uint32_t round = 0; round < 500; ++round) {
    const ori::Function fn = randomGraph(random);
    const Dominators dominators(fn);
    const Loops loops(fn, dominators);
    irreducible += loops.hasIrreducibleCycle() ? 1 : 0;
    CAPTURE(round);
    for (size_t index = 0; index < fn.blocks.size(); ++index)
      REQUIRE(agreesWithDefinitions(fn, dominators, loops, BlockId(index)));
  }
  CHECK((irreducible > 100 && irreducible < 450));
}

}  // namespace
}  // namespace ptxng::analysis
