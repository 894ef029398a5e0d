// Runs of instructions that each side has exactly once cut the listings into gaps, as lines do in patience diff.
// Dynamic programming then finds the best pairs in each gap, through a sliding window if the gap is still large.
#include "diff/alignment.h"

#include <llvm/ADT/DenseMap.h>

#include <algorithm>
#include <array>

namespace ptxng::diff {
namespace {

constexpr uint32_t kWindow = 128;

struct AnchorKind {
  uint64_t Keys::* key;
  uint32_t length;
};
constexpr auto kAnchorKinds = std::to_array<AnchorKind>({{&Keys::exact, 8}, {&Keys::shape, 16}, {&Keys::shape, 4}});

struct Gap {
  uint32_t before;
  uint32_t beforeEnd;
  uint32_t after;
  uint32_t afterEnd;

  uint32_t height() const { return beforeEnd - before; }
  uint32_t width() const { return afterEnd - after; }
};

uint32_t likeness(const Keys& a, const Keys& b) {
  if (a.operation != b.operation) return 0;
  return a.exact == b.exact ? 6 : a.shape == b.shape ? 5 : 2;
}

/// The longest chain of pairs that rises on the second side too.
std::vector<Pairing> longestRising(const std::vector<Pairing>& pairs) {
  std::vector<uint32_t> tails;
  std::vector<uint32_t> previous(pairs.size());
  for (uint32_t index = 0; index < pairs.size(); ++index) {
    const auto place =
        std::ranges::lower_bound(tails, pairs[index].after, {}, [&](uint32_t i) { return pairs[i].after; });
    previous[index] = place == tails.begin() ? kUnpaired : place[-1];
    (place == tails.end() ? tails.emplace_back() : *place) = index;
  }
  std::vector<Pairing> chain(tails.size());
  for (uint32_t at = chain.size(), index = tails.empty() ? 0 : tails.back(); at-- > 0; index = previous[index]) {
    chain[at] = pairs[index];
  }
  return chain;
}

class Aligner {
 public:
  Aligner(std::span<const Keys> before, std::span<const Keys> after)
      : before_(before), after_(after), partners_(before.size(), kUnpaired) {}

  std::vector<Pairing> run() && {
    solve({0, static_cast<uint32_t>(before_.size()), 0, static_cast<uint32_t>(after_.size())}, kAnchorKinds);
    std::vector<Pairing> rows;
    uint32_t next = 0;
    for (uint32_t index = 0; index < partners_.size(); ++index) {
      const uint32_t partner = partners_[index];
      while (partner != kUnpaired && next < partner) rows.push_back({.after = next++});
      rows.push_back({index, partner});
      if (partner != kUnpaired) ++next;
    }
    while (next < after_.size()) rows.push_back({.after = next++});
    return rows;
  }

 private:
  void solve(Gap gap, std::span<const AnchorKind> kinds) {
    const auto open = [&] { return gap.height() != 0 && gap.width() != 0; };
    while (open() && before_[gap.before].exact == after_[gap.after].exact) partners_[gap.before++] = gap.after++;
    while (open() && before_[gap.beforeEnd - 1].exact == after_[gap.afterEnd - 1].exact) {
      partners_[--gap.beforeEnd] = --gap.afterEnd;
    }
    if (kinds.empty() || std::min(gap.height(), gap.width()) <= kWindow) {
      while (open()) advance(gap);
      return;
    }
    for (const auto [before, after] : longestRising(uniqueRuns(gap, kinds.front()))) {
      solve({gap.before, before, gap.after, after}, kinds.subspan(1));
      partners_[before] = after;
      gap.before = before + 1;
      gap.after = after + 1;
    }
    solve(gap, kinds.subspan(1));
  }

  /// The middle of each run that occurs once on each side of the gap, in the order of the first side.
  std::vector<Pairing> uniqueRuns(const Gap& gap, AnchorKind kind) const {
    constexpr uint32_t kRepeated = kUnpaired - 1;
    llvm::DenseMap<uint64_t, Pairing> runs(gap.height());
    const auto note = [&](std::span<const Keys> keys, uint32_t begin, uint32_t end, uint32_t Pairing::* side) {
      for (uint32_t start = begin; start + kind.length <= end; ++start) {
        uint64_t hash = 0;
        for (const Keys& each : keys.subspan(start, kind.length)) hash = hash * 0x9e3779b97f4a7c15 + each.*kind.key;
        uint32_t& middle = runs[hash >> 1].*side;
        middle = middle == kUnpaired ? start + kind.length / 2 : kRepeated;
      }
    };
    note(before_, gap.before, gap.beforeEnd, &Pairing::before);
    note(after_, gap.after, gap.afterEnd, &Pairing::after);
    std::vector<Pairing> unique;
    for (const auto& [hash, run] : runs) {
      if (run.before < kRepeated && run.after < kRepeated) unique.push_back(run);
    }
    std::ranges::sort(unique, {}, &Pairing::before);
    return unique;
  }

  /// Solves a window of the gap's proportions at its start. Unless that is all, keeps only the first half of the
  /// result.
  void advance(Gap& gap) {
    const uint32_t shorter = std::min(gap.height(), gap.width());
    const bool whole = shorter <= kWindow;
    const size_t height = whole ? gap.height() : uint64_t{gap.height()} * kWindow / shorter;
    const size_t width = whole ? gap.width() : uint64_t{gap.width()} * kWindow / shorter;
    // Each cell has the best score from there to the end of the window.
    const size_t stride = width + 1;
    scores_.assign((height + 1) * stride, 0);
    const Keys* const before = &before_[gap.before];
    const Keys* const after = &after_[gap.after];
    for (size_t row = height; row-- > 0;) {
      uint16_t* const cells = &scores_[row * stride];
      for (size_t column = width; column-- > 0;) {
        const uint16_t paired = cells[stride + column + 1] + likeness(before[row], after[column]);
        const uint16_t skipped =
            cells[stride + column] > cells[column + 1] ? cells[stride + column] : cells[column + 1];
        cells[column] = paired > skipped ? paired : skipped;
      }
    }
    size_t row = 0;
    size_t column = 0;
    while (row < (whole ? height : height / 2) && column < (whole ? width : width / 2)) {
      const uint16_t* const cell = &scores_[row * stride + column];
      const uint32_t gain = likeness(before[row], after[column]);
      if (gain != 0 && *cell == cell[stride + 1] + gain) {
        partners_[gap.before + row++] = gap.after + column++;
      } else if (cell[stride] > cell[1] || (cell[stride] == cell[1] && row * width <= column * height)) {
        ++row;
      } else {
        ++column;
      }
    }
    gap.before += row;
    gap.after += column;
  }

  std::span<const Keys> before_;
  std::span<const Keys> after_;
  std::vector<uint32_t> partners_;
  std::vector<uint16_t> scores_;
};

}  // namespace

std::vector<Pairing> align(std::span<const Keys> before, std::span<const Keys> after) {
  return Aligner(before, after).run();
}

}  // namespace ptxng::diff
