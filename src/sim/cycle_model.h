// Time on one SM, from a replay of what each warp issued. Nothing here was measured on a GPU, and nothing is shared
// with the compiler's own estimates.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "sim/op.h"

namespace ptxng::sim {

class Code;

/// What a warp issued, in order.
struct WarpHistory {
  enum class Kind : uint8_t { Ran, GuardedOff, Arrived, Waited };
  struct Event {
    uint32_t number : 30;  ///< Of the instruction, or of the block's meeting at a barrier.
    Kind kind : 2;
  };

  void issue(const Op& op, bool ran) {
    now += std::max<uint32_t>(op.instruction.control.stall, 1);
    if (kept) events.push_back(Event{op.address / mercury::kInstructionBytes, ran ? Kind::Ran : Kind::GuardedOff});
  }
  void meet(uint32_t meeting, bool waits) {
    if (kept) events.push_back(Event{meeting, waits ? Kind::Waited : Kind::Arrived});
  }

  bool kept = false;
  uint64_t now = 0;  ///< The sum of its stalls, which is what its clock shows.
  std::vector<Event> events;
};

/// Four schedulers that share the memory pipe. Blocks start in the order given, as room comes free.
class CycleModel {
 public:
  CycleModel(Code& code, uint32_t residentBlocks);
  CycleModel(const CycleModel&) = delete;
  CycleModel& operator=(const CycleModel&) = delete;
  ~CycleModel();

  void addBlock(std::vector<WarpHistory> warps);
  /// The cycle in which the last warp ends.
  uint64_t finish();

 private:
  class Replay;
  std::unique_ptr<Replay> replay_;
};

}  // namespace ptxng::sim
