#include "regalloc/assign.h"

#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "ori/abi.h"
#include "ori/knobs.h"
#include "ori/tensor_memory.h"
#include "ori/warpgroup.h"
#include "regalloc/call_hints.h"
#include "regalloc/many_slots.h"
#include "regalloc/split.h"
#include "support/counting_sort.h"

namespace ptxng::regalloc {
namespace {

using ori::RegFile;

constexpr uint32_t kUnassigned = FileAssignment::kUnassigned;
constexpr uint32_t kPageSize = Occupancy::kPageSize;
constexpr uint64_t kEvenRegisters = alignedBases(2);
/// How many registers beyond the pressure are worth spending on fewer false dependences, if they cost no resident warp.
constexpr uint32_t kSpareRegisters = 6;
/// Webs that cover fewer positions are placed in program order after all others.
constexpr uint32_t kShortLife = 48;

/// Moves may add this share to the executed instructions, if they make room for more resident warps.
constexpr uint64_t kMostMovesPercent = 3;

/// A bundle, or a web outside any.
struct Unit {
  WebId first;
  uint32_t width;
  Position start;
  uint32_t length;  ///< The positions that its longest member covers.
  bool pinned = false;
  RegFile file{};
};

enum class Order : uint8_t {
  /// Long lives go first and lie close together, which leaves the short ones free to spread out.
  LongFirst,
  /// Bundles go first. Single webs fill the gaps in program order, in which SSA values need no spare register.
  WideFirst,
};

constexpr size_t kPinnedRanks = 256;
constexpr size_t kRankCount = kPinnedRanks + 6;

/// Units of one rank are placed in the order in which they start.
size_t rankOf(const Unit& unit, Order order) {
  if (unit.pinned || unit.width >= kLongRun) return kPinnedRanks - 1 - unit.width;
  const size_t narrowness = unit.width > 2 ? 0 : 3 - unit.width;
  return kPinnedRanks + narrowness + (order == Order::LongFirst && unit.length < kShortLife ? 3 : 0);
}

/// First-fit packing of one file.
class Packer {
 public:
  Packer(const ori::Function& fn, const analysis::Loops& loops, const Webs& webs, RegFile file,
         std::span<const Unit> units)
      : fn_(fn), loops_(loops), webs_(webs), file_(file), units_(units) {
    if (file == RegFile::Gpr && fn.options.optLevel > 0) linkTriples();
    if (file == RegFile::Gpr && fn.takesPartInCalls()) callHints_.emplace(fn, webs);
  }

  /// Packs below `cap`, and in the order WideFirst splits what does not fit. Below `roomy`, it spends registers on
  /// fewer bank conflicts and false dependences. It gives up once its moves cost `costToBeat`.
  std::optional<FileAssignment> pack(Order order, uint32_t roomy, uint32_t cap, uint64_t costToBeat = ~uint64_t{0}) {
    result_ = {.registers = std::vector(webs_.size(), kUnassigned), .occupancy = Occupancy(webs_.positionCount())};
    if (file_ == RegFile::Gpr && fn_.resources.hasAlloca) {
      result_.occupancy.take(ori::abi::kFramePointer, 0, webs_.positionCount());
    }
    if (file_ == RegFile::Gpr) takeUnowned(cap);
    std::vector<Unit> sorted(units_.begin(), units_.end());
    sortByCounting(sorted, kRankCount, [order](const Unit& unit) { return rankOf(unit, order); });
    for (const Unit& unit : sorted) {
      const std::span<const WebId> members =
          unit.width > 1 ? webs_.members(webs_[unit.first].bundle) : std::span(&unit.first, 1);
      const bool isLast = order == Order::LongFirst ? unit.length < kShortLife : unit.width == 1;
      uint32_t reg = unit.pinned ? choosePinned(members) : chooseForCalls(members, cap);
      if (reg == kUnassigned)
        reg = choose(members, isLast || unit.width == 1 ? roomy : 0, isLast && unit.length < kShortLife);
      if (reg + unit.width <= cap) {
        place(members, reg);
        continue;
      }
      const bool maySplit =
          order == Order::WideFirst && !unit.pinned && unit.width <= kWidestSplit && !isUniform(file_);
      if (!maySplit || !splitWebs(fn_, loops_, webs_, members, cap, result_) || result_.moveCost >= costToBeat)
        return std::nullopt;
    }
    return std::move(result_);
  }

