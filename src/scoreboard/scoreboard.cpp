#include "scoreboard/scoreboard.h"

#include <algorithm>
#include <bit>

#include "scoreboard/listing.h"

namespace ptxng::scoreboard {
namespace {

using ori::Opcode;
using ori::Operand;

/// With three register sources, source n is in operand slot n, and two of them may share a bank.
bool gainsFromReuse(const Line& line) {
  const ori::Instr& instr = *line.instr;
  const bool multiplyAdd = instr.opcode == Opcode::FFMA || instr.opcode == Opcode::DFMA;
  return multiplyAdd && !line.guarded && !line.timing.scoreboarded &&
         std::ranges::all_of(instr.uses(),
                             [](const Operand& slot) { return slot.isReg() && slot.file == ori::RegFile::Gpr; });
}

/// Keeps a source in the reuse cache only if the very next instruction takes it out again, unchanged.
void setReuseFlags(const Listing& listing) {
  for (uint32_t index = 1; index < listing.size(); ++index) {
    const Line& first = listing.lines[index - 1];
    const Line& second = listing.lines[index];
    if (!gainsFromReuse(first) || first.instr->control.yield || second.startsBlock || second.waits != 0) continue;
    if (first.instr->opcode != second.instr->opcode || !gainsFromReuse(second)) continue;
    for (uint32_t slot = 0; slot < first.instr->useCount; slot += first.instr->use(slot).width) {
      Operand& source = first.instr->use(slot);
      source.reuse = source.bits == second.instr->use(slot).bits && source.bits != first.instr->def().bits;
    }
  }
}

}  // namespace

void setExactControls(ori::Function& fn) {
  Listing listing(fn);
  chooseScoreboards(listing);
  placeWaits(listing);
  computeGaps(listing);
  listing.writeBack(fn);
  setReuseFlags(listing);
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
