// A loop that tests at its top gets a copy of the test before it, and then tests at its bottom: one branch less in each
// iteration, and the shape that unrolling needs.
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "analysis/loops.h"
#include "opt/passes.h"
#include "ori/cfg.h"

namespace ptxng::opt {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Operand;

constexpr size_t kLongestRotatedTest = 16;

class Rotator {
 public:
  explicit Rotator(ori::Function& fn)
      : fn_(fn), dominators_(fn), loops_(fn, dominators_), renamings_(fn.values.size()) {}

  void run() {
    const size_t count = fn_.blocks.size();
    IdMap<BlockId, uint32_t> exits(count);
    for (size_t index = 0; index < count; ++index) {
      for (const BlockId succ : fn_.blocks[BlockId(index)].succs) {
        const BlockId loop = loops_.innermost(BlockId(index));
        if (loop.valid() && !loops_.contains(loop, succ)) ++exits[loop];
      }
      if (loops_.isHeader(BlockId(index)) && loops_.enclosing(BlockId(index)).valid())
        exits[loops_.enclosing(BlockId(index))] += 2;
    }
    std::vector<BlockId> headers;
    for (size_t index = 0; index < count; ++index) {
      if (exits[BlockId(index)] == 1 && testsAtTop(BlockId(index))) headers.emplace_back(index);
    }
    if (headers.empty()) return;
    for (const BlockId header : headers) addPhis(header);
    for (size_t index = 0; index < count; ++index) rename(BlockId(index));
    for (const BlockId header : headers) copyTest(header);
    sortBlocks(fn_);
    simplify(fn_);
    simplifyBranches(fn_);
  }

 private:
  /// What stands for a value of a header in the rest of its loop, and after the loop.
  struct Renaming {
    BlockId header;
    Instr* inside = nullptr;
    Instr* after = nullptr;
    Operand inCopy;
  };

  bool testsAtTop(BlockId id) const {
    const Block& header = fn_.blocks[id];
    const auto mayCopy = [](const Instr* instr) {
      const ori::Effects effects = effectsOf(*instr);
      return !effects.convergent && !effects.control && !effects.isVolatile && !effects.orders;
    };
    return header.preds.size() == 2 && header.succs.size() == 2 && header.terminator().opcode == ori::Opcode::BRA &&
           !llvm::is_contained(header.succs, id) &&
           loops_.contains(id, header.succs[0]) != loops_.contains(id, header.succs[1]) &&
           header.instrs.size() <= header.phis().size() + kLongestRotatedTest &&
           std::ranges::all_of(llvm::drop_end(header.instrs), mayCopy);
  }

  void addPhis(BlockId id) {
    for (const size_t edge : {0, 1}) {
      const BlockId succ = fn_.blocks[id].succs[edge];
      const bool isInside = loops_.contains(id, succ);
      Block& join = fn_.blocks[splitEdge(fn_, id, succ)];
      join.keepRolled = fn_.blocks[id].keepRolled;
      for (const Instr* instr : fn_.blocks[id].instrs) {
        for (const Operand def : instr->defs()) {
          if (!def.isValue()) continue;
          Instr* phi = *join.instrs.insert(join.instrs.end() - 1, fn_.newPhi(def.file, 2));
          phi->use(0) = def.plain();
          renamings_[def.value()].header = id;
          (isInside ? renamings_[def.value()].inside : renamings_[def.value()].after) = phi;
        }
      }
    }
  }

  void rename(BlockId block) {
    for (const Instr* instr : fn_.blocks[block].instrs) {
      for (Operand& input : instr->inputs()) {
        const Renaming renaming = input.isValue() ? renamings_[input.value()] : Renaming();
        if (!renaming.header.valid() || (renaming.header == block && !instr->isPhi())) continue;
        input.retarget((loops_.contains(renaming.header, block) ? renaming.inside : renaming.after)->def());
      }
    }
  }

  void copyTest(BlockId id) {
    const auto& preds = fn_.blocks[id].preds;
    const auto comesFromLoop = [&](BlockId pred) {
      return pred.index() < loopsKnown_ ? loops_.contains(id, pred) : fn_.blocks[pred].preds.front() == id;
    };
    const size_t edge = comesFromLoop(preds[0]) ? 1 : 0;
    const BlockId entry = splitEdge(fn_, preds[edge], id);
    const Block& header = fn_.blocks[id];
    std::vector<Instr*>& code = fn_.blocks[entry].instrs;
    code.clear();
    for (const Instr* instr : header.instrs) {
      if (instr->isPhi()) {
        renamings_[instr->def().value()].inCopy =
            instr->use(edge).isUndef() ? zeroOf(instr->def().file) : instr->use(edge);
        continue;
      }
      const Instr* copy = code.emplace_back(fn_.clone(*instr));
      for (Operand& input : copy->inputs()) {
        if (isOf(id, input)) input.retarget(renamings_[input.value()].inCopy);
      }
      for (const auto [def, fresh] : llvm::zip(instr->defs(), copy->defs())) {
        if (def.isValue()) renamings_[def.value()].inCopy = fresh.plain();
      }
    }
    removePredecessor(fn_, id, entry);
    fn_.blocks[entry].succs.clear();
    for (const BlockId join : header.succs) {
      addEdge(fn_, entry, join);
      for (const Instr* phi : fn_.blocks[join].phis()) phi->use(1) = renamings_[phi->use(0).value()].inCopy;
    }
  }

  bool isOf(BlockId header, Operand input) const {
    return input.isValue() && renamings_.contains(input.value()) && renamings_[input.value()].header == header;
  }

  ori::Function& fn_;
  analysis::Dominators dominators_;
  analysis::Loops loops_;
  IdMap<ori::ValueId, Renaming> renamings_;
  size_t loopsKnown_ = fn_.blocks.size();  ///< Later blocks are on edges that leave a header.
};

}  // namespace

void rotateLoops(ori::Function& fn) {
  if (hasCycle(fn)) Rotator(fn).run();
}

}  // namespace ptxng::opt
