// Spaces the accesses that happen at a fixed time. One sweep settles the paths that fall through; then each branch
// is lengthened for what it carries to its target. Gaps only grow, so neither step can undo an earlier one.
#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <array>
#include <utility>

#include "scoreboard/listing.h"

namespace ptxng::scoreboard {
namespace {

using target::Hazard;
using target::kDrainCycles;

Hazard hazardAfterWrite(bool firstGuarded, bool secondWrites) {
  if (!secondWrites) return Hazard::ReadAfterWrite;
  return firstGuarded ? Hazard::WriteAfterGuardedWrite : Hazard::WriteAfterWrite;
}

class StraightSweep {
 public:
  explicit StraightSweep(Listing& listing) : listing_(listing), events_(listing.accesses.size() + 1) {}

  void run() {
    uint32_t issued = 0;
    Line* previous = nullptr;
    for (Line& line : listing_.lines) {
      uint32_t now = issued + kDrainCycles;
      if (previous != nullptr && previous->fallsThrough) {
        now = earliest(line, issued + leastGap(*previous, line));
        previous->gap = now - issued;
      }
      record(line, now);
      issued = now;
      previous = &line;
    }
  }

 private:
  /// An access in the chain of its register. Number 0 ends each chain.
  struct Event {
    uint32_t time = 0;
    uint32_t older = 0;
    target::Port port{};
    bool guarded = false;
  };

  static uint32_t leastGap(const Line& first, const Line& second) {
    const uint32_t raised = (1U << first.writeScoreboard | 1U << first.readScoreboard) & kAllScoreboards;
    return std::max(first.gap, (second.waits & raised) != 0 ? target::kScoreboardRise : 0);
  }

  static bool holdsPipe(const Line& line) {
    return line.timing.isTimed(true, target::RegisterFile::Gpr) && line.timing.issueCycles > 1;
  }

  uint32_t earliest(const Line& line, uint32_t now) const {
    if (line.drains) return std::max(now, allOver_);
    // The warp could not issue sooner anyway, and a stall leaves the slot to another.
    if (holdsPipe(line)) now = std::max(now, pipeFree_[static_cast<size_t>(line.timing.pipe)]);
    for (const Access& read : listing_.reads(line)) now = afterWrites(read, false, now);
    for (const Access& write : listing_.writes(line)) now = afterReads(write, afterWrites(write, true, now));
    return now;
  }

  uint32_t afterWrites(const Access& access, bool writes, uint32_t now) const {
    for (const Event* event = &events_[lastWrite_[access.reg]]; event->time + kDrainCycles > now;
         event = &events_[event->older]) {
      const Hazard hazard = hazardAfterWrite(event->guarded, writes);
      now = std::max(now, event->time + listing_.distances.between(hazard, access.file, event->port, access.port));
    }
    return now;
  }

  uint32_t afterReads(const Access& access, uint32_t now) const {
    for (const Event* event = &events_[lastRead_[access.reg]]; event->time + kDrainCycles > now;
         event = &events_[event->older]) {
      now = std::max(
          now, event->time + listing_.distances.between(Hazard::WriteAfterRead, access.file, event->port, access.port));
    }
    return now;
  }

  void record(const Line& line, uint32_t now) {
    if (holdsPipe(line)) pipeFree_[static_cast<size_t>(line.timing.pipe)] = now + line.timing.issueCycles;
    for (const Access& write : listing_.writes(line)) {
      if (!line.guarded) lastWrite_[write.reg] = lastRead_[write.reg] = 0;
      if (!line.timing.isTimed(true, write.file)) continue;
      push(lastWrite_[write.reg], {now, lastWrite_[write.reg], write.port, line.guarded});
      allOver_ = std::max(allOver_, now + listing_.distances.horizon(true, write.file, write.port));
    }
    for (const Access& read : listing_.reads(line)) {
      if (line.timing.isTimed(false, read.file)) push(lastRead_[read.reg], {now, lastRead_[read.reg], read.port});
    }
  }

  void push(uint32_t& chain, const Event& event) {
    chain = ++eventCount_;
    events_[chain] = event;
  }

  Listing& listing_;
  std::vector<Event> events_;
  uint32_t eventCount_ = 0;
  uint32_t allOver_ = 0;
  std::array<uint32_t, target::kFlatRegisterCount> lastWrite_{};
  std::array<uint32_t, target::kFlatRegisterCount> lastRead_{};
  std::array<uint32_t, static_cast<size_t>(target::Pipe::Count)> pipeFree_{};
};

/// Looks from one branch along the paths from its target. Each further branch takes cycles, so there are few.
class BranchProbe {
 public:
  explicit BranchProbe(Listing& listing) : listing_(listing) {}

