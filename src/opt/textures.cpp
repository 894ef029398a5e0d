// Queries and fetches of textures.
#include <llvm/ADT/STLExtras.h>
#include <algorithm>
#include "analysis/dominators.h"
#include "opt/accesses.h"
#include "opt/evaluate.h"
#include "opt/forwarding.h"
#include "opt/passes.h"
#include "opt/slice.h"
#include "ori/handles.h"

namespace ptxng::opt {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;

bool letsFetchPass(const Instr* instr) {
  const ori::Effects effects = effectsOf(*instr);
  return isFetch(instr->opcode) || instr->opcode == ori::Opcode::BRA ||
         (!isSynchronisationPoint(effects) && (effects.writes & ori::kGlobal) == 0);
}

/// The block whose branch parts the two ways that meet in `join`, if a fetch may pass what is on them.
BlockId headOfHarmlessBranch(const ori::Function& fn, BlockId join) {
  const auto& preds = fn.blocks[join].preds;
  if (preds.size() != 2 || std::ranges::max(preds) >= join) return {};
  const auto above = [&](BlockId id) {
    const Block& arm = fn.blocks[id];
    return arm.preds.size() == 1 && arm.succs.size() == 1 && std::ranges::all_of(arm.instrs, letsFetchPass)
               ? arm.preds[0]
               : id;
  };
  const BlockId head = above(preds[0]);
  return head == above(preds[1]) && fn.blocks[head].succs.size() == 2 ? head : BlockId();
}

}  // namespace

void shareTextureQueries(ori::Function& fn) {
  constexpr size_t kRememberedQueries = 32;
  if (!fn.mayContain(ori::Opcode::TXQ)) return;
  const analysis::Dominators dominators(fn);
  Forwarding forwarding(fn);
  std::vector<std::pair<const Instr*, BlockId>> known;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId block(index);
    std::erase_if(fn.blocks[block].instrs, [&](const Instr* query) {
      if (query->opcode != ori::Opcode::TXQ || query->isGuarded()) return false;
      // No kernel can change the header of a texture that it uses.
      for (const auto& [earlier, home] : known) {
        if (!dominators.dominates(home, block) || !sameOperation(*earlier, *query) ||
            !std::ranges::equal(earlier->uses(), query->uses()))
          continue;
        for (const auto [def, kept] : llvm::zip(query->defs(), earlier->defs())) forwarding.forward(def, kept.plain());
        return true;
      }
      if (known.size() == kRememberedQueries) known.erase(known.begin());
      known.emplace_back(query, block);
      return false;
    });
  }
  forwarding.applyEverywhere();
}

void hoistFetches(ori::Function& fn) {
  using enum ori::Opcode;
  constexpr size_t kMostHoistedFetches = 2;
  if (std::ranges::none_of(std::array{TEX, TLD, TLD4, TXD}, [&](ori::Opcode fetch) { return fn.mayContain(fetch); }))
    return;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    Block& join = fn.blocks[BlockId(index)];
    const BlockId head = headOfHarmlessBranch(fn, BlockId(index));
    for (size_t hoisted = 0; head.valid() && hoisted < kMostHoistedFetches; ++hoisted) {
      const auto fetch = std::ranges::find_if(
          join.instrs, [](const Instr* instr) { return isFetch(instr->opcode) || !letsFetchPass(instr); });
      if (fetch == join.instrs.end() || !isFetch((*fetch)->opcode)) break;
      std::optional<Slicer::Slice> slice = Slicer(fn, join).feeding((*fetch)->inputs());
      if (!slice || std::ranges::any_of(*slice, &Instr::isPhi)) break;
      slice->push_back(*fetch);
      std::erase_if(join.instrs, [&](const Instr* instr) { return llvm::is_contained(*slice, instr); });
      std::vector<Instr*>& before = fn.blocks[head].instrs;
      before.insert(before.end() - 1, slice->begin(), slice->end());
    }
  }
}

}  // namespace ptxng::opt
