#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "analysis/dominators.h"
#include "opt/loop_ends.h"
#include "opt/passes.h"
#include "ori/cfg.h"
#include "ori/slot_map.h"

namespace ptxng::opt {
namespace {

using ori::BlockId;
using ori::Instr;
using ori::Operand;

/// Walks backwards, so that a whole computation follows its last instruction.
class Sinker {
 public:
  /// With `ends` it sinks past loops, and otherwise into branches.
  Sinker(ori::Function& fn, const LoopEnds* ends)
      : fn_(fn), ends_(ends), dominators_(fn), readers_(fn.values.size()), arrivals_(fn.blocks.size()) {}

  void run() {
    for (const ori::Block& block : fn_.blocks) {
      for (const Instr* phi : block.phis()) {
        for (const auto [source, pred] : llvm::zip(phi->uses(), block.preds)) {
          if (source.isValue()) noteReader(source, pred);
        }
      }
    }
    for (size_t index = fn_.blocks.size(); index-- > 0;) {
      const BlockId block(index);
      std::vector<Instr*>& instrs = fn_.blocks[block].instrs;
      bool moved = false;
      for (Instr*& instr : llvm::reverse(instrs)) {
        if (instr->isPhi()) break;
        const BlockId place = ends_ != nullptr ? findPlacePastLoop(*instr, block) : findPlace(*instr, block);
        readers_.spare() = place;
        forEachInput(*instr, [&](Operand input) { noteReader(input, place); });
        if (place == block) continue;
        arrivals_[place].push_back(std::exchange(instr, nullptr));
        moved = true;
      }
      if (moved) std::erase(instrs, nullptr);
    }
    for (const auto [block, arrivals] : llvm::zip(fn_.blocks, arrivals_)) {
      if (arrivals.empty()) continue;
      block.instrs.insert(block.instrs.begin() + std::ssize(block.phis()), arrivals.rbegin(), arrivals.rend());
    }
  }

 private:
  /// If `input` may be no value, the spare must hold `block`.
  void noteReader(Operand input, BlockId block) {
    BlockId& common = readers_[input];
    const BlockId others = std::exchange(common, block);
    if (ori::pick(others.valid(), others.index(), block.index()) != block.index() &&
        !dominators_.dominates(block, others))
      common = dominators_.nearestCommon(others, block);
  }

  /// The block of all its readers, if a loop lies before that and then has fewer registers to hold.
  BlockId findPlacePastLoop(const Instr& instr, BlockId block) const {
    if (instr.defCount == 0 || ends_->inLoop(block)) return block;
    BlockId place;
    for (const Operand def : instr.defs()) {
      if (!def.isValue() || !readers_[def.value()].valid() || (place.valid() && place != readers_[def.value()]))
        return block;
      place = readers_[def.value()];
    }
    if (!ends_->liesPastLoop(block, place) || !effectsOf(instr).pure()) return block;
    const auto isHeldForIt = [&](Operand input) {
      const BlockId others = input.isValue() ? readers_[input.value()] : BlockId();
      return input.isValue() && !readsBankOnly(*fn_.defOf(input)) &&
             !(others.valid() && (ends_->inLoop(others) || ends_->liesPastLoop(block, others)));
    };
    return std::ranges::count_if(instr.inputs(), isHeldForIt) < instr.defCount ? place : block;
  }

  /// One side of the block's own branch, if nothing else needs the results and no more registers stay live for it.
  BlockId findPlace(const Instr& instr, BlockId block) const {
    const auto& succs = fn_.blocks[block].succs;
    const auto isValue = [](Operand slot) { return slot.isValue() && slot.file == ori::RegFile::Gpr; };
    if (succs.size() != 2 || instr.defCount == 0 || !traits(instr.opcode).effects.pure() || !effectsOf(instr).pure())
      return block;
    for (const BlockId side : succs) {
      const auto onlyThere = [&](Operand def) {
        return def.isImm() || (def.isValue() &&
                               (!readers_[def.value()].valid() || dominators_.dominates(side, readers_[def.value()])));
      };
      if (fn_.blocks[side].preds.size() != 1 || !std::ranges::all_of(instr.defs(), onlyThere)) continue;
      // What reads no register is a load of some kind, and best started early.
      if (fn_.blocks[side].cold && !fn_.blocks[block].cold) return side;
      if (std::ranges::any_of(instr.inputs(), isValue) && !endsThread(succs[0] == side ? succs[1] : succs[0]))
        return side;
    }
    return block;
  }

  bool endsThread(BlockId block) const { return fn_.blocks[block].instrs.front()->opcode == ori::Opcode::EXIT; }

  ori::Function& fn_;
  const LoopEnds* ends_;
  analysis::Dominators dominators_;
  ori::SlotMap<BlockId> readers_;  ///< The nearest block that dominates all of them.
  IdMap<BlockId, std::vector<Instr*>> arrivals_;
};

}  // namespace

void sinkIntoBranches(ori::Function& fn) {
  if (fn.blocks.size() > 1) Sinker(fn, nullptr).run();
}

void sinkPastLoops(ori::Function& fn) {
  if (!hasCycle(fn)) return;
  const LoopEnds ends(fn);
  Sinker(fn, &ends).run();
}

}  // namespace ptxng::opt
