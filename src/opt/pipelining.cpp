// A loop of one block loads for its next iteration at its end, from where the scheduler lifts the loads to the last
// reader of what they replace. So they need no second set of registers.
#include <llvm/ADT/STLExtras.h>
#include <algorithm>
#include "opt/accesses.h"
#include "opt/counted_loops.h"
#include "opt/forwarding.h"
#include "opt/passes.h"
#include "opt/slice.h"
#include "ori/cfg.h"
#include "ori/knobs.h"

namespace ptxng::opt {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Operand;

/// With less work after the last reader of a load, there is nothing to hide its latency behind.
constexpr size_t kShortestShadow = 16;

class Pipeliner {
 public:
  Pipeliner(ori::Function& fn, BlockId loop, Forwarding& forwarding) : fn_(fn), loop_(loop), forwarding_(forwarding) {}

  bool run() {
    if (!findLoads()) return false;
    const size_t backEdge = block().predIndex(loop_);
    const BlockId before = splitEdge(fn_, block().preds[1 - backEdge], loop_);
    const Operand taken = block().terminator().guard();
    const Operand again = block().succs[0] == loop_ ? taken : inverted(taken);
    for (const auto& [load, slice] : loads_) {
      const Instr& first = copyTo(fn_.blocks[before], *load, slice, 1 - backEdge);
      Instr& next = copyTo(block(), *load, slice, backEdge);
      // After the last iteration, the address may be no valid one.
      fn_.reshape(next, next.defCount, next.useCount, next.defCount);
      next.guard() = again;
      for (size_t slot = 0; slot < load->defCount; ++slot) {
        const Instr& phi = **block().instrs.insert(block().instrs.begin(), fn_.newPhi(ori::RegFile::Gpr, 2));
        phi.use(1 - backEdge) = first.def(slot).plain();
        phi.use(backEdge) = next.def(slot).plain();
        forwarding_.forward(load->def(slot), phi.def());
      }
      std::erase(block().instrs, load);
    }
    return true;
  }

 private:
  Block& block() const { return fn_.blocks[loop_]; }

  static bool blocksLoads(const Instr* instr) {
    const ori::Effects effects = effectsOf(*instr);
    return isSynchronisationPoint(effects) || (effects.writes & ori::kGlobal) != 0;
  }

  /// Whether the next iteration's load could be issued well before the end of this one.
  bool hasShadow(const Instr& load) const {
    size_t length = 0;
    for (const Instr* instr : llvm::drop_begin(llvm::reverse(block().instrs))) {
      const bool reads = std::ranges::any_of(instr->inputs(), [&](Operand input) { return fn_.defOf(input) == &load; });
      if (reads || (blocksLoads(instr) && !load.mods.has(ori::Mod::CONSTANT))) return false;
      if (++length == kShortestShadow) return true;
    }
    return false;
  }

  bool findLoads() {
    const auto reach = std::ranges::find_if(block().instrs, blocksLoads);
    const size_t backEdge = block().predIndex(loop_);
    std::optional<Slicer> slicer;
    size_t registers = 0;
    for (Instr* load : llvm::make_range(block().instrs.begin(), reach)) {
      if (load->opcode != ori::Opcode::LDG) continue;
      registers += load->defCount;
      // One load that stays would make the iteration wait all the same.
      if (registers > fn_.knobs().pipelineRegisters || !asPlainAccess(*load) || !hasShadow(*load)) return false;
      if (!slicer) slicer.emplace(fn_, block());
      const std::optional<Slicer::Slice> slice = slicer->feeding(load->inputs());
      const auto isKnownEarly = [&](const Instr* instr) {
        return !instr->isPhi() || (std::ranges::none_of(instr->uses(), &Operand::isUndef) &&
                                   slicer->feeding(instr->uses().subspan(backEdge, 1)));
      };
      if (!slice || !std::ranges::all_of(*slice, isKnownEarly)) return false;
      loads_.emplace_back(load, *slice);
    }
    return slicer && slicer->feeding(block().terminator().inputs());
  }

  /// Repeats the load and its address before the branch of `host`, for the iteration that `edge` starts.
  Instr& copyTo(Block& host, const Instr& load, const Slicer::Slice& slice, size_t edge) {
    llvm::SmallDenseMap<uint32_t, Operand> renamed;
    const auto repeat = [&](const Instr& instr) -> Instr& {
      Instr& copy = **host.instrs.insert(host.instrs.end() - 1, fn_.clone(instr));
      for (Operand& input : copy.inputs()) {
        if (input.isValue() && renamed.contains(input.bits)) input.retarget(renamed[input.bits]);
      }
      for (const auto [def, fresh] : llvm::zip(instr.defs(), copy.defs())) {
        if (def.isValue()) renamed[def.bits] = fresh.plain();
      }
      return copy;
    };
    for (const Instr* instr : slice) {
      if (instr->isPhi()) {
        renamed[instr->def().bits] = instr->use(edge);
      } else {
        repeat(*instr);
      }
    }
    return repeat(load);
  }

  ori::Function& fn_;
  BlockId loop_;
  Forwarding& forwarding_;
  std::vector<std::pair<Instr*, Slicer::Slice>> loads_;
};

}  // namespace

void pipelineLoops(ori::Function& fn) {
  Forwarding forwarding(fn);
  bool changed = false;
  for (size_t index = 0, count = fn.blocks.size(); index < count; ++index) {
    const BlockId loop(index);
    if (loopsByItself(fn, loop) && !fn.blocks[loop].cold && fn.blocks[loop].trips != 1)
      changed |= Pipeliner(fn, loop, forwarding).run();
  }
  if (!changed) return;
  forwarding.applyEverywhere();
  sortBlocks(fn);
  removeDeadCode(fn);
  fn.chores.simplify = true;
}

}  // namespace ptxng::opt
