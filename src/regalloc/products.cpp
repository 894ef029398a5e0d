// A warpgroup product uses its registers until a wait covers it, however early their values die.
#include <algorithm>
#include <array>

#include "ori/warpgroup.h"
#include "regalloc/webs.h"

namespace ptxng::regalloc {
namespace {

using ori::BlockId;
using ori::Instr;
using ori::Operand;

/// A product is followed for so many instructions. Should its registers be reused after that, it gets a wait there.
constexpr size_t kLongestFlight = 8192;

/// Where a product is unfinished, and where no later one has taken over its sums yet.
struct Flight {
  std::vector<Segment> sources;
  std::vector<Segment> sums;
};

class FlightFinder {
 public:
  FlightFinder(const ori::Function& fn, const Webs& webs) : fn_(fn), webs_(webs), visits_(fn.blocks.size()) {}

  Flight follow(BlockId block, size_t index) {
    product_ = fn_.blocks[block].instrs[index];
    flight_ = {};
    steps_ = 0;
    walk({block, 0, true}, index + 1);
    while (!pending_.empty() && steps_ < kLongestFlight) {
      const Place place = pending_.back();
      pending_.pop_back();
      walk(place, fn_.blocks[place.block].phis().size());
    }
    pending_.clear();
    return std::move(flight_);
  }

 private:
  struct Place {
    BlockId block;
    uint32_t commits;
    bool ownsSums;
  };
  struct Visit {
    const Instr* product = nullptr;
    std::array<uint32_t, 2> fewestCommits{};  ///< By `Place::ownsSums`.
  };

  void walk(Place place, size_t first) {
    const ori::Block& block = fn_.blocks[place.block];
    const size_t phiCount = block.phis().size();
    const auto positionOf = [&](size_t index) {
      return webs_.start(place.block) + 2 * static_cast<Position>(index - phiCount + 1);
    };
    const Position start = first == phiCount ? webs_.start(place.block) : positionOf(first) - 1;
    const bool hasSources = product_->useCount > ori::kFactor || product_->mods.has(ori::Mod::SP);
    bool finished = false;
    size_t index = first;
    for (; index < block.instrs.size() && !finished; ++index) {
      const Instr& instr = *block.instrs[index];
      if (isGroupCommit(instr)) ++place.commits;
      finished = ++steps_ >= kLongestFlight || (isGroupWait(instr) && place.commits > instr.use(0).bits);
      if (place.ownsSums && instr.opcode == ori::Opcode::GMMA && webOfSums(instr) == webOfSums(*product_)) {
        place.ownsSums = false;
        flight_.sums.push_back({start, positionOf(index) + 1, {}});
        finished |= !hasSources;
      }
    }
    const Segment covered = {start, positionOf(index) - (finished ? 1 : 0), {}};
    flight_.sources.push_back(covered);
    if (place.ownsSums) flight_.sums.push_back(covered);
    if (finished) return;
    for (const BlockId succ : block.succs) {
      Visit& visit = visits_[succ];
      if (visit.product != product_) visit = {product_, {~0U, ~0U}};
      uint32_t& fewest = visit.fewestCommits[place.ownsSums ? 1 : 0];
      if (place.commits >= fewest) continue;
      fewest = place.commits;
      pending_.push_back({succ, place.commits, place.ownsSums});
    }
  }

  WebId webOfSums(const Instr& product) const { return webs_[Webs::of(product.def())].leader; }

  const ori::Function& fn_;
  const Webs& webs_;
  IdMap<BlockId, Visit> visits_;
  std::vector<Place> pending_;
  const Instr* product_ = nullptr;
  Flight flight_;
  size_t steps_ = 0;
};

/// Contents no longer matter once the webs are coalesced.
void joinOverlaps(llvm::SmallVectorImpl<Segment>& segments) {
  std::ranges::sort(segments, {}, &Segment::start);
  size_t count = 0;
  for (const Segment segment : segments) {
    if (count > 0 && segments[count - 1].end >= segment.start) {
      segments[count - 1].end = std::max(segments[count - 1].end, segment.end);
    } else {
      segments[count++] = segment;
    }
  }
  segments.truncate(count);
}

}  // namespace

void Webs::pinProducts(const ori::Function& fn, bool untilWaits) {
  FlightFinder finder(fn, *this);
  const auto pin = [&](WebId member, std::span<const Segment> flight) {
    Web& web = webs_[webs_[member].leader];
    web.pinned = true;
    web.segments.append(flight.begin(), flight.end());
  };
  for (size_t number = 0; number < fn.blocks.size(); ++number) {
    const ori::Block& block = fn.blocks[BlockId(number)];
    const size_t phiCount = block.phis().size();
    for (size_t index = phiCount; index < block.instrs.size(); ++index) {
      const Instr& product = *block.instrs[index];
      if (product.opcode != ori::Opcode::GMMA) continue;
      const Flight flight = untilWaits ? finder.follow(BlockId(number), index) : Flight();
      for (const Operand sum : product.defs()) pin(of(sum), flight.sums);
      const Position position = start(BlockId(number)) + 2 * static_cast<Position>(index - phiCount + 1);
      const auto standIns = std::ranges::equal_range(demands_, position, {}, &Demand::position);
      for (const Operand& source : heldSources(product)) {
        const auto standIn = std::ranges::find(standIns, &source, &Demand::slot);
        if (source.isValue()) pin(standIn == standIns.end() ? of(source) : standIn->web, flight.sources);
      }
    }
  }
  for (Web& web : webs_) {
    if (web.pinned) joinOverlaps(web.segments);
  }
}

}  // namespace ptxng::regalloc
