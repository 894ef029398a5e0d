#include "scoreboard/scoreboard.h"

#include <algorithm>
#include <bit>

#include "scoreboard/listing.h"

namespace ptxng::scoreboard {
namespace {

using ori::Opcode;
using ori::Operand;

/// With three register sources, source n is in operand slot n, and two of them may share a bank.
bool gainsFromReuse(const ori::Instr& instr) {
  const bool multiplyAdd = instr.opcode == Opcode::FFMA || instr.opcode == Opcode::DFMA;
  return multiplyAdd && !instr.isGuarded() && std::ranges::all_of(instr.uses(), [](const Operand& slot) {
           return slot.isReg() && slot.file == ori::RegFile::Gpr;
         });
}

}  // namespace

void setExactControls(ori::Function& fn) {
  Listing listing(fn);
  chooseScoreboards(listing);
  placeWaits(listing);
  computeGaps(listing);
  listing.writeBack(fn);
}

void setReuseFlags(ori::Function& fn) {
  if (!fn.mayContain(Opcode::FFMA) && !fn.mayContain(Opcode::DFMA)) return;
  for (const ori::Block& block : fn.blocks) {
    for (size_t index = 1; index < block.instrs.size(); ++index) {
      const ori::Instr& first = *block.instrs[index - 1];
      const ori::Instr& second = *block.instrs[index];
      if (first.opcode != second.opcode || !gainsFromReuse(first) || !gainsFromReuse(second)) continue;
      if (first.control.yield || second.control.waitMask != 0 ||
          fn.target->timing().of(first.mnemonic(), first.mods).scoreboarded)
        continue;
      for (uint32_t slot = 0; slot < first.useCount; slot += first.use(slot).width) {
        Operand& source = first.use(slot);
        source.reuse = source.bits == second.use(slot).bits && source.bits != first.def().bits;
      }
    }
  }
}

void setConservativeControls(ori::Function& fn) {
  Listing listing(fn);
  const auto first = static_cast<uint8_t>(std::bit_width(listing.reserved));
  for (Line& line : listing.lines) {
    if (Listing::finishesLate(line)) line.writeScoreboard = first;
    if (listing.readsLate(line)) line.readScoreboard = first + 1;
    line.waits = 0b11 << first | (line.drains ? listing.reserved : 0);
    line.gap = std::max(line.gap, target::kMaxStall);
    if (!line.timing.isTimed(true, target::RegisterFile::Gpr)) continue;
    for (const Access& write : listing.writes(line)) {
      line.gap = std::max(line.gap, listing.distances.horizon(true, write.file, write.port));
    }
  }
  listing.writeBack(fn);
}

}  // namespace ptxng::scoreboard