  uint32_t registersWanted() const { return callHints_ ? callHints_->registersWanted() : 0; }

 private:
  struct TripleLink {
    WebId first;
    WebId second;
    uint32_t next;
  };

  /// Takes the registers that `setmaxnreg` leaves a warp without, wherever it does.
  void takeUnowned(uint32_t cap) {
    const IdMap<ori::BlockId, uint32_t> owned = ownedRegisters(fn_);
    for (size_t index = 0; index < owned.size(); ++index) {
      const ori::BlockId block(index);
      const auto take = [&](uint32_t first, uint32_t last) {
        result_.occupancy.takeAll(first, last, webs_.start(block), webs_.end(block));
      };
      take(owned[block] - target::kReservedRegisters, cap);
      take(ori::kFirstScratchRegister, ori::kFirstScratchRegister + fn_.resources.scratchRegisters);
    }
  }

  void linkTriples() {
    firstTriple_.assign(webs_.size(), kUnassigned);
    tripleLinks_.reserve(3 * webs_.triples().size());
    for (const std::array<WebId, 3>& triple : webs_.triples()) {
      for (size_t slot = 0; slot < triple.size(); ++slot) {
        const auto leader = [&](size_t step) { return webs_[triple[(slot + step) % 3]].leader; };
        append(tripleLinks_, {leader(1), leader(2), firstTriple_[leader(0)]});
        firstTriple_[leader(0)] = tripleLinks_.size() - 1;
      }
    }
  }

  /// The bank in which `web` is less often the third source from one bank.
  uint64_t betterBank(WebId web) const {
    int32_t evenVotes = 0;
    for (uint32_t link = firstTriple_[web]; link != kUnassigned; link = tripleLinks_[link].next) {
      const uint32_t first = result_.registers[tripleLinks_[link].first.index()];
      const uint32_t second = result_.registers[tripleLinks_[link].second.index()];
      if (std::max(first, second) >= FileAssignment::kSplit || (first ^ second) % 2 != 0) continue;
      evenVotes += first % 2 != 0 ? 1 : -1;
    }
    if (evenVotes == 0) return ~uint64_t{0};
    return evenVotes > 0 ? kEvenRegisters : ~kEvenRegisters;
  }

  uint64_t takenDuring(WebId web, uint32_t page) const {
    uint64_t taken = page == 0 ? reservedRegisters(file_) : 0;
    for (const Segment& segment : webs_[web].segments) {
      taken |= result_.occupancy.taken(page, segment.start, segment.end);
      if (taken == ~uint64_t{0}) break;
    }
    return taken;
  }

  /// The registers of `page` at which `members` can start.
  uint64_t fits(std::span<const WebId> members, uint32_t page) const {
    const uint32_t alignment = alignmentOfRun(members.size());
    uint64_t bases = alignedBases(members.size());
    for (uint32_t slot = 0; slot < members.size() && bases != 0; ++slot) {
      const uint32_t shift = slot % kPageSize;
      bases &= ~(takenDuring(members[slot], page + slot / kPageSize) >> shift);
      if (shift >= alignment)
        bases &= ~(takenDuring(members[slot], page + slot / kPageSize + 1) << (kPageSize - shift));
    }
    return bases;
  }

