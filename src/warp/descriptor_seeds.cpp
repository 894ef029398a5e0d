#include "warp/descriptor_seeds.h"

#include <llvm/ADT/DenseMap.h>

#include <algorithm>

#include "analysis/liveness.h"
#include "ori/tensor_memory.h"
#include "ori/warpgroup.h"
#include "warp/uniform_twins.h"

namespace ptxng::warp {

using ori::Instr;
using ori::Opcode;
using ori::Operand;

DescriptorWork seedDescriptors(ori::Function& fn) {
  if (!fn.mayContain(Opcode::GMMA) && !mayHaveTensorRequests(fn)) return {};
  const ori::SlotMap<ori::BlockId> homes = analysis::findHomes(fn);
  IdMap<ori::BlockId, uint8_t> takesPhis;
  std::vector<Operand*> pending;
  for (const ori::Block& block : fn.blocks) {
    takesPhis.add(mayHaveUniformPhis(fn, block) ? 1 : 0);
    for (const Instr* instr : block.instrs) {
      for (size_t slot = 0; instr->opcode == Opcode::GMMA && slot < ori::kDescriptorSlots; ++slot)
        pending.push_back(&instr->use(ori::kDescriptors + slot));
      for (Operand& source : uniformTensorSources(*instr)) pending.push_back(&source);
    }
  }

  DescriptorWork work;
  llvm::DenseMap<uint32_t, Instr*> copies;
  while (!pending.empty()) {
    Operand& slot = *pending.back();
    pending.pop_back();
    if (!slot.isValue() || !fn.values[slot.value()].uniform || !fn.blocks[homes[slot.value()]].converged) continue;
    const Instr& def = *fn.defOf(slot);
    if (def.isPhi() ? takesPhis[homes[slot.value()]] != 0 : uniformTwin(def).has_value()) {
      if (!work.steps.insert(&def).second) continue;
      for (Operand& input : def.inputs()) pending.push_back(&input);
    } else if (slot.file == ori::RegFile::Gpr) {
      Instr*& copy = copies[slot.bits];
      if (copy == nullptr) {
        copy = fn.newInstr(Opcode::MOV, 1, 1);
        copy->line = def.line;
        copy->use(0) = slot.plain();
        copy->def() = Operand::ofValue(fn.values.add({.def = copy, .uniform = true}), ori::RegFile::Gpr);
      }
      slot.retarget(copy->def());
    }
  }

  std::vector<Instr*> code;
  std::vector<Instr*> waiting;
  for (ori::Block& block : fn.blocks) {
    code.clear();
    for (Instr* instr : block.instrs) {
      // The warp is whole only after the BSYNC.
      if (!instr->isPhi() && !instr->is(Opcode::BSYNC)) {
        code.insert(code.end(), waiting.begin(), waiting.end());
        waiting.clear();
      }
      for (const Operand def : code.emplace_back(instr)->defs()) {
        if (Instr* copy = def.isValue() ? copies.lookup(def.bits) : nullptr)
          work.seeds.insert(waiting.emplace_back(copy));
      }
    }
    block.instrs = code;
  }
  work.steps.insert(work.seeds.begin(), work.seeds.end());
  return work;
}

}  // namespace ptxng::warp
