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
  Splitter(const ori::Function& fn, const analysis::Loops& loops, const Webs& webs, std::span<const WebId> members,
           uint32_t cap, FileAssignment& assignment)
      : fn_(fn),
        loops_(loops),
        webs_(webs),
        members_(members),
        file_(webs[members[0]].file),
        cap_(cap),
        assignment_(assignment) {
    for (const WebId member : members) {
      first_ = std::min(first_, webs[member].segments.front().start);
      last_ = std::max(last_, webs[member].segments.back().end);
    }
  }

  bool run() {
    std::vector<Piece> pieces;
    Position start = 0;
    Stretch stretch = longestFrom(start);
    while (true) {
      pieces.push_back({start, stretch.reg});
      if (stretch.end == webs_.positionCount()) break;
      const Position conflict = stretch.end;
      if (conflict <= first_) return false;
      std::tie(start, stretch) = chooseChange(start, conflict);
      if (stretch.end <= conflict) return false;
    }
    for (const WebId member : members_) {
      occupy(member, pieces);
      assignment_.registers[member.index()] = FileAssignment::kSplit + assignment_.splits.size();
      assignment_.splits.push_back(pieces);
      addEdgeMoves(member);
      for (Piece& piece : pieces) ++piece.reg;
    }
    return true;
  }

 private:
  /// The registers from `reg` are free wherever the members are live before `end`, which lies between two instructions.
  struct Stretch {
    uint32_t reg;
    Position end;
  };

  Stretch longestFrom(Position start) const {
    Stretch best = {0, 0};
    const uint32_t baseCount = cap_ - members_.size() + 1;
    for (uint32_t base = 0; base < baseCount; base += Occupancy::kPageSize) {
      uint64_t free = alignedBases(members_.size()) &
                      llvm::maskTrailingOnes<uint64_t>(std::min(baseCount - base, Occupancy::kPageSize));
      for (size_t slot = 0; base == 0 && slot < members_.size(); ++slot) free &= ~(reservedRegisters(file_) >> slot);
      const Position end = narrow(base / Occupancy::kPageSize, start, free);
      if (end > best.end && free != 0) best = {base + std::countr_zero(free), end};
    }
    return best;
  }

  uint64_t blockedBases(uint32_t page, Position start, Position end) const {
    uint64_t blocked = 0;
    for (size_t slot = 0; slot < members_.size(); ++slot) {
      const auto& segments = webs_[members_[slot]].segments;
      const Segment* segment = std::ranges::upper_bound(segments, start, {}, &Segment::end);
      for (; segment != segments.end() && segment->start < end; ++segment) {
        blocked |=
            assignment_.occupancy.taken(page, std::max(start, segment->start), std::min(end, segment->end)) >> slot;
      }
    }
    return blocked;
  }

  /// Removes from `free` what is blocked from `start` on, and returns where that would leave nothing.
  Position narrow(uint32_t page, Position start, uint64_t& free) const {
    Position position = std::max(start, first_);
    for (const Position stride : {1024, 32, 1}) {
      while (position < last_) {
        const Position next = std::min(last_, position + stride);
        const uint64_t left = free & ~blockedBases(page, position, next);
        if (left == 0) break;
        free = left;
        position = next;
      }
    }
    return position < last_ ? position & ~1U : webs_.positionCount();
  }

  /// Changes at the head of the outermost loop around `conflict` from which another register gets past it.
  std::pair<Position, Stretch> chooseChange(Position previous, Position conflict) const {
    std::pair best(conflict, longestFrom(conflict));
    for (BlockId header = loops_.innermost(webs_.blockAt(conflict));
         header.valid() && webs_.start(header) > std::max(previous, first_); header = loops_.enclosing(header)) {
      const Stretch stretch = longestFrom(webs_.start(header));
      if (stretch.end <= conflict) break;
      best = {webs_.start(header), stretch};
    }
    return best;
  }

  void occupy(WebId web, std::span<const Piece> pieces) {
    size_t index = 0;
    for (const Segment& segment : webs_[web].segments) {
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
    assignment_.moves.push_back({position, successor, Operand::ofReg(to, file_), Operand::ofReg(from, file_)});
  }

  void addEdgeMoves(WebId web) {
    for (const Segment& segment : webs_[web].segments) {
      for (size_t index = webs_.blockAt(segment.start).index(); webs_.start(BlockId(index)) < segment.end; ++index) {
        if (webs_.start(BlockId(index)) >= segment.start) addMovesInto(BlockId(index), web);
      }
    }
  }

  void addMovesInto(BlockId block, WebId web) {
    // A phi's copies are made along with those of all other phis.
    const bool isPhi = std::ranges::any_of(fn_.blocks[block].phis(), [&](const ori::Instr* phi) {
      return phi->def().isValue() && webs_[Webs::of(phi->def())].leader == web;
    });
    const uint32_t to = assignment_.registerAt(web, webs_.start(block));
    for (const BlockId pred : fn_.blocks[block].preds) {
      const uint32_t from = assignment_.registerAt(web, webs_.end(pred) - 1);
      if (from == to) continue;
      assignment_.moveCost += std::min(webs_.frequency(pred), webs_.frequency(block));
      if (!isPhi) addMove(webs_.end(pred), block, to, from);
    }
  }

  const ori::Function& fn_;
  const analysis::Loops& loops_;
  const Webs& webs_;
  std::span<const WebId> members_;
  ori::RegFile file_;
  uint32_t cap_;
  FileAssignment& assignment_;
  Position first_ = ~0U;
  Position last_ = 0;
};

}  // namespace

uint32_t FileAssignment::registerOfSplit(uint32_t reg, Position position) const {
  return std::prev(std::ranges::upper_bound(splits[reg - kSplit], position, {}, &Piece::start))->reg;
}

bool splitWebs(const ori::Function& fn, const analysis::Loops& loops, const Webs& webs, std::span<const WebId> members,
               uint32_t cap, FileAssignment& assignment) {
  return Splitter(fn, loops, webs, members, cap, assignment).run();
}

}  // namespace ptxng::regalloc