  /// The bases of `page` whose registers nobody uses just before or after `members` would.
  uint64_t cool(std::span<const WebId> members, uint32_t page) const {
    uint64_t warm = 0;
    for (uint32_t slot = 0; slot < std::min<size_t>(members.size(), 4); ++slot) {
      const auto& segments = webs_[members[slot]].segments;
      warm |= (result_.occupancy.takenNear(page, segments.front().start) |
               result_.occupancy.takenNear(page, segments.back().end)) >>
              slot;
    }
    return ~warm;
  }

  uint32_t chooseForCalls(std::span<const WebId> members, uint32_t cap) const {
    if (!callHints_ || members.size() > cap) return kUnassigned;
    const uint64_t free =
        fits(members, 0) & llvm::maskTrailingOnes<uint64_t>(std::min<size_t>(cap - members.size() + 1, kPageSize));
    for (const uint64_t preferred : callHints_->preferences(members)) {
      if ((free & preferred) != 0) return std::countr_zero(free & preferred);
    }
    return kUnassigned;
  }

  uint32_t choosePinned(std::span<const WebId> members) const {
    for (uint32_t page = 0;; ++page) {
      const uint64_t free = fits(members, page) & ~uint64_t{0} << (page == 0 ? ori::kFirstProductRegister : 0);
      if (free != 0) return page * kPageSize + std::countr_zero(free);
    }
  }

  uint32_t choose(std::span<const WebId> members, uint32_t roomy, bool spread) const {
    const auto width = static_cast<uint32_t>(members.size());
    const uint64_t bank = roomy > 0 && width == 1 && file_ == RegFile::Gpr ? betterBank(members[0]) : ~uint64_t{0};
    std::optional<uint32_t> best;
    int bestScore = -1;
    for (uint32_t page = 0, base = 0; !best || (bestScore < 3 && base + width <= roomy); ++page, base += kPageSize) {
      const uint64_t free = fits(members, page);
      if (free == 0) continue;
      if (!best) best = base + std::countr_zero(free);
      if (base + width > roomy) break;
      const uint32_t baseCount = roomy - width - base + 1;
      const uint64_t allowed = baseCount >= kPageSize ? free : free & ((uint64_t{1} << baseCount) - 1);
      const uint64_t unused = spread ? cool(members, page) : ~uint64_t{0};
      const std::array choices = {allowed, allowed & unused, allowed & bank, allowed & bank & unused};
      for (int score = 3; score > bestScore; --score) {
        if (choices[score] == 0) continue;
        best = base + std::countr_zero(choices[score]);
        bestScore = score;
      }
    }
    return *best;
  }

  void place(std::span<const WebId> members, uint32_t reg) {
    for (const WebId member : members) {
      for (const Segment& segment : webs_[member].segments) result_.occupancy.take(reg, segment.start, segment.end);
      result_.registers[member.index()] = reg++;
    }
    result_.count = std::max(result_.count, reg);
  }