  void lengthen(uint32_t index) {
    Line& branch = listing_.lines[index];
    collectCarried(index);
    const uint32_t missing = carried_.empty() ? 0 : shortfall(branch.target);
    const uint32_t own = std::min(missing, kMaxBranchStall - takenGap(branch));
    branch.gap += own;
    // The branch's own reads never need this much, so there is an earlier line.
    if (missing > own) listing_.lines[index - 1].gap += missing - own;
  }

 private:
  struct Carried {
    Access access;
    bool write;
    bool guarded;
    uint32_t age;  ///< When the target issues.
  };

  static uint32_t takenGap(const Line& branch) { return std::min(branch.gap, kMaxBranchStall); }

  void collectCarried(uint32_t index) {
    carried_.clear();
    lifetime_ = 0;
    for (uint32_t age = takenGap(listing_.lines[index]); age < kDrainCycles; age += listing_.lines[--index].gap) {
      const Line& line = listing_.lines[index];
      const auto carry = [&](const Access& access, bool write) {
        const uint32_t horizon = listing_.distances.horizon(write, access.file, access.port);
        if (horizon <= age || !line.timing.isTimed(write, access.file)) return;
        carried_.push_back({access, write, line.guarded, age});
        lifetime_ = std::max(lifetime_, horizon - age);
      };
      for (const Access& read : listing_.reads(line)) carry(read, false);
      for (const Access& write : listing_.writes(line)) carry(write, true);
      if (index == 0 || !listing_.lines[index - 1].fallsThrough) break;
    }
  }

  uint32_t shortfall(uint32_t start) const {
    uint32_t missing = 0;
    llvm::SmallVector<std::pair<uint32_t, uint32_t>, 8> paths = {{start, 0}};
    while (!paths.empty()) {
      const auto [index, elapsed] = paths.pop_back_val();
      if (elapsed >= lifetime_) continue;
      const Line& line = listing_.lines[index];
      missing = std::max(missing + elapsed, delayNeeded(line)) - elapsed;
      if (line.target != kNowhere) paths.emplace_back(line.target, elapsed + takenGap(line));
      if (line.fallsThrough) paths.emplace_back(index + 1, elapsed + line.gap);
    }
    return missing;
  }

  /// The cycles after the target's issue before which `line` must not issue.
  uint32_t delayNeeded(const Line& line) const {
    if (line.drains) return lifetime_;
    uint32_t delay = 0;
    for (const Carried& first : carried_) {
      const auto consider = [&](const Access& second, bool writes) {
        if (second.reg != first.access.reg || (!writes && !first.write)) return;
        const Hazard hazard = first.write ? hazardAfterWrite(first.guarded, writes) : Hazard::WriteAfterRead;
        const uint32_t distance = listing_.distances.between(hazard, second.file, first.access.port, second.port);
        delay = std::max(delay + first.age, distance) - first.age;
      };
      for (const Access& read : listing_.reads(line)) consider(read, false);
      for (const Access& write : listing_.writes(line)) consider(write, true);
    }
    return delay;
  }

  Listing& listing_;
  llvm::SmallVector<Carried, 16> carried_;
  uint32_t lifetime_ = 0;
};

/// A branch takes long enough for whatever follows it, on either way.
void spaceRegionStarts(Listing& listing) {
  uint32_t elapsed = target::kRegionToWait;
  for (uint32_t index = 1; index < listing.size(); ++index) {
    Line& before = listing.lines[index - 1];
    if (before.instr->opcode == ori::Opcode::BSSY) elapsed = 0;
    elapsed += before.gap;
    if (elapsed >= target::kRegionToWait) continue;
    const ori::Instr& instr = *listing.lines[index].instr;
    const uint32_t needed = std::max(elapsed, target::cyclesAfterRegionStart(instr.mnemonic(), instr.mods));
    before.gap += needed - elapsed;
    elapsed = needed;
  }
}

}  // namespace

void computeGaps(Listing& listing) {
  StraightSweep(listing).run();
  spaceRegionStarts(listing);
  BranchProbe probe(listing);
  for (uint32_t index = 0; index < listing.size(); ++index) {
    if (listing.lines[index].target != kNowhere) probe.lengthen(index);
  }
}

}  // namespace ptxng::scoreboard
