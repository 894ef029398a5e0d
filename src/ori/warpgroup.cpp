#include "ori/warpgroup.h"

#include <algorithm>

namespace ptxng::ori {

IdMap<BlockId, uint32_t> ownedRegisters(const Function& fn) {
  if (!fn.resources.changesRegisters) return {};
  IdMap<BlockId, uint32_t> atEntry(fn.blocks.size(), fn.resources.registerLimit);
  IdMap<BlockId, uint32_t> owned(fn.blocks.size());
  atEntry[BlockId(0)] = fn.resources.launchRegisters;
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t index = 0; index < fn.blocks.size(); ++index) {
      const BlockId id(index);
      uint32_t atExit = owned[id] = atEntry[id];
      for (const Instr* instr : fn.blocks[id].instrs) {
        if (instr->opcode != Opcode::SETMAXREG) continue;
        atExit = instr->use(0).bits;
        owned[id] = std::min(owned[id], atExit);
      }
      for (const BlockId succ : fn.blocks[id].succs) {
        changed |= succ <= id && atExit < atEntry[succ];
        atEntry[succ] = std::min(atEntry[succ], atExit);
      }
    }
  }
  return owned;
}

}  // namespace ptxng::ori
