// `p ? f(x) : x` is one guarded instruction that updates x in place.
#include <algorithm>

#include "analysis/liveness.h"
#include "opt/passes.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Operand;

bool canUpdateInPlace(const Instr& instr, Operand old) {
  return instr.form == ori::Form::Machine && instr.defCount == 1 && instr.def().file == ori::RegFile::Gpr &&
         !instr.isGuarded() && effectsOf(instr).pure() && old.isValue() && old.file == ori::RegFile::Gpr &&
         std::ranges::find(instr.uses(), old, &Operand::plain) != instr.uses().end();
}

/// Turns `selection` into a guarded copy of `update`, which is left dead.
void takeOver(ori::Function& fn, Instr& selection, const Instr& update, Operand condition, Operand old) {
  fn.reshape(selection, 1, update.useCount, 1);
  selection.opcode = update.opcode;
  selection.mods = update.mods;
  selection.flags = update.flags;
  selection.offset = update.offset;
  std::ranges::copy(update.uses(), selection.uses().begin());
  selection.tied()[0] = old;
  selection.guard() = condition;
}

}  // namespace

void guardSelections(ori::Function& fn) {
  if (!fn.mayContain(ori::Opcode::SEL)) return;
  ori::SlotMap<uint32_t> uses;
  ori::SlotMap<ori::BlockId> homes;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const ori::BlockId block(index);
    for (Instr* instr : fn.blocks[block].instrs) {
      if (!instr->is(ori::Opcode::SEL) || instr->isGuarded() || instr->def().file != ori::RegFile::Gpr) continue;
      const Operand condition = instr->use(2);
      if (!condition.isValue() || condition.file != ori::RegFile::Pred) continue;
      for (const size_t side : {0, 1}) {
        const Operand updated = instr->use(side);
        const Operand old = instr->use(1 - side);
        if (!updated.isValue() || !canUpdateInPlace(*fn.defOf(updated), old)) continue;
        if (uses.size() == 0) {
          uses = analysis::countUses(fn);
          homes = analysis::findHomes(fn);
        }
        if (uses[updated] != 1 || homes[updated] != block) continue;
        takeOver(fn, *instr, *fn.defOf(updated), side == 0 ? condition : inverted(condition), old);
        break;
      }
    }
  }
}

}  // namespace ptxng::opt
