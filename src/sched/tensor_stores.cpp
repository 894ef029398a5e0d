#include "sched/tensor_stores.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallSet.h>

#include "analysis/liveness.h"

namespace ptxng::sched {
namespace {

using ori::Instr;
using ori::Opcode;
using ori::Operand;

/// The sources besides the loaded words, such as a factor, whose lives may get longer.
constexpr size_t kMostSharedSources = 4;

/// Adds its other sources to `shared`.
bool changesLoadedWord(const ori::Function& fn, const Instr& instr, llvm::SmallSet<uint32_t, 8>& shared) {
  const ori::Effects effects = effectsOf(instr);
  if (instr.form != ori::Form::Machine || instr.defCount != 1 || instr.isGuarded() || !effects.pure() ||
      effects.mayFault)
    return false;
  size_t loaded = 0;
  for (const Operand source : instr.uses()) {
    if (source.isReg() || (source.isValue() && source.file != ori::RegFile::Gpr)) return false;
    if (!source.isValue()) continue;
    if (fn.defOf(source)->opcode == Opcode::LDTM) {
      ++loaded;
    } else {
      shared.insert(source.bits);
    }
  }
  return loaded == 1 && shared.size() <= kMostSharedSources;
}

}  // namespace

void sinkIntoTensorStores(ori::Function& fn) {
  if (!fn.mayContain(Opcode::STTM) || !fn.mayContain(Opcode::LDTM)) return;
  const ori::SlotMap<uint32_t> uses = analysis::countUses(fn);
  const ori::SlotMap<ori::BlockId> homes = analysis::findHomes(fn);
  std::vector<Instr*> backwards;
  llvm::DenseSet<const Instr*> sunk;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const ori::BlockId id(index);
    std::vector<Instr*>& instrs = fn.blocks[id].instrs;
    backwards.clear();
    for (Instr* instr : llvm::reverse(instrs)) {
      if (sunk.erase(instr)) continue;
      backwards.push_back(instr);
      if (instr->opcode != Opcode::STTM) continue;
      llvm::SmallSet<uint32_t, 8> shared;
      for (const Operand word : llvm::reverse(instr->uses().subspan(1))) {
        if (!word.isValue() || uses[word] != 1 || homes[word] != id) continue;
        if (changesLoadedWord(fn, *fn.defOf(word), shared)) sunk.insert(backwards.emplace_back(fn.defOf(word)));
      }
    }
    instrs.assign(backwards.rbegin(), backwards.rend());
  }
}

}  // namespace ptxng::sched
