#include "sched/recomputation.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "ori/builder.h"
#include "ori/operand_rules.h"
#include "ori/uniform_sources.h"
#include "ori/warpgroup.h"

namespace ptxng::sched {
namespace {

using ori::BlockId;
using ori::Instr;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;
using ori::ValueId;

/// Reads that are closer than this share a copy.
constexpr uint32_t kSharedReach = 24;
constexpr uint32_t kDeepestRecipe = 3;
constexpr uint32_t kDearestRecipe = 9;
constexpr int64_t kWaitPrice = 8;
constexpr int32_t kUnparkedUniforms = 10;
constexpr uint32_t kRoomPercent = 2;

/// In issue slots, with something for the wait of those that take a scoreboard. Zero for what is not to be repeated.
uint32_t priceOfOne(const Instr& instr) {
  using enum Opcode;
  static constexpr auto kPrices = std::to_array<std::pair<Opcode, uint32_t>>(
      {{MOV, 1},       {IADD3, 1}, {LDC, 2},  {IMAD, 1},  {LOP3, 1},   {SHF, 1},      {LEA, 1},
       {IMAD_WIDE, 2}, {S2R, 4},   {CVTA, 1}, {VIADD, 1}, {VIMNMX, 1}, {PRMT, 1},     {SEL, 1},
       {ISETP, 1},     {IABS, 1},  {FMUL, 1}, {FADD, 1},  {I2FP, 1},   {HADD2_F32, 1}});
  static constexpr auto kByOpcode = [] {
    std::array<uint8_t, ori::kOpcodeCount> table{};
    for (const auto& [opcode, price] : kPrices) table[static_cast<size_t>(opcode)] = price;
    return table;
  }();
  const uint32_t price = kByOpcode[static_cast<size_t>(instr.opcode)];
  if (price == 0 || instr.form != ori::Form::Machine || instr.isGuarded() || instr.defCount == 0) return 0;
  const auto isFixed = [](Operand slot) { return slot.isReg() || slot.file == RegFile::UPred; };
  if (std::ranges::any_of(std::span(instr.slots, &instr.guard()), isFixed) || isUniform(instr.def().file)) return 0;
  return effectsOf(instr).pure() ? price : 0;
}

/// Calls `visit` with each slot that a phi of a successor reads on the way from `block`.
template <typename Visit>
void forEachPhiSource(const ori::Function& fn, BlockId block, Visit visit) {
  for (const BlockId succ : fn.blocks[block].succs) {
    const std::span<Instr* const> phis = fn.blocks[succ].phis();
    if (phis.empty()) continue;
    const size_t edge = fn.blocks[succ].predIndex(block);
    for (const Instr* phi : phis) visit(phi->use(edge));
  }
}

}  // namespace

Recomputation::Recomputation(ori::Function& fn, LiveValues& live, const IdMap<BlockId, uint64_t>& frequencies)
    : fn_(fn), liveness_(live.liveness()), frequencies_(frequencies), values_(fn.values.size()) {
  measure(live);
  findCandidates();
  findGaps();
  for (Candidate& candidate : candidates_) {
    const std::optional<Offer> offer = candidate.gaps.empty() ? std::nullopt : bestOffer(candidate);
    if (!offer) continue;
    candidate.cost = offer->cost / candidate.def->def().width;
    cheapestFirst_.push_back(&candidate - candidates_.data());
  }
  std::ranges::stable_sort(cheapestFirst_, {}, [&](uint32_t index) { return candidates_[index].cost; });
}

void Recomputation::measure(LiveValues& live) {
  starts_.push_back(0);
  for (const ori::Block& block : fn_.blocks) starts_.push_back(starts_.back() + block.instrs.size());
  std::vector<int32_t> pressures(starts_.back());
  int32_t uniforms = 0;
  const IdMap<BlockId, uint32_t> owned = ownedRegisters(fn_);
  for (size_t index = 0; index < fn_.blocks.size(); ++index) {
    const std::vector<Instr*>& instrs = fn_.blocks[BlockId(index)].instrs;
    work_ += static_cast<int64_t>(frequencies_[BlockId(index)] * instrs.size());
    live.startAtEnd(BlockId(index));
    // What `setmaxnreg` has released counts as taken.
    const int32_t unowned = !owned.contains(BlockId(index))
                                ? 0
                                : static_cast<int32_t>(fn_.resources.registerLimit + fn_.resources.scratchRegisters -
                                                       owned[BlockId(index)]);
    for (size_t place = instrs.size(); place-- > 0 && !instrs[place]->isPhi();) {
      live.stepBackOver(*instrs[place]);
      pressures[starts_[index] + place] = live.pressure()[RegFile::Gpr] + unowned;
      uniforms = std::max(uniforms, live.pressure()[RegFile::UGpr]);
    }
  }
  pressure_ = RangeMaximum(pressures);
  spareUniforms_ = usableUniforms(fn_) - kUnparkedUniforms - uniforms;
}

void Recomputation::findCandidates() {
  uint32_t position = 0;
  for (size_t index = 0; index < fn_.blocks.size(); ++index) {
    const BlockId block(index);
    const bool mayPark = fn_.blocks[block].converged && !fn_.takesPartInCalls();
    const auto read = [&](Operand slot) {
      Value& value = values_[slot];
      value.lastRead = position;
      if (value.candidate == kNone) return;
      Stretches& readers = candidates_[value.candidate].readers;
      if (readers.back().block != block || readers.back().end + kSharedReach < position) {
        readers.push_back({block, position, 0});
      }
      readers.back().end = position + 1;
    };
    for (const Instr* instr : fn_.blocks[block].instrs) {
      if (!instr->isPhi()) forEachInput(*instr, read);
      if (instr == fn_.blocks[block].instrs.back()) forEachPhiSource(fn_, block, read);
      const bool makesNumber = instr->defCount > 0 && instr->def().isValue() && instr->def().file == RegFile::Gpr;
      const bool isUniform = makesNumber && mayPark && fn_.values[instr->def().value()].uniform && !instr->isPhi() &&
                             instr->form == ori::Form::Machine;
      if (isUniform || (makesNumber && priceOfOne(*instr) > 0)) {
        for (const Operand def : instr->defs().first(instr->def().width)) {
          if (def.isValue()) values_[def.value()].candidate = candidates_.size();
        }
        Candidate& candidate = candidates_.emplace_back();
        candidate.def = instr;
        candidate.home = block;
        candidate.position = position;
        candidate.isUniform = isUniform;
        candidate.readers.push_back({block, position, position + 1});
      }
      // A product's operands must not change places while it runs.
      for (const Operand input : instr->opcode == Opcode::GMMA ? instr->inputs() : std::span<Operand>()) {
        if (input.isValue()) values_[input.value()].fate = Fate::Kept;
      }
      ++position;
    }
  }
}

void Recomputation::findGaps() {
  IdMap<ValueId, uint32_t> nextReader(values_.size());
  IdMap<ValueId, BlockId> liveOut(values_.size());
  IdMap<ValueId, uint32_t> lastGap(values_.size(), kNone);
  const auto cover = [&](ValueId value, BlockId block, uint32_t begin) {
    Candidate& candidate = candidates_[values_[value].candidate];
    const auto addGap = [&](uint32_t end) {
      if (begin >= end) return;
      if (lastGap[value] == kNone || candidate.gaps[lastGap[value]].end != begin) {
        lastGap[value] = candidate.gaps.size();
        candidate.gaps.push_back({block, begin, end});
      }
      candidate.gaps[lastGap[value]].end = end;
    };
    for (uint32_t& next = nextReader[value]; next < candidate.readers.size() && candidate.readers[next].block <= block;
         ++next) {
      if (candidate.readers[next].block != block) continue;
      if (candidate.readers[next].begin <= values_[value].lastRead) addGap(candidate.readers[next].begin);
      begin = candidate.readers[next].end;
    }
    if (liveOut[value] == block) addGap(starts_[block.index() + 1]);
  };
  auto defined = candidates_.begin();
  for (size_t index = 0; index < fn_.blocks.size(); ++index) {
    const BlockId block(index);
    for (const ValueId value : liveness_.liveOut(block)) liveOut[value] = block;
    for (const ValueId value : liveness_.liveIn(block)) {
      if (values_[value].candidate != kNone) cover(value, block, starts_[index]);
    }
    for (; defined != candidates_.end() && defined->home == block; ++defined) {
      for (const Operand def : defined->def->defs().first(defined->def->def().width)) {
        if (def.isValue()) cover(def.value(), block, defined->position);
      }
    }
  }
}

bool Recomputation::isLiveAnyway(ValueId value, const Candidate& candidate) const {
  const uint32_t lastRead = values_[value].lastRead;
  return std::all_of(candidate.readers.begin() + 1, candidate.readers.end(), [&](const Stretch& readers) {
    return (readers.begin <= lastRead && lastRead < starts_[readers.block.index() + 1]) ||
           std::ranges::binary_search(liveness_.liveOut(readers.block), value);
  });
}

/// Of one copy of `def` and of what must be copied to feed it. With `commit`, it settles the fate of its sources.
std::optional<uint32_t> Recomputation::price(const Instr& def, const Candidate& candidate, uint32_t depth,
                                             bool commit) {
  uint32_t total = depth < kDeepestRecipe ? priceOfOne(def) : 0;
  if (total == 0) return std::nullopt;
  const Instr* previous = nullptr;
  for (const Operand source : def.uses()) {
    if (!source.isValue()) continue;
    Value& value = values_[source.value()];
    if (source.file == RegFile::UGpr) {
      if (value.prolonged || isLiveAnyway(source.value(), candidate)) continue;
      if (!commit && spareUniforms_ < static_cast<int32_t>(2 * kDeepestRecipe)) return std::nullopt;
      value.prolonged = commit;
      spareUniforms_ -= commit ? 1 : 0;
    } else if (value.fate == Fate::Parked) {
      ++total;
    } else if (value.fate <= Fate::Kept && isLiveAnyway(source.value(), candidate)) {
      if (commit) value.fate = Fate::Kept;
    } else {
      const Instr* feeder = fn_.defOf(source);
      const std::optional<uint32_t> more =
          value.fate == Fate::Kept ? std::nullopt : price(*feeder, candidate, depth + 1, commit);
      if (!more) return std::nullopt;
      if (commit && value.fate == Fate::Open) value.fate = Fate::Repeated;
      if (std::exchange(previous, feeder) != feeder) total += *more;
    }
  }
  return total <= kDearestRecipe ? std::optional(total) : std::nullopt;
}

std::optional<Recomputation::Offer> Recomputation::bestOffer(const Candidate& candidate) {
  const std::span<const Operand> results = candidate.def->defs().first(candidate.def->def().width);
  const auto isSettled = [&](Operand def) {
    return !def.isValue() || values_[def.value()].fate == Fate::Kept || values_[def.value()].fate >= Fate::Chosen;
  };
  if (std::ranges::any_of(results, isSettled)) return std::nullopt;
  int64_t copies = 0;
  for (const Stretch& readers : llvm::drop_begin(candidate.readers))
    copies += static_cast<int64_t>(frequencies_[readers.block]);
  const auto runs = static_cast<int64_t>(frequencies_[candidate.home]);
  std::optional<Offer> best;
  if (const std::optional<uint32_t> each = price(*candidate.def, candidate, 0, false)) {
    const bool originalDies = candidate.readers.front().end == candidate.position + 1;
    best = {Fate::Chosen, copies * *each - (originalDies ? runs : 0)};
  }
  // Parking the result of a load waits for it on the spot.
  const int64_t parking =
      std::ssize(results) * (copies + runs * (traits(candidate.def->opcode).effects.mayFault ? kWaitPrice : 2));
  if (candidate.isUniform && spareUniforms_ >= std::ssize(results) && (!best || parking < best->cost))
    best = {Fate::Parked, parking};
  return best;
}

void Recomputation::choose(int32_t budget, int64_t allowance, bool mayPark) {
  for (const uint32_t index : cheapestFirst_) {
    const Candidate& candidate = candidates_[index];
    if (peak() <= budget || candidate.cost > allowance) return;
    const auto isCrowded = [&](const Stretch& gap) { return pressure_.highest(gap.begin, gap.end) > budget; };
    if (std::ranges::none_of(candidate.gaps, isCrowded)) continue;
    const std::optional<Offer> offer = bestOffer(candidate);
    if (!offer || offer->cost > allowance || (offer->fate == Fate::Parked && !mayPark)) continue;
    allowance -= std::max<int64_t>(offer->cost, 0);
    if (offer->fate == Fate::Chosen) price(*candidate.def, candidate, 0, true);
    for (const Operand def : candidate.def->defs().first(candidate.def->def().width)) {
      values_[def.value()].fate = offer->fate;
      spareUniforms_ -= offer->fate == Fate::Parked ? 1 : 0;
    }
    for (const Stretch& gap : candidate.gaps) pressure_.add(gap.begin, gap.end, -1);
  }
}

bool Recomputation::lowerTo(int32_t budget, uint32_t percent) {
  if (peak() <= budget) return true;
  auto before = std::tuple(pressure_, values_, spareUniforms_);
  choose(budget, work_ * percent / 100, true);
  if (peak() <= budget) return true;
  std::tie(pressure_, values_, spareUniforms_) = std::move(before);
  return false;
}

void Recomputation::avoidSpills(int32_t budget, uint32_t percent) { choose(budget, work_ * percent / 100, true); }

void Recomputation::makeRoom(int32_t budget, const IdMap<BlockId, int32_t>& room) {
  const auto addRoom = [&](int32_t sign) {
    for (size_t index = 0; index < room.size(); ++index) {
      if (room[BlockId(index)] != 0) pressure_.add(starts_[index], starts_[index + 1], sign * room[BlockId(index)]);
    }
  };
  addRoom(1);
  choose(budget, work_ * kRoomPercent / 100, false);
  addRoom(-1);
}

class Recomputation::Rewriter {
 public:
  explicit Rewriter(const Recomputation& plan) : fn_(plan.fn_), values_(plan.values_), builder_(fn_, code_) {}

