// The registers that spare a call its copies and saves. Any other choice is correct too: see emit/calls.cpp.
#pragma once

#include <span>
#include <vector>

#include "regalloc/webs.h"

namespace ptxng::regalloc {

class CallHints {
 public:
  CallHints(const ori::Function& fn, const Webs& webs);

  /// Sets of the first 64 general registers at which `members` would like to start, best first.
  std::array<uint64_t, 2> preferences(std::span<const WebId> members) const;
  /// How many registers, up to 64, hold enough preserved ones for what outlives any one call.
  uint32_t registersWanted() const;

 private:
  bool outlivesCall(WebId web) const;

  const Webs& webs_;
  std::vector<Position> calls_;
  std::vector<bool> rare_;        ///< For each call: it prints, fails or allocates, which is not worth registers.
  IdMap<WebId, uint8_t> wanted_;  ///< One more than the register of the argument or result that the web is.
};

}  // namespace ptxng::regalloc
