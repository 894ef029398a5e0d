#include "sim/races.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "sim/step.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kRacePageBytes = 256;

bool isAtomic(Mnemonic mnemonic) {
  using enum Mnemonic;
  return mnemonic == ATOM || mnemonic == ATOMG || mnemonic == ATOMS || mnemonic == REDG || mnemonic == SYNCS ||
         mnemonic == ARRIVES;
}

bool storesWhatIsThere(const Step& step, uint32_t lane, const uint8_t* bytes, uint32_t size) {
  const Mnemonic mnemonic = step.op.instruction.mnemonic;
  if (mnemonic != Mnemonic::ST && mnemonic != Mnemonic::STG && mnemonic != Mnemonic::STS) return false;
  for (uint32_t at = 0; at < size; ++at) {
    if (bytes[at] != static_cast<uint8_t>(step.reg(step.op.value(1).reg, at / 4)[lane] >> at % 4 * 8)) return false;
  }
  return true;
}

}  // namespace

bool RaceDetector::Stamp::precedes(const Stamp& later) const {
  if (spread == Spread::Nobody || clock.barriers < later.clock.barriers) return true;
  if (spread == Spread::Cluster || thread / kLaneCount != later.thread / kLaneCount) return false;
  return clock.warpSyncs < later.clock.warpSyncs || (spread == Spread::Thread && thread == later.thread);
}

void RaceDetector::Stamp::add(const Stamp& later) {
  if (precedes(later)) {
    *this = later;
  } else {
    spread = std::max(spread, thread / kLaneCount == later.thread / kLaneCount ? Spread::Warp : Spread::Cluster);
  }
}

uint32_t RaceDetector::warpNumber(const Step& step) {
  const auto number = static_cast<uint32_t>(step.warp.block.rank * step.warp.block.warps.size() + step.warp.index);
  if (number >= clocks_.size()) clocks_.resize(number + 1);
  return number;
}

void RaceDetector::issue(const Step& step) {
  const Mnemonic mnemonic = step.op.instruction.mnemonic;
  if (mnemonic == Mnemonic::BAR || mnemonic == Mnemonic::UCGABAR_WAIT) {
    // A warp that arrives in pieces counts once.
    if (step.warp.waitingLanes(Wait::Gather) == 0) ++clocks_[warpNumber(step)].barriers;
  } else if (mnemonic == Mnemonic::WARPSYNC || mnemonic == Mnemonic::NOP || mnemonic == Mnemonic::ENDCOLLECTIVE) {
    ++clocks_[warpNumber(step)].warpSyncs;
  }
}

RaceDetector::Page& RaceDetector::pageAt(uint64_t place, uint32_t size) {
  const auto shift = static_cast<uint32_t>(std::countr_zero(size));
  if (latest_ == nullptr || latestNumber_ != place / kRacePageBytes) {
    latestNumber_ = place / kRacePageBytes;
    Page*& page = pageByNumber_[latestNumber_];
    if (page == nullptr) page = &pages_.emplace_back(Page{shift, std::vector<Cell>(kRacePageBytes >> shift)});
    latest_ = page;
  }
  if (shift < latest_->cellShift) {
    std::vector<Cell> finer(kRacePageBytes >> shift);
    for (size_t cell = 0; cell < finer.size(); ++cell)
      finer[cell] = latest_->cells[cell >> (latest_->cellShift - shift)];
    *latest_ = {shift, std::move(finer)};
  }
  return *latest_;
}

void RaceDetector::access(const Step& step, uint32_t lane, uint64_t place, const uint8_t* bytes, uint32_t size,
                          bool write) {
  const Kind kind = isAtomic(step.op.instruction.mnemonic) ? Kind::Atomic : write ? Kind::Write : Kind::Read;
  const uint32_t warp = warpNumber(step);
  const Stamp own = {clocks_[warp], static_cast<uint16_t>(warp * kLaneCount + lane), Spread::Thread};
  Page& page = pageAt(place, size);
  for (Cell& cell : std::span(page.cells).subspan(place % kRacePageBytes >> page.cellShift, size >> page.cellShift)) {
    for (const Kind earlier : {Kind::Read, Kind::Write, Kind::Atomic}) {
      const Stamp& stamp = cell[static_cast<size_t>(earlier)];
      if (earlier == kind && kind != Kind::Write) continue;
      if (stamp.precedes(own) || (earlier == kind && storesWhatIsThere(step, lane, bytes, size))) continue;
      throw Stop{FaultKind::DataRace,
                 fmt::format("nothing orders this access to {:#x} with another thread's {}", place,
                             earlier == Kind::Read ? "read" : "write"),
                 lane};
    }
    // The compiler may move a load that the code calls constant across its own thread's stores too.
    if (step.has(Mod::CONSTANT) && cell[static_cast<size_t>(Kind::Write)].spread != Spread::Nobody) {
      throw Stop{FaultKind::DataRace, fmt::format("{:#x} is loaded as constant, but was written", place), lane};
    }
    cell[static_cast<size_t>(kind)].add(own);
  }
}

}  // namespace ptxng::sim
