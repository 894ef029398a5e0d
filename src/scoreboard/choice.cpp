// Shares six scoreboards among all instructions in flight. A wait lasts until every sharer is done, so two share
// well if both will be done before either is needed. Times are estimates along the layout, and branches are ignored.
#include <algorithm>
#include <array>

#include "scoreboard/listing.h"

namespace ptxng::scoreboard {
namespace {

constexpr uint32_t kSourceReadCycles = 12;
/// Well below the counter's limit of 63.
constexpr uint32_t kMaxSharers = 48;

/// The next lines that touch an instruction's results, and that overwrite its sources.
struct Needs {
  uint32_t result = kNowhere;
  uint32_t sources = kNowhere;
  /// Lines that the layout does not show after it may run later, and need either.
  bool unseen = false;
};

std::vector<uint32_t> estimateIssueTimes(const Listing& listing) {
  std::vector<uint32_t> times;
  times.reserve(listing.size());
  std::array<uint32_t, target::kFlatRegisterCount> arrival{};
  uint32_t now = 0;
  for (const Line& line : listing.lines) {
    for (const Access& read : listing.reads(line)) now = std::max(now, arrival[read.reg]);
    times.push_back(now);
    for (const Access& write : listing.writes(line)) arrival[write.reg] = now + line.timing.expectedLatency;
    now += 2;
  }
  return times;
}

std::vector<Needs> findNeeds(const Listing& listing) {
  std::vector<Needs> needs(listing.size());
  std::array<uint32_t, target::kFlatRegisterCount> nextAccess{};
  nextAccess.fill(kNowhere);
  auto nextWrite = nextAccess;
  uint32_t earliestTarget = kNowhere;
  for (uint32_t index = listing.size(); index-- > 0;) {
    const Line& line = listing.lines[index];
    earliestTarget = line.drains ? 0 : std::min(earliestTarget, line.target);
    if (line.timing.scoreboarded) {
      Needs& need = needs[index];
      need.unseen = earliestTarget <= index;
      need.result = line.awaited ? index + 1 : kNowhere;
      need.sources = line.holdsNext ? index + 1 : kNowhere;
      for (const Access& write : listing.writes(line)) need.result = std::min(need.result, nextAccess[write.reg]);
      for (const Access& read : listing.reads(line)) {
        if (line.timing.readsLate(read.file)) need.sources = std::min(need.sources, nextWrite[read.reg]);
      }
    }
    for (const Access& read : listing.reads(line)) nextAccess[read.reg] = index;
    for (const Access& write : listing.writes(line)) nextAccess[write.reg] = nextWrite[write.reg] = index;
  }
  return needs;
}

class ScoreboardPool {
 public:
  explicit ScoreboardPool(const Listing& listing) : times_(estimateIssueTimes(listing)), reserved_(listing.reserved) {}

  /// A scoreboard other than `excluded` for what line `index` does in `cycles`, and line `needed` waits for.
  uint8_t take(uint32_t index, uint32_t cycles, uint32_t needed, uint8_t excluded) {
    const uint32_t done = times_[index] + cycles;
    uint8_t best = 0;
    uint32_t bestCost = kNowhere;
    for (uint8_t number = 0; number < target::kScoreboardCount; ++number) {
      Group& group = groups_[number];
      if (group.needed <= index) group = {};
      if (number == excluded || (reserved_ >> number & 1) != 0) continue;
      const uint32_t cost = costOfJoining(group, done, needed);
      if (cost >= bestCost) continue;
      best = number;
      bestCost = cost;
    }
    Group& group = groups_[best];
    group = {std::max(group.done, done), std::min(group.needed, needed), group.sharers + 1};
    return best;
  }

 private:
  struct Group {
    uint32_t done = 0;
    uint32_t needed = kNowhere;
    uint32_t sharers = 0;
  };

  /// Nothing for the same waiter, then a free scoreboard, then the delay that sharing would cause.
  uint32_t costOfJoining(const Group& group, uint32_t done, uint32_t needed) const {
    if (group.sharers == 0) return 1;
    if (group.sharers >= kMaxSharers) return kNowhere - 1;
    if (group.needed == needed) return 0;
    const uint32_t wait = times_[std::min(group.needed, needed)];
    const uint32_t other = needed < group.needed ? group.done : done;
    constexpr uint32_t kSpareCycles = 64;
    return 2 + (other + kSpareCycles > wait ? other + kSpareCycles - wait : 0);
  }

  std::vector<uint32_t> times_;
  uint8_t reserved_;
  std::array<Group, target::kScoreboardCount> groups_{};
};

}  // namespace

void chooseScoreboards(Listing& listing) {
  const std::vector<Needs> needs = findNeeds(listing);
  ScoreboardPool pool(listing);
  for (uint32_t index = 0; index < listing.size(); ++index) {
    Line& line = listing.lines[index];
    if (!line.timing.scoreboarded || line.commits) continue;
    const Needs& need = needs[index];
    const bool mayBeNeeded = need.result != kNowhere || need.unseen || line.strong;
    const bool finishes = Listing::finishesLate(line) && mayBeNeeded;
    const uint32_t resultNeeded = need.result < listing.size() ? need.result : kNowhere;
    if (finishes) line.writeScoreboard = pool.take(index, line.timing.expectedLatency, resultNeeded, kNone);
    if (!listing.readsLate(line)) continue;
    // The write scoreboard covers the sources too. Without either, nothing may be able to overwrite them.
    const bool tracked = finishes ? need.sources < need.result || (need.unseen && need.result == kNowhere)
                                  : need.sources != kNowhere || need.unseen;
    if (tracked) line.readScoreboard = pool.take(index, kSourceReadCycles, need.sources, line.writeScoreboard);
  }
}

}  // namespace ptxng::scoreboard
