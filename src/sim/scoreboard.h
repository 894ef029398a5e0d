// The variable-latency instructions of one warp that nothing has waited for yet.
//
// Each is taken to read its sources and to deliver its result as late as the waits allow. Touching such a register
// any earlier would see or cause poison, and is a fault at once.
#pragma once

#include <vector>

#include "sim/op.h"

namespace ptxng::sim {

class Scoreboards {
 public:
  void issue(const Op& op, LaneMask lanes);
  /// Waits until at most `allowed` instructions still hold each scoreboard in `mask`.
  void wait(uint32_t mask, uint32_t allowed = 0);
  /// Throws `Stop` if `op` comes too early.
  void check(const Op& op, LaneMask lanes) const {
    if (!pending_.empty() && ((op.touched & unwritten_).any() || (op.writes & unread_).any())) checkEach(op, lanes);
  }

 private:
  struct Pending {
    const Op* op;
    LaneMask lanes;
    bool reading;
    bool writing;

    RegisterSet unwritten() const {
      return !writing ? RegisterSet() : reading ? op->writes : op->writes ^ op->earlyResults;
    }
  };

  void checkEach(const Op& op, LaneMask lanes) const;
  void mergeRepeats();

  std::vector<Pending> pending_;  ///< Oldest first.
  RegisterSet unwritten_;
  RegisterSet unread_;
  uint32_t held_ = 0;  ///< The scoreboards that may be above zero.
  size_t mergeAt_ = 64;
};

}  // namespace ptxng::sim