  const ori::Function& fn_;
  const analysis::Loops& loops_;
  const Webs& webs_;
  RegFile file_;
  std::span<const Unit> units_;
  IdMap<WebId, uint32_t> firstTriple_;
  std::vector<TripleLink> tripleLinks_;
  std::optional<CallHints> callHints_;
  FileAssignment result_;
};

/// The pinned ones come first, and the others in the order in which they start.
PerFile<std::vector<Unit>> collectUnits(const Webs& webs) {
  std::vector<Unit> all;
  all.reserve(webs.size());
  for (size_t index = 0; index < webs.size(); ++index) {
    const WebId id(index);
    const Web& web = webs[id];
    if (web.segments.empty() || web.offset != 0) continue;
    const std::span<const WebId> members = web.bundle.valid() ? webs.members(web.bundle) : std::span(&id, 1);
    Unit unit = {id, static_cast<uint32_t>(members.size()), web.segments.front().start, 0};
    for (const WebId member : members) {
      uint32_t length = 0;
      for (const Segment& segment : webs[member].segments) length += segment.end - segment.start;
      unit.length = std::max(unit.length, length);
      unit.pinned |= webs[member].pinned;
      unit.start = std::min(unit.start, webs[member].segments.front().start);
    }
    unit.file = web.file;
    append(all, unit);
  }
  sortByCounting(all, webs.positionCount() + 1, [](const Unit& unit) { return unit.pinned ? 0 : unit.start + 1; });
  PerFile<std::vector<Unit>> units;
  units[RegFile::Gpr].reserve(all.size());
  for (const Unit& unit : all) units[unit.file].push_back(unit);
  return units;
}

/// The most general registers that can be named with as many resident warps as `count` allows.
uint32_t topOfOccupancyStep(const ori::Function& fn, uint32_t count) {
  const uint32_t added = target::kReservedRegisters + fn.resources.collectiveRegisters;
  return fn.target->registersForWarps(fn.target->residentWarps(count + added)) - added;
}

std::optional<FileAssignment> packBelow(Packer& packer, uint32_t roomy, uint32_t cap) {
  std::optional<FileAssignment> best = packer.pack(Order::LongFirst, roomy, cap);
  if (!best) best = packer.pack(Order::WideFirst, roomy, cap);
  if (best && best->moveCost > 0 && roomy > 0) {
    std::optional<FileAssignment> tight = packer.pack(Order::WideFirst, 0, cap, best->moveCost);
    if (tight) best = std::move(tight);
  }
  return best;
}

FileAssignment assignFile(const ori::Function& fn, const analysis::Loops& loops, const Webs& webs, RegFile file,
                          std::span<const Unit> units) {
  if (file == kSlotFile && webs.pressure(file) > kMostPackedSlots) return assignManySlots(webs);
  Packer packer(fn, loops, webs, file, units);
  if (file == kSlotFile) return packer.pack(Order::WideFirst, 0, FileAssignment::kSplit).value();
  const uint32_t available = registersAvailable(fn, file);
  const bool optimise = fn.options.optLevel > 0;
  if (file != RegFile::Gpr)
    return packBelow(packer, optimise ? available : 0, available).value_or(FileAssignment{.count = available + 1});

  const uint32_t least = webs.pressure(file) + 1;
  if (least > available) return {.count = least};
  for (uint32_t cap = optimise ? std::clamp(packer.registersWanted(), least, available) - 1 : available - 1;
       cap < available;) {
    cap = std::min(available, topOfOccupancyStep(fn, cap + 1));
    std::optional<FileAssignment> best = packBelow(
        packer,
        optimise ? std::min(cap, least + (fn.knobs().schedule == ori::Strategy::MinRegisters ? 0 : kSpareRegisters))
                 : 0,
        cap);
    if (best && (cap == available || 100 * best->moveCost <= kMostMovesPercent * webs.work())) return std::move(*best);
  }
  return {.count = available + 1};
}

}  // namespace

uint32_t registersAvailable(const ori::Function& fn, RegFile file) {
  if (file == RegFile::UPred && fn.resources.stagesUniforms && fn.target->has(mercury::Mnemonic::LDTM))
    return ori::kStagingPredicate;
  if (isPredicate(file)) return target::kPredicateCount;
  if (file == RegFile::UGpr && fn.resources.stagesUniforms) return ori::kFirstStagingRegister;
  if (file == RegFile::UGpr) return fn.target->uniformRegisters - 1;
  return std::min(fn.resources.registerLimit, fn.target->maxRegisters) - target::kReservedRegisters;
}

Assignment assignRegisters(const ori::Function& fn, const analysis::Loops& loops, const Webs& webs) {
  PerFile<std::vector<Unit>> units = collectUnits(webs);
  Assignment assignment;
  for (size_t index = 0; index < ori::kRegFileCount; ++index) {
    const auto file = static_cast<RegFile>(index);
    if (!units[file].empty()) assignment[file] = assignFile(fn, loops, webs, file, units[file]);
  }
  return assignment;
}

}  // namespace ptxng::regalloc
