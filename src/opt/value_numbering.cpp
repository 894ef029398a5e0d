#include <algorithm>
#include <bit>

#include "analysis/dominators.h"
#include "opt/evaluate.h"
#include "opt/forwarding.h"
#include "opt/loop_ends.h"
#include "opt/passes.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Operand;

uint64_t hashOfComputation(const Instr& instr) {
  uint64_t hash = static_cast<uint64_t>(instr.opcode) << 32 | static_cast<uint32_t>(instr.offset);
  const auto mix = [&](uint64_t word) { hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15; };
  for (const uint64_t word : std::bit_cast<std::array<uint64_t, 2>>(instr.mods)) mix(word);
  for (const Operand source : instr.uses()) mix(source.bits);
  return hash >> 32;
}

bool sameComputation(const Instr& a, const Instr& b) {
  return sameOperation(a, b) && std::ranges::equal(a.uses(), b.uses());
}

}  // namespace

void numberValues(ori::Function& fn) {
  struct Entry {
    const Instr* instr = nullptr;
    ori::BlockId block;
    uint32_t hash = 0;
    uint32_t lastShared = 0;  ///< The index of the latest block that reads its results for that.
  };
  size_t count = 0;
  for (const ori::Block& block : fn.blocks) count += block.instrs.size();
  // The table holds only indices, so that it stays in the cache. Entry 0 stands for none.
  std::vector<uint32_t> table(std::bit_ceil(2 * count + 1));
  std::vector<Entry> entries(1);
  entries.reserve(count + 1);
  const analysis::Dominators dominators(fn);
  const LoopEnds ends(fn);
  Forwarding forwarding(fn);
  // Each block that sharing keeps a value live across costs later phases time, and beyond the registers gains nothing.
  uint64_t budget = 256 * uint64_t{fn.blocks.size()} + 500'000;

  // In preorder, an entry that does not dominate this block dominates no later one either, so it can be overwritten.
  for (const ori::BlockId block : dominators.preorder()) {
    std::erase_if(fn.blocks[block].instrs, [&](const Instr* instr) {
      forwarding.apply(*instr);
      if (instr->defCount == 0 || instr->isPhi() || instr->isGuarded() || !effectsOf(*instr).pure()) return false;
      const auto hash = static_cast<uint32_t>(hashOfComputation(*instr));
      size_t index = hash & (table.size() - 1);
      while (table[index] != 0 &&
             (entries[table[index]].hash != hash || !sameComputation(*entries[table[index]].instr, *instr))) {
        index = (index + 1) & (table.size() - 1);
      }
      if (table[index] == 0) {
        table[index] = entries.size();
        entries.emplace_back();
      }
      Entry& entry = entries[table[index]];
      if (entry.instr == nullptr || !dominators.dominates(entry.block, block)) {
        entry = {instr, block, hash, block.index()};
        return false;
      }
      const uint32_t further = block.index() - std::min(block.index(), entry.lastShared);
      if (further > budget) {
        entry = {instr, block, hash, block.index()};
        return false;
      }
      budget -= further;
      entry.lastShared += further;
      // Loading it again costs less than holding it through the loop.
      if (instr->opcode == ori::Opcode::LDC && readsBankOnly(*instr) && ends.liesPastLoop(entry.block, block)) {
        entry = {instr, block, hash};
        return false;
      }
      for (size_t slot = 0; slot < instr->defCount; ++slot)
        forwarding.forward(instr->def(slot), entry.instr->def(slot));
      return true;
    });
  }
  forwarding.applyToPhis();
}

}  // namespace ptxng::opt