  void rewrite(BlockId block) {
    block_ = block;
    code_.clear();
    copies_.clear();
    for (Instr* instr : fn_.blocks[block].instrs) {
      const auto read = [&](Operand& slot) {
        if (fateOf(slot) >= Fate::Chosen) supply(slot, 0, instr->line);
      };
      // Only a phi can read one of the new values yet.
      Fate last = Fate::Open;
      if (!instr->isPhi()) forEachInput(*instr, [&](Operand slot) { last = std::max(last, values_[slot].fate); });
      if (last >= Fate::Chosen) {
        readParkedInPlace(*instr);
        std::ranges::for_each(instr->inputs(), read);
      }
      if (instr == fn_.blocks[block].instrs.back()) forEachPhiSource(fn_, block, read);
      code_.push_back(instr);
      if (instr->defCount == 0 || fateOf(instr->def()) < Fate::Chosen) continue;
      copies_[instr] = {instr, code_.size()};
      if (fateOf(instr->def()) == Fate::Parked) park(*instr);
    }
    fn_.blocks[block].instrs = code_;
  }

  /// Keeps what each instruction was, since rewriting changes its sources to copies that other blocks cannot read.
  void remember() {
    for (size_t index = 0; index < values_.size(); ++index) {
      if (values_[ValueId(index)].fate < Fate::Repeated) continue;
      const Instr* def = fn_.values[ValueId(index)].def;
      sources_.try_emplace(def, def->uses().begin(), def->uses().end());
    }
  }

