#include "sim/scoreboard.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace ptxng::sim {
namespace {

uint32_t unitBit(Unit unit) { return 1U << static_cast<uint32_t>(unit); }

/// The units that have delivered all earlier results once `unit` delivers one.
uint32_t resultOrder(Unit unit) { return unit == Unit::Global || unit == Unit::Other ? 0 : unitBit(unit); }

/// The units that have read all earlier sources once `unit` reads one.
uint32_t sourceOrder(Unit unit) {
  const uint32_t memory = unitBit(Unit::Global) | unitBit(Unit::Shared);
  return (unitBit(unit) & memory) != 0 ? memory : unitBit(unit);
}

std::string firstRegisterName(const RegisterSet& set) {
  uint32_t slot = 0;
  while (!set[slot]) ++slot;
  return registerName(slot);
}

}  // namespace

void Scoreboards::issue(const Op& op, LaneMask lanes) {
  if (op.endsReads) {
    for (Pending& entry : pending_) entry.reading &= (sourceOrder(Unit::Shared) & unitBit(entry.op->unit)) == 0;
    return;
  }
  const mercury::Control control = op.instruction.control;
  const uint32_t named =
      (1U << control.writeScoreboard | 1U << control.readScoreboard) & ~(1U << control.kNoScoreboard);
  if (named == 0 && op.liveResults == 0 && op.lateReads.none()) return;
  held_ |= named;
  if (pending_.size() >= mergeAt_) mergeRepeats();
  pending_.push_back({&op, lanes, true, true});
  unwritten_ |= op.writes;
  unread_ |= op.lateReads;
}

void Scoreboards::wait(uint32_t mask, uint32_t allowed) {
  if ((mask & held_) == 0) return;
  if (allowed == 0) held_ &= ~mask;
  uint32_t delivered = 0;
  uint32_t read = 0;
  unwritten_.reset();
  unread_.reset();
  const auto awaited = [&](uint32_t scoreboard) {
    if ((mask >> scoreboard & 1) == 0) return false;
    if (allowed == 0) return true;
    --allowed;
    return false;
  };
  for (Pending& entry : llvm::reverse(pending_)) {
    const mercury::Control control = entry.op->instruction.control;
    const Unit unit = entry.op->unit;
    const bool done = awaited(control.writeScoreboard) || (delivered & unitBit(unit)) != 0;
    if (done) delivered |= resultOrder(unit);
    if (awaited(control.readScoreboard) || done) read |= sourceOrder(unit);
    if (done || (entry.op->liveResults == 0 && control.writeScoreboard == control.kNoScoreboard)) entry.writing = false;
    if ((read & unitBit(unit)) != 0) entry.reading = false;
    unwritten_ |= entry.unwritten();
    if (entry.reading) unread_ |= entry.op->lateReads;
  }
  std::erase_if(pending_, [](const Pending& entry) { return !entry.reading && !entry.writing; });
}

void Scoreboards::checkEach(const Op& op, LaneMask lanes) const {
  const Unit unit = op.unit;
  for (const Pending& entry : pending_) {
    const LaneMask common = entry.lanes & lanes;
    if (common == 0) continue;
    const uint32_t earlier = unitBit(entry.op->unit);
    const auto refuse = [&](const RegisterSet& clash, std::string_view deed, std::string_view event) {
      if (clash.none()) return;
      throw Stop{FaultKind::Hazard,
                 fmt::format("{} is {} with no wait for the {} at {:#06x} to {} it", firstRegisterName(clash), deed,
                             spelling(entry.op->instruction.mnemonic), entry.op->address, event),
                 firstLane(common)};
    };
    refuse(op.reads & entry.unwritten(), "read", "write");
    if ((resultOrder(unit) & earlier) == 0) refuse(op.writes & entry.unwritten(), "written", "write");
    if (entry.reading && (sourceOrder(unit) & earlier) == 0) refuse(op.writes & entry.op->lateReads, "written", "read");
  }
}

/// Keeps the list short in a loop that never waits, by folding each instruction's runs into its last.
void Scoreboards::mergeRepeats() {
  llvm::DenseMap<const Op*, Pending*> latest;
  for (Pending& entry : llvm::reverse(pending_)) {
    const auto [found, isLatest] = latest.try_emplace(entry.op, &entry);
    if (isLatest) continue;
    found->second->lanes |= entry.lanes;
    entry.op = nullptr;
  }
  std::erase_if(pending_, [](const Pending& entry) { return entry.op == nullptr; });
  mergeAt_ = std::max(mergeAt_, 2 * pending_.size());
}

}  // namespace ptxng::sim
