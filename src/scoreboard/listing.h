// A laid-out function as one array of instructions, and the steps that work out its control fields.
#pragma once

#include <span>
#include <vector>

#include "ori/function.h"
#include "target/timing.h"

namespace ptxng::scoreboard {

inline constexpr uint8_t kNone = mercury::Control::kNoScoreboard;
inline constexpr uint8_t kAllScoreboards = (1U << target::kScoreboardCount) - 1;
inline constexpr uint32_t kNowhere = ~0U;

struct Access {
  uint16_t reg = 0;  ///< By `target::flatRegister`.
  target::RegisterFile file{};
  target::Port port{};
};

struct Line {
  ori::Instr* instr = nullptr;
  target::Timing timing;
  uint32_t firstRead = 0;
  uint32_t firstWrite = 0;
  uint32_t endAccess = 0;
  uint32_t target = kNowhere;  ///< The line that a BRA jumps to.
  uint32_t gap = 1;            ///< The cycles until the next line, padding included.
  uint8_t writeScoreboard = kNone;
  uint8_t readScoreboard = kNone;
  uint8_t waits = 0;
  bool guarded : 1 = false;
  bool fallsThrough : 1 = true;
  bool startsBlock : 1 = false;
  /// Nothing may be in flight when it issues.
  bool drains : 1 = false;
  /// The next line waits for it to finish.
  bool awaited : 1 = false;
  /// The next line waits for its read scoreboard.
  bool holdsNext : 1 = false;
  /// It commits a group of copies, and comes with the scoreboard that counts those.
  bool commits : 1 = false;
  /// It reads memory in a way that a fence must wait for.
  bool strong : 1 = false;
  bool fence : 1 = false;
};

class Listing {
 public:
  explicit Listing(ori::Function& fn);

  std::span<const Access> reads(const Line& line) const {
    return {accesses.data() + line.firstRead, accesses.data() + line.firstWrite};
  }
  std::span<const Access> writes(const Line& line) const {
    return {accesses.data() + line.firstWrite, accesses.data() + line.endAccess};
  }
  uint32_t size() const { return static_cast<uint32_t>(lines.size()); }
  /// Whether it reads a register at no fixed time.
  bool readsLate(const Line& line) const;
  /// Whether something may have to wait until it has finished.
  static bool finishesLate(const Line& line) {
    return line.timing.scoreboarded && (line.firstWrite != line.endAccess || line.awaited || line.strong);
  }
  /// Copies the control fields to the instructions, with NOPs for gaps that no stall can hold.
  void writeBack(ori::Function& fn) const;

  const target::Distances& distances;
  std::vector<Line> lines;
  std::vector<Access> accesses;
  /// The lines that a BRX can lead to.
  std::vector<std::pair<uint32_t, uint32_t>> indirectJumps;  ///< From a line to a line, in order.
  /// The scoreboards that count groups of copies.
  uint8_t reserved = 0;

 private:
  void append(const target::TimingModel& model, ori::Instr& instr);

  bool drainsAtExit_ = false;  ///< A request for tensor memory may still be reading its operands.
};

/// The longest stall of a branch. Padding after it would delay only the lanes that fall through.
inline constexpr uint32_t kMaxBranchStall = target::kMaxStallWithoutYield;

/// Sets `writeScoreboard` and `readScoreboard`. Any choice is correct; a good one makes few waits longer than needed.
void chooseScoreboards(Listing& listing);
/// Sets `waits`.
void placeWaits(Listing& listing);
/// Sets `gap`. Comes after the waits.
void computeGaps(Listing& listing);

}  // namespace ptxng::scoreboard