 private:
  struct Copy {
    const Instr* instr = nullptr;
    size_t lastRead = 0;
  };

  struct Parking {
    Operand uniform;
    Operand copy;
    BlockId block;
    size_t lastRead = 0;
  };

  Fate fateOf(Operand slot) const { return values_.lookUp(slot).fate; }

  void park(const Instr& def) {
    builder_.setLine(def.line);
    for (const Operand result : def.defs().first(def.def().width)) {
      const Operand uniform = fn_.newValue(RegFile::UGpr);
      builder_.emit(Opcode::R2UR, {}, {uniform}, {result.plain()});
      parked_[result.bits] = {uniform, result.plain(), block_, code_.size()};
    }
  }

  void readParkedInPlace(Instr& instr) const {
    const auto slot = std::ranges::find(instr.uses(), Fate::Parked, [&](Operand source) { return fateOf(source); });
    // What is computed again must stay as `remember` saw it.
    if (slot == instr.uses().end() || sources_.contains(&instr)) return;
    const Operand value = slot->plain();
    const Parking& parking = parked_.find(value.bits)->second;
    const bool hasCopy = parking.block == block_ && parking.lastRead + kSharedReach >= code_.size();
    if (hasCopy || !couldReadUniform(instr, value, parking.uniform)) return;
    for (Operand& source : instr.uses()) {
      if (source.plain() == value) source.retarget(parking.uniform);
    }
    arrangeSources(instr);
  }

