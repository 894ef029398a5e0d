// Finds the waits by forward dataflow. Scoreboards stay pending across branches, so a load can overlap a whole loop.
#include <array>
#include <functional>
#include <queue>
#include <utility>

#include "scoreboard/listing.h"

namespace ptxng::scoreboard {
namespace {

/// The registers that each scoreboard protects.
class InFlight {
 public:
  uint8_t active() const { return active_; }
  uint8_t strong() const { return strong_; }

  /// The scoreboards that must fall before `reg` is read, or written.
  uint8_t blockers(uint16_t reg, bool write) const { return masks_[2 * reg + (write ? kTouched : kWritten)]; }

  void wait(uint8_t mask) {
    for (uint8_t& each : masks_) each &= ~mask;
    active_ &= ~mask;
    strong_ &= ~mask;
  }

  void issue(const Listing& listing, const Line& line) {
    if (line.writeScoreboard != kNone) {
      const uint8_t bit = 1U << line.writeScoreboard;
      active_ |= bit;
      if (line.strong) strong_ |= bit;
      for (const Access& write : listing.writes(line)) {
        masks_[2 * write.reg + kWritten] |= bit;
        masks_[2 * write.reg + kTouched] |= bit;
      }
    }
    const uint8_t forSources = line.readScoreboard != kNone ? line.readScoreboard : line.writeScoreboard;
    if (forSources == kNone) return;
    active_ |= 1U << forSources;
    for (const Access& read : listing.reads(line)) {
      if (line.timing.readsLate(read.file)) masks_[2 * read.reg + kTouched] |= 1U << forSources;
    }
  }

  /// Returns whether anything was new.
  bool absorb(const InFlight& other) {
    if (other.active_ == 0) return false;
    uint8_t fresh = (other.active_ & ~active_) | (other.strong_ & ~strong_);
    active_ |= other.active_;
    strong_ |= other.strong_;
    for (size_t index = 0; index < masks_.size(); ++index) {
      fresh |= other.masks_[index] & ~masks_[index];
      masks_[index] |= other.masks_[index];
    }
    return fresh != 0;
  }

 private:
  static constexpr size_t kWritten = 0;
  static constexpr size_t kTouched = 1;

  /// Two sets of scoreboards for each register.
  std::array<uint8_t, 2 * target::kFlatRegisterCount> masks_{};
  uint8_t active_ = 0;
  uint8_t strong_ = 0;
};

/// A wait can shrink the state that leaves a block, but the states at labels only grow, so the iteration ends.
class WaitPlacer {
 public:
  explicit WaitPlacer(Listing& listing) : listing_(listing), labelAt_(listing.size(), kNowhere) {
    uint32_t count = 0;
    const auto mark = [&](uint32_t index) {
      if (labelAt_.at(index) == kNowhere) labelAt_[index] = count++;
    };
    mark(0);
    for (const auto& [from, to] : listing.indirectJumps) mark(to);
    for (const Line& line : listing.lines) {
      if (line.target != kNowhere) mark(line.target);
    }
    labels_.resize(count);
  }

  void run() {
    reach(0, InFlight());
    while (!work_.empty()) {
      const uint32_t start = work_.top();
      work_.pop();
      labels_[labelAt_[start]].queued = false;
      walk(start, labels_[labelAt_[start]].state);
    }
  }

 private:
  struct Label {
    InFlight state;
    bool reached = false;
    bool queued = false;
  };

  void reach(uint32_t index, const InFlight& state) {
    Label& label = labels_[labelAt_[index]];
    const bool grew = label.state.absorb(state);
    if ((!std::exchange(label.reached, true) || grew) && !std::exchange(label.queued, true)) work_.push(index);
  }

  void walk(uint32_t index, InFlight state) {
    do {
      Line& line = listing_.lines[index];
      line.waits = state.active() == 0 ? 0 : neededWaits(index, state);
      if (line.waits != 0) state.wait(line.waits);
      if (line.timing.scoreboarded) state.issue(listing_, line);
      if (line.target != kNowhere) reach(line.target, state);
      if (line.instr->opcode == ori::Opcode::BRX) {
        for (const auto& [from, to] :
             std::ranges::equal_range(listing_.indirectJumps, index, {}, &std::pair<uint32_t, uint32_t>::first))
          reach(to, state);
      }
      if (!line.fallsThrough) return;
    } while (labelAt_[++index] == kNowhere);
    reach(index, state);
  }

  uint8_t neededWaits(uint32_t index, const InFlight& state) const {
    const Line& line = listing_.lines[index];
    if (line.drains && line.instr->opcode != ori::Opcode::BRX) return state.active();
    uint32_t waits = line.fence ? state.strong() : 0;
    if (index != 0 && listing_.lines[index - 1].awaited) waits |= 1U << listing_.lines[index - 1].writeScoreboard;
    if (index != 0 && listing_.lines[index - 1].holdsNext) waits |= 1U << listing_.lines[index - 1].readScoreboard;
    // An arrival's sources are the registers that its group reads or writes.
    const bool claims = line.instr->opcode == ori::Opcode::WARPGROUP;
    for (const Access& read : listing_.reads(line)) waits |= state.blockers(read.reg, claims);
    for (const Access& write : listing_.writes(line)) waits |= state.blockers(write.reg, true);
    return static_cast<uint8_t>(waits);
  }

  Listing& listing_;
  std::vector<uint32_t> labelAt_;
  std::vector<Label> labels_;
  std::priority_queue<uint32_t, std::vector<uint32_t>, std::greater<>> work_;
};

}  // namespace

void placeWaits(Listing& listing) { WaitPlacer(listing).run(); }

}  // namespace ptxng::scoreboard
