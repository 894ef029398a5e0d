// What both sides of a branch do is done once, before they part or after they meet. A split warp then issues it once.
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <optional>

#include "analysis/liveness.h"
#include "opt/evaluate.h"
#include "opt/forwarding.h"
#include "opt/passes.h"

namespace ptxng::opt {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Operand;

constexpr size_t kMostCommonInstrs = 16;

bool mayMove(const Instr& instr) {
  const ori::Effects effects = effectsOf(instr);
  const auto isUniformSlot = [](Operand slot) { return !slot.isImm() && isUniform(slot.file); };
  return !instr.isPhi() && !instr.isGuarded() && std::ranges::none_of(instr.defs(), isUniformSlot) &&
         !effects.convergent && !effects.control && !effects.isVolatile && !effects.orders;
}

class TailMerger {
 public:
  explicit TailMerger(ori::Function& fn) : fn_(fn) {}

  void run() {
    for (Block& join : fn_.blocks) {
      const auto onlyLeadsHere = [&](BlockId pred) {
        return &fn_.blocks[pred] < &join && fn_.blocks[pred].succs.size() == 1 &&
               fn_.blocks[pred].terminator().opcode == ori::Opcode::BRA;
      };
      if (join.preds.size() != 2 || !std::ranges::all_of(join.preds, onlyLeadsHere)) continue;
      for (size_t merged = 0; merged < kMostCommonInstrs && mergeLast(join); ++merged) {
      }
    }
  }

 private:
  /// The phi of `join` that is the only reader of both results, if there is one.
  Instr* phiOfBoth(const Block& join, Operand first, Operand second) {
    if (!first.isValue() || !second.isValue()) return nullptr;
    if (reads_.size() == 0) reads_ = analysis::countUses(fn_);
    const auto readOnce = [&](Operand def) { return !reads_.contains(def.value()) || reads_[def.value()] == 1; };
    const std::span<Instr* const> phis = join.phis();
    const auto found =
        std::ranges::find_if(phis, [&](const Instr* phi) { return phi->use(0) == first && phi->use(1) == second; });
    return found != phis.end() && readOnce(first) && readOnce(second) ? *found : nullptr;
  }

  bool mergeLast(Block& join) {
    std::vector<Instr*>& first = fn_.blocks[join.preds[0]].instrs;
    std::vector<Instr*>& second = fn_.blocks[join.preds[1]].instrs;
    if (first.size() < 2 || second.size() < 2) return false;
    Instr& kept = *first[first.size() - 2];
    const Instr& dropped = *second[second.size() - 2];
    if (!sameOperation(kept, dropped) || kept.defCount > 1 || !mayMove(kept) || !mayMove(dropped)) return false;
    // At most one source may differ, since each that does may cost a copy.
    size_t differing = kept.useCount;
    for (size_t slot = 0; slot < kept.useCount; ++slot) {
      Operand other = kept.use(slot);
      other.bits = dropped.use(slot).bits;
      if (kept.use(slot) == dropped.use(slot)) continue;
      if (other != dropped.use(slot) || !other.isValue() || other.file != ori::RegFile::Gpr ||
          std::exchange(differing, slot) != kept.useCount)
        return false;
    }

    if (kept.defCount == 1) {
      const Instr* phi = phiOfBoth(join, kept.def(), dropped.def());
      if (phi == nullptr) return false;
      kept.def() = phi->def();
      fn_.recordDefs(kept);
      join.instrs.erase(std::ranges::find(join.instrs, phi));
    }
    const auto start = join.instrs.begin() + std::ssize(join.phis());
    join.instrs.insert(start + ((*start)->is(ori::Opcode::BSYNC) ? 1 : 0), &kept);
    if (differing != kept.useCount) {
      const Instr* phi = *join.instrs.insert(join.instrs.begin(), fn_.newPhi(ori::RegFile::Gpr, 2));
      phi->use(0) = kept.use(differing).plain();
      phi->use(1) = dropped.use(differing).plain();
      kept.use(differing).retarget(phi->def());
    }
    first.erase(first.end() - 2);
    second.erase(second.end() - 2);
    return true;
  }

  ori::Function& fn_;
  ori::SlotMap<uint32_t> reads_;
};

}  // namespace

void mergeTails(ori::Function& fn) { TailMerger(fn).run(); }

void hoistCommonHeads(ori::Function& fn) {
  std::optional<Forwarding> forwarding;
  const auto isSide = [&](BlockId succ) { return fn.blocks[succ].preds.size() == 1 && !fn.blocks[succ].cold; };
  for (Block& head : fn.blocks) {
    if (head.succs.size() != 2 || head.terminator().opcode != ori::Opcode::BRA ||
        !std::ranges::all_of(head.succs, isSide))
      continue;
    std::vector<Instr*>& first = fn.blocks[head.succs[0]].instrs;
    std::vector<Instr*>& second = fn.blocks[head.succs[1]].instrs;
    const auto isFree = [](const Instr* instr) {
      return mayMove(*instr) && effectsOf(*instr).pure() && !effectsOf(*instr).mayFault && instr->defCount > 0;
    };
    // Equal sources are defined before the branch, or by what has been hoisted already.
    for (size_t index = 0, seen = 0; index + 1 < first.size() && seen < kMostCommonInstrs; ++seen) {
      Instr* instr = first[index];
      const auto candidates = std::span(second).first(std::min(second.size(), kMostCommonInstrs));
      const auto twin = std::ranges::find_if(candidates, [&](const Instr* other) {
        if (!sameOperation(*instr, *other)) return false;
        if (forwarding) forwarding->apply(*other);
        if (forwarding) forwarding->apply(*instr);
        return std::ranges::equal(instr->uses(), other->uses()) && isFree(instr) && isFree(other);
      });
      if (twin == candidates.end()) {
        ++index;
        continue;
      }
      if (!forwarding) forwarding.emplace(fn);
      for (const auto [def, kept] : llvm::zip((*twin)->defs(), instr->defs())) forwarding->forward(def, kept.plain());
      second.erase(second.begin() + (twin - candidates.begin()));
      first.erase(first.begin() + static_cast<ptrdiff_t>(index));
      head.instrs.insert(head.instrs.end() - 1, instr);
    }
  }
  if (forwarding) forwarding->applyEverywhere();
}

}  // namespace ptxng::opt
