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
    split(
        start, end, [&](size_t chunk) { result |= bits.anywhere[chunk]; },
        [&](size_t chunk, size_t from, size_t to) {
          result |= bits.throughout[chunk];
          if ((bits.anywhere[chunk] & ~result) == 0) return;
          for (size_t position = from; position < to; ++position) result |= bits.exact[position];
        });
    return result;
  }

  /// The registers of `page` that are taken in the two chunks nearest to `position`.
  uint64_t takenNear(uint32_t page, Position position) const {
    if (page >= pages_.size()) return 0;
    const uint64_t* next = &pages_[page].anywhere[(position + kChunkSize / 2) / kChunkSize];
    return *next | (position < kChunkSize / 2 ? 0 : next[-1]);
  }

  bool isTaken(uint32_t reg, Position position) const {
    return (taken(reg / kPageSize, position, position + 1) >> reg % kPageSize & 1) != 0;
  }

  void take(uint32_t reg, Position start, Position end) {
    takeOfPage(reg / kPageSize, uint64_t{1} << reg % kPageSize, start, end);
  }

  /// The registers from `first` up to `last`.
  void takeAll(uint32_t first, uint32_t last, Position start, Position end) {
    for (uint32_t stop = 0; first < last; first = stop) {
      stop = std::min(last, (first / kPageSize + 1) * kPageSize);
      takeOfPage(first / kPageSize, ~uint64_t{0} >> (kPageSize - (stop - first)) << first % kPageSize, start, end);
    }
  }

 private:
  static constexpr uint32_t kChunkSize = 16;

  struct Page {
    std::vector<uint64_t> exact;  ///< May leave out what its chunk holds throughout.
    std::vector<uint64_t> anywhere;
    std::vector<uint64_t> throughout;
  };

  /// Visits the inner chunks of a range, and then its parts in the first and the last.
  template <typename VisitWhole, typename VisitPart>
  static void split(size_t start, size_t end, VisitWhole visitWhole, VisitPart visitPart) {
    if (start >= end) return;
    const size_t first = start / kChunkSize;
    const size_t last = (end - 1) / kChunkSize;
    if (first != last) {
      for (size_t chunk = first + 1; chunk < last; ++chunk) visitWhole(chunk);
      visitPart(last, last * kChunkSize, end);
    }
    visitPart(first, start, std::min(end, (first + 1) * kChunkSize));
  }

  void takeOfPage(uint32_t page, uint64_t registers, Position start, Position end) {
    while (pages_.size() <= page) {
      const std::vector<uint64_t> chunks(positionCount_ / kChunkSize + 2);
      pages_.push_back({std::vector<uint64_t>(positionCount_), chunks, chunks});
    }
    uint64_t* exact = pages_[page].exact.data();
    uint64_t* anywhere = pages_[page].anywhere.data();
    uint64_t* throughout = pages_[page].throughout.data();
    split(
        start, end,
        [&](size_t chunk) {
          anywhere[chunk] |= registers;
          throughout[chunk] |= registers;
        },
        [&](size_t chunk, size_t from, size_t to) {
          anywhere[chunk] |= registers;
          for (size_t position = from; position < to; ++position) exact[position] |= registers;
        });
  }

  Position positionCount_ = 0;
  std::vector<Page> pages_;
};

}  // namespace ptxng::regalloc
