// Lowers register pressure by computing values again where they are read.
#pragma once

#include <llvm/ADT/SmallVector.h>

#include <optional>

#include "sched/pressure.h"
#include "support/range_maximum.h"

namespace ptxng::sched {

/// Chooses, cheapest first, among the values that a few instructions make from constants, uniform registers and values
/// that are live anyway. A uniform value can also be parked in a uniform register. Nothing changes until `apply`.
class Recomputation {
 public:
  Recomputation(ori::Function& fn, LiveValues& live, const IdMap<ori::BlockId, uint64_t>& frequencies);

  int32_t peak() const { return pressure_.highest(); }
  int32_t peakOf(ori::BlockId block) const {
    return pressure_.highest(starts_[block.index()], starts_[block.index() + 1]);
  }

  /// Brings the peak down to `budget` if that adds at most `percent` to the executed instructions, or else does
  /// nothing.
  bool lowerTo(int32_t budget, uint32_t percent);
  /// The same where the budget is the last there is, so that whatever it achieves is kept.
  void avoidSpills(int32_t budget, uint32_t percent);
  /// Spends little to let each block have `room[block]` registers free within `budget`. Call it last.
  void makeRoom(int32_t budget, const IdMap<ori::BlockId, int32_t>& room);
  /// The blocks may have been reordered meanwhile. Returns whether it changed anything.
  bool apply();

 private:
  enum class Fate : uint8_t {
    Open,
    Kept,      ///< Others are computed from it, so it must stay live.
    Repeated,  ///< It is computed again on the way to another.
    Chosen,
    Parked,
  };
  /// Positions count instructions through the whole function.
  struct Stretch {
    ori::BlockId block;
    uint32_t begin;
    uint32_t end;
  };
  using Stretches = llvm::SmallVector<Stretch, 2>;
  struct Candidate {
    const ori::Instr* def;
    ori::BlockId home;
    uint32_t position;
    bool isUniform = false;
    int64_t cost = 0;
    Stretches readers;  ///< Groups of reads that would share one copy. The first, from the definition on, needs none.
    Stretches gaps;     ///< Where one of its results would no longer be live.
  };
  struct Value {
    uint32_t candidate = kNone;
    uint32_t lastRead = 0;
    Fate fate = Fate::Open;
    bool prolonged = false;
  };
  static constexpr uint32_t kNone = ~0U;

  void measure(LiveValues& live);
  void findCandidates();
  void findGaps();
  bool isLiveAnyway(ori::ValueId value, const Candidate& candidate) const;
  std::optional<uint32_t> price(const ori::Instr& def, const Candidate& candidate, uint32_t depth, bool commit);
  struct Offer {
    Fate fate;
    int64_t cost;
  };
  std::optional<Offer> bestOffer(const Candidate& candidate);
  void choose(int32_t budget, int64_t allowance, bool mayPark);

  class Rewriter;

  ori::Function& fn_;
  const analysis::Liveness& liveness_;
  const IdMap<ori::BlockId, uint64_t>& frequencies_;
  std::vector<uint32_t> starts_;
  RangeMaximum pressure_;
  ori::SlotMap<Value> values_;
  llvm::SmallVector<Candidate, 0> candidates_;
  std::vector<uint32_t> cheapestFirst_;
  int64_t work_ = 0;
  int32_t spareUniforms_ = 0;
};

}  // namespace ptxng::sched