  void unpark(Operand& slot, uint32_t line) {
    Parking& parking = parked_.find(slot.bits)->second;
    if (parking.block != block_ || parking.lastRead + kSharedReach < code_.size()) {
      builder_.setLine(line);
      parking.copy = builder_.op(Opcode::MOV, {}, {parking.uniform});
    }
    parking.block = block_;
    parking.lastRead = code_.size();
    slot.retarget(parking.copy);
  }

  void supply(Operand& slot, uint32_t depth, uint32_t line) {
    if (fateOf(slot) == Fate::Parked) return unpark(slot, line);
    const Instr& def = *fn_.defOf(slot);
    Copy copy = copies_.lookup(&def);
    // A predicate is not held for a later reader.
    if (copy.instr == nullptr ||
        copy.lastRead + (isPredicate(slot.file) ? kDeepestRecipe : kSharedReach) < code_.size()) {
      Instr* fresh = fn_.clone(def);
      fresh->line = line;
      std::ranges::copy(sources_.find(&def)->second, fresh->uses().begin());
      for (Operand& source : fresh->uses()) {
        if (fateOf(source) >= Fate::Repeated && depth + 1 < kDeepestRecipe) supply(source, depth + 1, line);
      }
      code_.push_back(fresh);
      copy.instr = fresh;
    }
    copies_[&def] = {copy.instr, code_.size()};
    slot.retarget(copy.instr->def(std::ranges::find(def.defs(), slot.plain(), &Operand::plain) - def.defs().begin()));
  }

  ori::Function& fn_;
  const ori::SlotMap<Value>& values_;
  llvm::DenseMap<const Instr*, llvm::SmallVector<Operand, 5>> sources_;
  llvm::SmallDenseMap<const Instr*, Copy, 16> copies_;
  llvm::DenseMap<uint32_t, Parking> parked_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  BlockId block_;
};

bool Recomputation::apply() {
  const auto isTaken = [&](uint32_t index) { return values_[candidates_[index].def->def()].fate >= Fate::Chosen; };
  if (std::ranges::none_of(cheapestFirst_, isTaken)) return false;
  Rewriter rewriter(*this);
  rewriter.remember();
  for (size_t index = 0; index < fn_.blocks.size(); ++index) rewriter.rewrite(BlockId(index));
  return true;
}

}  // namespace ptxng::sched
