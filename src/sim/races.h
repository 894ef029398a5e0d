// Finds data races among the threads of one block or cluster, whatever order they happen to run in.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <array>
#include <cstdint>
#include <deque>
#include <vector>

#include "sim/op.h"

namespace ptxng::sim {

/// Two accesses of different threads to one byte race unless a barrier lies between them or, within a warp, a
/// WARPSYNC or the NOP that ptxas leaves for one. Reads race with no reads, atomics with no atomics, and a store with
/// no store of the same value. Barriers are only counted, which is exact if every warp takes part in each.
class RaceDetector {
 public:
  /// Call it for each instruction that some lane runs.
  void issue(const Step& step);
  /// `place` is a generic address, and `bytes` are there before the access. Throws `Stop` for a race.
  void access(const Step& step, uint32_t lane, uint64_t place, const uint8_t* bytes, uint32_t size, bool write);

 private:
  enum class Kind : uint8_t { Read, Write, Atomic };
  /// How far apart the threads are whose accesses a stamp stands for.
  enum class Spread : uint8_t { Nobody, Thread, Warp, Cluster };

  struct Clock {
    uint32_t barriers = 0;
    uint32_t warpSyncs = 0;
  };
  /// The latest accesses of one kind to a cell.
  struct Stamp {
    Clock clock;
    uint16_t thread = 0;
    Spread spread = Spread::Nobody;

    bool precedes(const Stamp& later) const;
    void add(const Stamp& later);
  };
  using Cell = std::array<Stamp, 3>;
  /// Its cells are as small as the smallest access so far.
  struct Page {
    uint32_t cellShift = 0;
    std::vector<Cell> cells;
  };

  Page& pageAt(uint64_t place, uint32_t size);
  uint32_t warpNumber(const Step& step);

  std::vector<Clock> clocks_;
  std::deque<Page> pages_;
  llvm::DenseMap<uint64_t, Page*> pageByNumber_;
  uint64_t latestNumber_ = 0;
  Page* latest_ = nullptr;
};

}  // namespace ptxng::sim
