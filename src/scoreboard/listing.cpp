#include "scoreboard/listing.h"

#include <algorithm>
#include <utility>

#include "ori/slot_map.h"
#include "ori/tensor_memory.h"
#include "ori/warpgroup.h"
#include "sched/accesses.h"

namespace ptxng::scoreboard {
namespace {

using mercury::Mnemonic;
using ori::Opcode;

mercury::Control controlFor(const Line& line, uint32_t stall) {
  // As ptxas does: a warp that must pause anyway lets the others run.
  const bool pauses = stall >= 3 && !line.timing.scoreboarded && line.timing.port != target::Port::Branch;
  mercury::Control control;
  control.stall = stall == target::kDrainCycles ? 0 : stall;
  control.yield = pauses || stall > target::kMaxStallWithoutYield;
  control.writeScoreboard = line.writeScoreboard;
  control.readScoreboard = line.readScoreboard;
  control.waitMask = line.waits;
  return control;
}

/// The least that ptxas leaves between a product and the next, after an arrival, and after a wait.
uint32_t warpgroupGap(const ori::Instr& instr) {
  if (instr.opcode == Opcode::WARPGROUP) return instr.mods.has(ori::Mod::ARRIVE) ? 6 : 2;
  const uint32_t quads = (instr.mods.has(ori::Mod::F16) ? 2 : 1) * instr.defCount / 4;
  return std::max(quads, instr.mods.has(ori::Mod::GSB0) ? 9U : 8U) - 4;
}

}  // namespace

[[gnu::flatten]] Listing::Listing(ori::Function& fn) : distances(fn.target->timing().distances) {
  std::vector<uint32_t> starts;
  starts.reserve(fn.blocks.size());
  size_t count = 0;
  for (const ori::Block& block : fn.blocks) {
    starts.push_back(static_cast<uint32_t>(count));
    count += block.instrs.size();
  }
  lines.reserve(count);
  accesses.resize(4 * count);
  const target::TimingModel& model = fn.target->timing();
  drainsAtExit_ = mayHaveTensorRequests(fn);
  for (const ori::Block& block : fn.blocks) {
    for (ori::Instr* instr : block.instrs) {
      append(model, *instr);
      lines.back().startsBlock = instr == block.instrs.front();
      if (instr->opcode == Opcode::BRA) lines.back().target = starts.at(instr->offset);
      if (instr->opcode != Opcode::BRX) continue;
      for (const ori::BlockId successor : block.succs)
        indirectJumps.emplace_back(size() - 1, starts[successor.index()]);
    }
  }
  accesses.resize(lines.empty() ? 0 : lines.back().endAccess);
  if (!lines.empty()) lines.back().fallsThrough = false;
}

void Listing::append(const target::TimingModel& model, ori::Instr& instr) {
  uint32_t count = lines.empty() ? 0 : lines.back().endAccess;
  const size_t most = count + instr.defCount + instr.inputs().size();
  if (most > accesses.size()) accesses.resize(2 * most);
  Line& line = lines.emplace_back();
  line.instr = &instr;
  line.timing = sched::timingOf(model, instr);
  line.guarded = instr.isGuarded();
  line.gap = std::max(line.timing.minStall, line.timing.settle);
  const auto add = [&](const ori::Operand& slot, target::Port port) {
    const target::RegisterFile file = sched::machineFile(slot.file);
    accesses[count] = {target::flatRegister(file, slot.bits), file, port};
    count += ori::maskIf(sched::namesStorage(slot)) & (file != target::RegisterFile::Barrier ? 1 : 0);
  };
  line.firstRead = count;
  sched::forEachSource(instr, line.timing, add);
  line.firstWrite = count;
  sched::forEachWrite(instr, line.timing, add);
  line.endAccess = count;
  if (instr.opcode == Opcode::GMMA || instr.opcode == Opcode::WARPGROUP) line.gap = warpgroupGap(instr);
  if (!line.timing.scoreboarded && line.timing.port != target::Port::Branch) return;

  const Mnemonic mnemonic = instr.mnemonic();
  const ori::Effects effects = ori::effectsOf(instr);
  const bool hasResult = line.timing.scoreboarded && instr.defCount != 0;
  line.fence = effects.orders;
  line.strong = hasResult && effects.isVolatile && (effects.reads != ori::kNoMemory || mnemonic == Mnemonic::LDTM);
  line.awaited = (hasResult && instr.flags.awaited) || mnemonic == Mnemonic::FENCE;
  // A BMOV into a barrier is illegal with a write scoreboard; its read scoreboard stands in.
  const bool movesBarrier = mnemonic == Mnemonic::BMOV && line.timing.scoreboarded;
  const bool fillsBarrier = movesBarrier && line.firstWrite == line.endAccess;
  line.awaited |= movesBarrier && !fillsBarrier;
  line.awaited |= mnemonic == Mnemonic::SYNCS && instr.flags.awaited;
  // Another part of the warp may refill the staging registers at the next jump. A block's MEMBAR does not hold the
  // warp up by itself: ptxas waits for it in this way.
  line.holdsNext =
      !line.awaited && (fillsBarrier || (line.timing.readsUniformLate && instr.flags.anchored && !hasResult) ||
                        (mnemonic == Mnemonic::MEMBAR && instr.mods.has(ori::Mod::CTA)));
  if (mnemonic == Mnemonic::LDGDEPBAR || mnemonic == Mnemonic::UTMACMDFLUSH) {
    const bool bulk = mnemonic == Mnemonic::UTMACMDFLUSH;
    const uint8_t counter = bulk ? target::kBulkScoreboard : target::kCopyScoreboard;
    (bulk ? line.readScoreboard : line.writeScoreboard) = counter;
    reserved |= 1U << counter;
    line.commits = true;
    line.holdsNext = false;
    line.gap = target::kScoreboardRise;
  }
  line.drains = mnemonic == Mnemonic::BRX || mnemonic == Mnemonic::CALL || mnemonic == Mnemonic::RET ||
                mnemonic == Mnemonic::ENDCOLLECTIVE || instr.mods.has(ori::Mod::COLLECTIVE);
  if (instr.opcode == Opcode::SETMAXREG) line.drains = line.awaited = true;
  if (instr.opcode == Opcode::SETMAXREG && instr.mods.has(ori::Mod::DEALLOC))
    line.timing.minStall = line.gap = target::kDrainCycles;
  line.drains |= drainsAtExit_ && mnemonic == Mnemonic::EXIT;
  if (line.drains) line.gap = std::max<uint32_t>(line.gap, target::kLongestAfterRead);
  const bool jumps = mnemonic == Mnemonic::BRA && instr.mods.empty() && instr.useCount == 0;
  line.fallsThrough =
      line.guarded || !(jumps || mnemonic == Mnemonic::EXIT || mnemonic == Mnemonic::BRX || mnemonic == Mnemonic::RET);
}

bool Listing::readsLate(const Line& line) const {
  return line.holdsNext ||
         std::ranges::any_of(reads(line), [&line](const Access& read) { return line.timing.readsLate(read.file); });
}

void Listing::writeBack(ori::Function& fn) const {
  const Line* line = lines.data();
  uint32_t padding = 0;
  for (ori::Block& block : fn.blocks) {
    for (size_t index = 0; index < block.instrs.size(); ++index, ++line) {
      while (padding != 0) {
        const uint32_t stall = std::min(padding, target::kMaxStall);
        ori::Instr* nop = fn.newInstr(Opcode::NOP, 0, 0);
        nop->line = line->instr->line;
        nop->control = controlFor({}, stall);
        block.instrs.insert(block.instrs.begin() + static_cast<ptrdiff_t>(index++), nop);
        padding -= stall;
      }
      const uint32_t longest = std::max<uint32_t>(target::kMaxStall, line->timing.minStall);
      const uint32_t stall = line->timing.minStall == target::kDrainCycles ? longest : std::min(line->gap, longest);
      line->instr->control = controlFor(*line, stall);
      // The DEPBAR before it makes room on its scoreboard.
      if (line->instr->opcode == Opcode::TCATOMSWS && line->writeScoreboard != kNone)
        line[-1].instr->use(0).bits = line->writeScoreboard;
      if (line->waits != 0 && isGroupWait(*line->instr)) {
        // It has no room for other waits.
        ori::Instr* nop = fn.newInstr(Opcode::NOP, 0, 0);
        nop->line = line->instr->line;
        nop->control.waitMask = std::exchange(line->instr->control.waitMask, 0);
        block.instrs.insert(block.instrs.begin() + static_cast<ptrdiff_t>(index++), nop);
      }
      padding = line->fallsThrough ? line->gap - stall : 0;
    }
  }
}

}  // namespace ptxng::scoreboard
