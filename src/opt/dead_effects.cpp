// Dead code that no unread value gives away: loops that only count, and stores that nothing sees.
#include <llvm/ADT/STLExtras.h>
#include <algorithm>
#include "analysis/liveness.h"
#include "opt/accesses.h"
#include "opt/counted_loops.h"
#include "opt/passes.h"

namespace ptxng::opt {

void removeIdleLoops(ori::Function& fn) {
  constexpr size_t kLongestIdleLoop = 8;
  ori::SlotMap<uint32_t> reads;
  bool changed = false;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const ori::BlockId id(index);
    const ori::Block& block = fn.blocks[id];
    if (block.instrs.size() > kLongestIdleLoop) continue;
    const std::optional<CountedLoop> loop = asCountedLoop(fn, id);
    // Any other might never end.
    if (!loop || std::abs(loop->step) != 1 || loop->relation == ori::Mod::LE || loop->relation == ori::Mod::GE)
      continue;
    if (!std::ranges::all_of(llvm::drop_end(block.instrs),
                             [](const ori::Instr* instr) { return effectsOf(*instr).pure(); }))
      continue;
    if (reads.size() == 0) reads = analysis::countUses(fn);
    int64_t readsAfterwards = 0;
    for (const ori::Instr* instr : block.instrs) {
      for (const ori::Operand def : instr->defs()) readsAfterwards += def.isValue() ? reads[def.value()] : 0;
      readsAfterwards -= std::ranges::count_if(
          instr->inputs(), [&](ori::Operand input) { return llvm::is_contained(block.instrs, fn.defOf(input)); });
    }
    if (readsAfterwards != 0) continue;
    block.terminator().guard() = ori::boolean(block.succs[0] != id);
    changed = true;
  }
  if (changed) simplify(fn);
}

void removeDeadStores(ori::Function& fn) {
  constexpr size_t kRememberedStores = 8;
  llvm::SmallVector<PlainAccess, kRememberedStores> later;
  bool changed = false;
  for (ori::Block& block : fn.blocks) {
    later.clear();
    for (ori::Instr*& instr : llvm::reverse(block.instrs)) {
      if (traits(instr->opcode).effects.pure() && instr->flags == ori::InstrFlags()) continue;
      const std::optional<PlainAccess> access = asPlainAccess(*instr);
      const auto covers = [&](const PlainAccess& store) {
        return store.hasBaseOf(*access) && store.begin() <= access->begin() && access->end() <= store.end();
      };
      if (!access) {
        later.clear();
      } else if (!access->stores) {
        llvm::erase_if(later, [&](const PlainAccess& store) { return (store.space & access->space) != 0; });
      } else if (std::ranges::any_of(later, covers)) {
        instr = nullptr;
        changed = true;
      } else {
        if (later.size() == kRememberedStores) later.erase(later.begin());
        later.push_back(*access);
      }
    }
    if (changed) std::erase(block.instrs, nullptr);
  }
  if (changed) removeDeadCode(fn);
}

}  // namespace ptxng::opt
