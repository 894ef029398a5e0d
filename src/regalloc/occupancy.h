// Which registers of one file are taken where.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "regalloc/webs.h"

namespace ptxng::regalloc {

/// A bit for each register and position, in pages of 64 registers that exist once something is put in them.
/// Positions are grouped in chunks, so that a long range costs one step for each chunk.
class Occupancy {
 public:
  static constexpr uint32_t kPageSize = 64;

  Occupancy() = default;
  explicit Occupancy(Position positionCount) : positionCount_(positionCount) {}

  /// The registers of `page` that are taken anywhere from `start` up to `end`.
  uint64_t taken(uint32_t page, Position start, Position end) const {
    if (page >= pages_.size()) return 0;
    const Page& bits = pages_[page];
    uint64_t result = 0;
    forEachChunk(start, end, [&](uint32_t chunk, Position from, Position to) {
      if (to - from == kChunkSize) {
        result |= bits.chunks[chunk].anywhere;
        return;
      }
      result |= bits.chunks[chunk].throughout;
      for (Position position = from; position < to; ++position) result |= bits.exact[position];
    });
    return result;
  }

  /// The registers of `page` that are taken in the two chunks nearest to `position`.
  uint64_t takenNear(uint32_t page, Position position) const {
    if (page >= pages_.size()) return 0;
    const Chunk* next = &pages_[page].chunks[(position + kChunkSize / 2) / kChunkSize];
    return next->anywhere | (position < kChunkSize / 2 ? 0 : next[-1].anywhere);
  }

  bool isTaken(uint32_t reg, Position position) const {
    return (taken(reg / kPageSize, position, position + 1) >> reg % kPageSize & 1) != 0;
  }

  void take(uint32_t reg, Position start, Position end) {
    while (pages_.size() <= reg / kPageSize) {
      pages_.push_back({std::vector<uint64_t>(positionCount_), std::vector<Chunk>(positionCount_ / kChunkSize + 2)});
    }
    Page& bits = pages_[reg / kPageSize];
    const uint64_t bit = uint64_t{1} << reg % kPageSize;
    forEachChunk(start, end, [&](uint32_t chunk, Position from, Position to) {
      bits.chunks[chunk].anywhere |= bit;
      if (to - from == kChunkSize) {
        bits.chunks[chunk].throughout |= bit;
        return;
      }
      for (Position position = from; position < to; ++position) bits.exact[position] |= bit;
    });
  }

 private:
  static constexpr uint32_t kChunkSize = 16;

  struct Chunk {
    uint64_t anywhere = 0;
    uint64_t throughout = 0;
  };
  struct Page {
    std::vector<uint64_t> exact;  ///< Leaves out what its chunk holds throughout.
    std::vector<Chunk> chunks;
  };

  template <typename Visit>
  static void forEachChunk(Position start, Position end, Visit visit) {
    while (start < end) {
      const uint32_t chunk = start / kChunkSize;
      const Position stop = std::min(end, (chunk + 1) * kChunkSize);
      visit(chunk, start, stop);
      start = stop;
    }
  }

  Position positionCount_ = 0;
  std::vector<Page> pages_;
};

}  // namespace ptxng::regalloc
