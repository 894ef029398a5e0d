// Barriers and fences that order nothing which their neighbours do not.
#include <llvm/ADT/STLExtras.h>
#include <algorithm>
#include "analysis/block_uniformity.h"
#include "opt/accesses.h"
#include "opt/passes.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Opcode;

bool waitsForWholeBlock(const Instr& instr) {
  return instr.opcode == Opcode::BAR && instr.mods.has(ori::Mod::SYNC) && !instr.isGuarded() && instr.use(0).isImm() &&
         instr.use(1).is(0);
}

/// A barrier is idle if only computation lies between it and the one before, or only loads on both of its sides.
void findIdleBarriers(const ori::Block& block, llvm::SmallVectorImpl<const Instr*>& idle) {
  const Instr* last = nullptr;
  bool lastFollowsLoads = false;
  bool loads = false;
  for (Instr* instr : block.instrs) {
    if (waitsForWholeBlock(*instr)) {
      const bool follows = last != nullptr && last->use(0) == instr->use(0);
      if (follows && !loads) {
        idle.push_back(instr);
        continue;
      }
      if (follows && lastFollowsLoads) idle.push_back(last);
      last = instr;
      lastFollowsLoads = follows;
      loads = false;
    } else if (last != nullptr && !effectsOf(*instr).pure()) {
      const std::optional<PlainAccess> access = asPlainAccess(*instr);
      loads = true;
      if (!access || access->stores) last = nullptr;
    }
  }
}

bool isPartOfFence(const Instr* instr) {
  constexpr std::array kParts = {Opcode::ERRBAR, Opcode::CGAERRBAR, Opcode::CCTL};
  return llvm::is_contained(kParts, instr->opcode) && instr->useCount == 0 && !instr->isGuarded();
}

}  // namespace

void removeIdleBarriers(ori::Function& fn) {
  if (!fn.mayContain(Opcode::BAR) || fn.takesPartInCalls()) return;
  llvm::SmallVector<const Instr*> idle;
  for (const ori::Block& block : fn.blocks) findIdleBarriers(block, idle);
  if (idle.empty()) return;
  // Where warps part, one's barrier may be the partner of another instruction in the other.
  const analysis::BlockUniformity uniformity(fn);
  for (const auto [index, block] : llvm::enumerate(fn.blocks)) {
    for (const Instr* instr : block.instrs) {
      if (instr->opcode == Opcode::BAR && (!waitsForWholeBlock(*instr) || !uniformity.isRunByAll(ori::BlockId(index))))
        return;
    }
  }
  std::ranges::sort(idle);
  for (ori::Block& block : fn.blocks)
    std::erase_if(block.instrs, [&](const Instr* instr) { return std::ranges::binary_search(idle, instr); });
}

void removeRepeatedFences(ori::Function& fn) {
  if (!fn.mayContain(Opcode::MEMBAR)) return;
  const auto isSame = [](const Instr* a, const Instr* b) { return a->opcode == b->opcode && a->mods == b->mods; };
  for (ori::Block& block : fn.blocks) {
    std::span<Instr*> previous;
    for (auto next = block.instrs.begin(); next != block.instrs.end();) {
      if ((*next)->opcode != Opcode::MEMBAR || (*next)->isGuarded()) {
        if (!effectsOf(**next++).pure()) previous = {};
        continue;
      }
      const std::span<Instr*> fence(next, std::find_if_not(next + 1, block.instrs.end(), isPartOfFence));
      next += std::ssize(fence);
      if (std::ranges::equal(previous, fence, isSame)) {
        std::ranges::fill(fence, nullptr);
      } else {
        previous = fence;
      }
    }
    std::erase(block.instrs, nullptr);
  }
}

}  // namespace ptxng::opt
