#include "regalloc/split.h"

#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <bit>
#include <tuple>

namespace ptxng::regalloc {
namespace {

using ori::BlockId;
using ori::Operand;

class Splitter {
 public:
  Splitter(const ori::Function& fn, const analysis::Loops& loops, const Webs& webs, WebId web, uint32_t cap,
           FileAssignment& assignment)
      : fn_(fn), loops_(loops), webs_(webs), id_(web), web_(webs[web]), cap_(cap), assignment_(assignment) {}

  bool run() {
    std::vector<Piece> pieces;
    Position start = 0;
    Stretch stretch = longestFrom(start);
    while (true) {
      pieces.push_back({start, stretch.reg});
      if (stretch.end == webs_.positionCount()) break;
      const Position conflict = stretch.end;
      if (conflict <= web_.segments.front().start) return false;
      std::tie(start, stretch) = chooseChange(start, conflict);
      if (stretch.end <= conflict) return false;
    }
    occupy(pieces);
    assignment_.registers[id_.index()] = FileAssignment::kSplit + assignment_.splits.size();
    assignment_.splits.push_back(std::move(pieces));
    addEdgeMoves();
    return true;
  }

 private:
  /// `reg` is free wherever the web is live before `end`, which lies between two instructions.
  struct Stretch {
    uint32_t reg;
    Position end;
  };

  Stretch longestFrom(Position start) const {
    Stretch best = {0, 0};
    for (uint32_t base = 0; base < cap_; base += Occupancy::kPageSize) {
      uint64_t free = llvm::maskTrailingOnes<uint64_t>(std::min(cap_ - base, Occupancy::kPageSize));
      if (base == 0) free &= ~reservedRegisters(web_.file);
      const Position end = narrow(base / Occupancy::kPageSize, start, free);
      if (end > best.end) best = {base + std::countr_zero(free), end};
    }
    return best;
  }

  /// Removes from `free` what is taken from `start` on, and returns where that would leave nothing.
  Position narrow(uint32_t page, Position start, uint64_t& free) const {
    for (const Segment& segment : web_.segments) {
      Position position = std::max(start, segment.start);
      for (const Position stride : {1024, 32, 1}) {
        while (position < segment.end) {
          const Position next = std::min(segment.end, position + stride);
          const uint64_t left = free & ~assignment_.occupancy.taken(page, position, next);
          if (left == 0) break;
          free = left;
          position = next;
        }
      }
      if (position < segment.end) return position & ~1U;
    }
    return webs_.positionCount();
  }

  /// Changes at the head of the outermost loop around `conflict` from which another register gets past it.
  std::pair<Position, Stretch> chooseChange(Position previous, Position conflict) const {
    std::pair best(conflict, longestFrom(conflict));
    for (BlockId header = loops_.innermost(webs_.blockAt(conflict));
         header.valid() && webs_.start(header) > std::max(previous, web_.segments.front().start);
         header = loops_.enclosing(header)) {
      const Stretch stretch = longestFrom(webs_.start(header));
      if (stretch.end <= conflict) break;
      best = {webs_.start(header), stretch};
    }
    return best;
  }

  void occupy(std::span<const Piece> pieces) {
    size_t index = 0;
    for (const Segment& segment : web_.segments) {
      while (index + 1 < pieces.size() && pieces[index + 1].start <= segment.start) ++index;
      Position position = segment.start;
      for (; index + 1 < pieces.size() && pieces[index + 1].start < segment.end; ++index) {
        const Piece next = pieces[index + 1];
        take(pieces[index].reg, position, next.start);
        position = next.start;
        const BlockId block = webs_.blockAt(position);
        if (webs_.start(block) == position) continue;
        addMove(position, BlockId(), next.reg, pieces[index].reg);
        assignment_.moveCost += webs_.frequency(block);
      }
      take(pieces[index].reg, position, segment.end);
    }
  }

  void take(uint32_t reg, Position start, Position end) {
    assignment_.occupancy.take(reg, start, end);
    assignment_.count = std::max(assignment_.count, reg + 1);
  }

  void addMove(Position position, BlockId successor, uint32_t to, uint32_t from) {
    assignment_.moves.push_back({position, successor, Operand::ofReg(to, web_.file), Operand::ofReg(from, web_.file)});
  }

  void addEdgeMoves() {
    for (const Segment& segment : web_.segments) {
      for (size_t index = webs_.blockAt(segment.start).index(); webs_.start(BlockId(index)) < segment.end; ++index) {
        if (webs_.start(BlockId(index)) >= segment.start) addMovesInto(BlockId(index));
      }
    }
  }

  void addMovesInto(BlockId block) {
    // A phi's copies are made along with those of all other phis.
    const bool isPhi = std::ranges::any_of(fn_.blocks[block].phis(), [&](const ori::Instr* phi) {
      return phi->def().isValue() && webs_[Webs::of(phi->def())].leader == id_;
    });
    const uint32_t to = assignment_.registerAt(id_, webs_.start(block));
    for (const BlockId pred : fn_.blocks[block].preds) {
      const uint32_t from = assignment_.registerAt(id_, webs_.end(pred) - 1);
      if (from == to) continue;
      assignment_.moveCost += std::min(webs_.frequency(pred), webs_.frequency(block));
      if (!isPhi) addMove(webs_.end(pred), block, to, from);
    }
  }

  const ori::Function& fn_;
  const analysis::Loops& loops_;
  const Webs& webs_;
  WebId id_;
  const Web& web_;
  uint32_t cap_;
  FileAssignment& assignment_;
};

}  // namespace

uint32_t FileAssignment::registerAt(WebId leader, Position position) const {
  const uint32_t reg = registers[leader.index()];
  if (reg < kSplit) return reg;
  return std::prev(std::ranges::upper_bound(splits[reg - kSplit], position, {}, &Piece::start))->reg;
}

bool splitWeb(const ori::Function& fn, const analysis::Loops& loops, const Webs& webs, WebId web, uint32_t cap,
              FileAssignment& assignment) {
  return Splitter(fn, loops, webs, web, cap, assignment).run();
}

}  // namespace ptxng::regalloc
