// After Braun and Hack, Register Spilling and Live-Range Splitting for SSA-Form Programs. Unlike there, values are
// renamed during the same walk, and each is stored once, at a point that dominates all its evictions.
#include "regalloc/spill.h"

#include <algorithm>
#include <tuple>

#include <llvm/ADT/IntEqClasses.h>

#include "ori/warpgroup.h"
#include "regalloc/assign.h"
#include "regalloc/next_uses.h"
#include "regalloc/spill_code.h"
#include "regalloc/webs.h"

namespace ptxng::regalloc {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Operand;
using ori::RegFile;
using ori::ValueId;

/// A value is this much easier to do without if it has a slot, or if another that phis join it with has one. Evicting
/// the same variables everywhere saves the stores and loads that would reconcile the paths at a join.
constexpr uint64_t kStoredWeight = 4;
/// Instructions that a load from global memory should have behind it before its result is stored.
constexpr uint32_t kLoadShadow = 48;

/// A value in a register, and the SSA value that holds it there: itself, a reload or a phi of those.
struct Resident {
  ValueId value;
  ValueId holder;
  Instr* phi = nullptr;  ///< At the start of a block, the phi that defines `holder` there.
};

class Spiller {
 public:
  Spiller(ori::Function& fn, const analysis::Dominators& dominators, const analysis::Loops& loops, RegFile file,
          uint32_t budget, const NextUses& uses, SpillLog* log, bool wholeRuns)
      : fn_(fn),
        dominators_(dominators),
        loops_(loops),
        uses_(uses),
        log_(log),
        file_(file),
        fullBudget_(budget),
        owned_(file == RegFile::Gpr ? ownedRegisters(fn) : IdMap<BlockId, uint32_t>()),
        code_(fn, file),
        states_(fn.values.size()),
        blocks_(fn.blocks.size()) {
    if (wholeRuns) findLongRuns();
  }

  void run() {
    if (fn_.mayContain(ori::Opcode::GMMA)) markSums();
    findWebs();
    for (size_t index = 0; index < fn_.blocks.size(); ++index) walkBlock(BlockId(index));
    for (size_t index = 0; index < fn_.blocks.size(); ++index) joinEdges(BlockId(index));
    placeStores();
    for (size_t index = 0; index < fn_.blocks.size(); ++index) insertStores(BlockId(index));
    code_.removeUnneeded();
  }

 private:
  struct ValueState {
    ValueId holder;  ///< Invalid while it is in no register.
    uint32_t nextUse = NextUses::kNever;
    uint32_t index = 0;  ///< In `residents_`.
    /// Dominates all its evictions. Then, once stores are placed, where it is stored.
    BlockId storeBlock;
    uint32_t offers = 0;  ///< At a join, how many predecessors have it in a register.
    /// In its own block, how many instructions precede its definition and its first eviction.
    uint32_t definedAt = 0;
    uint32_t evictedAt = NextUses::kNever;
    uint32_t run = 0;  ///< In `longRuns_`, whose first is empty.
    bool isSpilledPhi = false;
    bool holdsSums = false;
  };

  struct BlockState {
    std::vector<Resident> entry;
    std::vector<Resident> exit;
    std::vector<Instr*> spilledPhis;
    std::vector<ValueId> stores;
  };

  void markSums() {
    for (const Block& block : fn_.blocks) {
      for (const Instr* instr : block.instrs) {
        if (instr->opcode != ori::Opcode::GMMA) continue;
        for (const std::span<Operand> sums : {instr->defs(), instr->tied()}) {
          for (const Operand sum : sums) {
            if (tracks(sum)) states_[sum.value()].holdsSums = true;
          }
        }
      }
    }
  }

  /// A value belongs to the first access to tensor memory that names it.
  void findLongRuns() {
    for (const Block& block : fn_.blocks) {
      for (const Instr* instr : block.instrs) {
        if (instr->opcode != ori::Opcode::LDTM && instr->opcode != ori::Opcode::STTM) continue;
        const std::span<Operand> data = instr->defCount != 0 ? instr->defs() : instr->uses().subspan(1);
        if (data.size() < kLongRun) continue;
        longRuns_.emplace_back();
        for (const Operand word : data) {
          if (!tracks(word) || states_[word.value()].run != 0) continue;
          states_[word.value()].run = longRuns_.size() - 1;
          longRuns_.back().push_back(word.value());
        }
      }
    }
  }

  void findWebs() {
    webs_.grow(states_.size());
    for (const Block& block : fn_.blocks) {
      for (const Instr* phi : block.phis()) {
        for (const Operand source : phi->uses()) {
          if (tracks(source) && tracks(phi->def())) webs_.join(source.bits, phi->def().bits);
        }
      }
    }
    webs_.compress();
    isWebSpilled_.resize(webs_.getNumClasses());
  }

  /// Storing it at once would wait for the load, where others could have been issued meanwhile.
  bool isSlowToArrive(ValueId value) const {
    return file_ == RegFile::Gpr && (traits(fn_.values[value].def->opcode).effects.reads & ori::kGlobal) != 0;
  }

  bool tracks(Operand slot) const { return slot.isValue() && slot.file == file_; }
  bool isResident(ValueId value) const { return states_[value].holder.valid(); }
  Instr* phiOf(ValueId value, BlockId block) const {
    return uses_.home(value) == block ? fn_.values[value].def : nullptr;
  }

  void admit(ValueId value, ValueId holder) {
    states_[value].holder = holder;
    states_[value].index = residents_.size();
    residents_.push_back(value);
  }

  void readmit(ValueId value, Operand reloaded) {
    admit(value, reloaded.value());
    if (log_ != nullptr) log_->push_back({value, code_.builder().line(), fn_.defOf(reloaded)});
  }

  void release(ValueId value) {
    const uint32_t index = states_[value].index;
    states_[residents_.back()].index = index;
    residents_[index] = residents_.back();
    residents_.pop_back();
    states_[value].holder = ValueId();
  }

  void releaseAll() {
    for (const ValueId value : residents_) states_[value].holder = ValueId();
    residents_.clear();
  }

  void admitAll(std::span<const Resident> residents) {
    for (const Resident& resident : residents) admit(resident.value, resident.holder);
  }

  void noteEviction(ValueId value, BlockId block) {
    BlockId& common = states_[value].storeBlock;
    common = common.valid() ? dominators_.nearestCommon(common, block) : block;
    isWebSpilled_[webs_[value.index()]] = 1;
  }

  /// How attractive it is to do without `value`: its distance, weighted by how little that costs.
  uint64_t dispensability(ValueId value, uint32_t distance, BlockId block) const {
    if (code_.isRecomputable(value)) return uint64_t{distance} * 3 * kStoredWeight;
    // Spilling these would wait for the product, and they are best kept in one piece.
    if (states_[value].holdsSums) return 1;
    const bool isStored = states_[value].storeBlock.valid() || states_[value].isSpilledPhi;
    if (isStored || isWebSpilled_[webs_[value.index()]] != 0) return uint64_t{distance} * kStoredWeight;
    return uint64_t{distance} * (loops_.depth(uses_.home(value)) < loops_.depth(block) ? 2 : 1);
  }

  /// Evicts until `count` more values fit, sparing those that are read before instruction `spareBefore`.
  void makeRoom(size_t count, BlockId block, uint32_t spareBefore) {
    while (residents_.size() + count > budget_) {
      ValueId victim;
      uint64_t best = 0;
      for (const ValueId value : residents_) {
        if (states_[value].nextUse < spareBefore) continue;
        uint64_t score = dispensability(value, states_[value].nextUse - spareBefore + 1, block);
        if (const uint32_t age = stepStart_ - states_[value].definedAt;
            age < kLoadShadow && uses_.home(value) == block && isSlowToArrive(value))
          score = 1 + score * age / (8 * kLoadShadow);
        if (score <= best) continue;
        best = score;
        victim = value;
      }
      if (!victim.valid()) return;
      evict(victim, block);
      // The rest of a long run would leave only scattered holes, in which no other run fits.
      for (const ValueId member : longRuns_[states_[victim].run]) {
        if (states_[member].holder == member && states_[member].nextUse >= spareBefore) evict(member, block);
      }
    }
  }

  void evict(ValueId value, BlockId block) {
    noteEviction(value, block);
    if (uses_.home(value) == block) states_[value].evictedAt = std::min(states_[value].evictedAt, stepStart_);
    if (log_ != nullptr) log_->push_back({value, code_.builder().line()});
    release(value);
  }

  void walkBlock(BlockId id) {
    const ori::Resources& resources = fn_.resources;
    const uint32_t unowned =
        owned_.contains(id)
            ? resources.registerLimit - std::min(owned_[id], resources.registerLimit) + resources.scratchRegisters
            : 0;
    budget_ = fullBudget_ - std::min(fullBudget_, unowned);
    // Long runs may lower the budget by more than a warp with few registers has, so that one loses only its share.
    if (const uint32_t most = registersAvailable(fn_, file_) - 1; longRuns_.size() > 1 && unowned < most)
      budget_ = (most - unowned) * fullBudget_ / most;
    Block& block = fn_.blocks[id];
    const std::span<Instr* const> phis = block.phis();
    out_.assign(phis.begin(), phis.end());
    code_.builder().appendTo(out_);
    chooseEntry(id);
    admitAll(blocks_[id].entry);
    findNextUses(id, phis.size());
    for (uint32_t index = phis.size(); index < block.instrs.size(); ++index) walkInstr(*block.instrs[index], id, index);
    blocks_[id].exit.reserve(residents_.size());
    for (const ValueId value : residents_) blocks_[id].exit.push_back({value, states_[value].holder});
    for (const NextUses::Use use : uses_.atExit(id)) states_[use.value].nextUse = NextUses::kNever;
    releaseAll();
    block.instrs.swap(out_);
  }

  /// Leaves each value's first use in its state, and on `laterUses_` the use after each tracked slot.
  void findNextUses(BlockId id, size_t phiCount) {
    const std::vector<Instr*>& instrs = fn_.blocks[id].instrs;
    for (const NextUses::Use use : uses_.atExit(id)) states_[use.value].nextUse = instrs.size() + use.distance;
    for (size_t index = instrs.size(); index-- > phiCount;) {
      const Instr& instr = *instrs[index];
      for (const Operand* slot = &instr.guard() + 1; slot-- != instr.slots;) {
        if (tracks(*slot)) laterUses_.push_back(states_[slot->value()].nextUse);
      }
      for (const Operand input : instr.inputs()) {
        if (tracks(input)) states_[input.value()].nextUse = index;
      }
    }
  }

  void walkInstr(Instr& instr, BlockId block, uint32_t index) {
    code_.builder().setLine(instr.line);
    stepStart_ = out_.size();
    if (budget_ == 0) makeRoom(0, block, index);
    reloadSources(instr, block, index);
    out_.push_back(&instr);

    size_t resultCount = 0;
    sources_.clear();
    for (Operand* slot = instr.slots; slot <= &instr.guard(); ++slot) {
      if (!tracks(*slot)) continue;
      ValueState& state = states_[slot->value()];
      state.nextUse = laterUses_.back();
      laterUses_.pop_back();
      if (slot < instr.slots + instr.defCount) {
        ++resultCount;
      } else {
        sources_.push_back(slot->value());
        slot->bits = state.holder.index();
      }
    }
    for (const ValueId value : sources_) {
      if (isResident(value) && states_[value].nextUse == NextUses::kNever) release(value);
    }
    makeRoom(resultCount, block, index + 1);
    for (const Operand def : instr.defs()) {
      if (!tracks(def) || states_[def.value()].nextUse == NextUses::kNever) continue;
      admit(def.value(), def.value());
      states_[def.value()].definedAt = out_.size() - 1;
    }
  }

  void reloadSources(const Instr& instr, BlockId block, uint32_t index) {
    const auto isMissing = [&](Operand slot) { return tracks(slot) && !isResident(slot.value()); };
    if (std::ranges::none_of(instr.inputs(), isMissing)) return;
    forEachOperand(instr.uses(), [&](std::span<Operand> run) {
      const size_t width = run.size() < kLongRun ? run.size() : 4;
      for (size_t first = 0; first + width <= run.size(); first += width) {
        if (!std::ranges::all_of(run.subspan(first, width), isMissing)) continue;
        const ori::Vec holders = code_.reloadTogether(run.subspan(first, width));
        for (size_t slot = 0; slot < holders.size(); ++slot) readmit(run[first + slot].value(), holders[slot]);
      }
    });
    for (const Operand input : instr.inputs()) {
      if (isMissing(input)) readmit(input.value(), code_.reload(input.value()));
    }
    // An eviction emits nothing, so it takes effect before these reloads.
    makeRoom(0, block, index + 1);
  }

  /// Counts, for each value at the block's entry, the earlier predecessors that offer it, and finds their one holder.
  uint32_t collectOffers(BlockId id, std::span<Resident> candidates) {
    const auto& preds = fn_.blocks[id].preds;
    uint32_t earlier = 0;
    for (size_t edge = 0; edge < preds.size(); ++edge) {
      if (preds[edge] >= id) continue;
      admitAll(blocks_[preds[edge]].exit);
      for (Resident& candidate : candidates) {
        const Operand source = sourceOn(edge, candidate.value, id);
        const ValueId holder = tracks(source) ? states_[source.value()].holder : ValueId();
        if (earlier == 0) states_[candidate.value].offers = 0;
        if (holder.valid() || !tracks(source)) ++states_[candidate.value].offers;
        candidate.holder = earlier == 0 || candidate.holder == holder ? holder : ValueId();
      }
      releaseAll();
      ++earlier;
    }
    return earlier;
  }

  Operand sourceOn(size_t edge, ValueId value, BlockId block) const {
    const Instr* phi = phiOf(value, block);
    return phi != nullptr ? phi->use(edge) : Operand::ofValue(value, file_);
  }

  /// Decides which values start the block in registers. In a loop those that it reads come first, and others stay
  /// only if the whole loop leaves room. Elsewhere those that need no reload on any edge come first.
  void chooseEntry(BlockId id) {
    const std::span<const NextUses::Use> uses = uses_.atEntry(id);
    llvm::SmallVector<Resident, 256> candidates;
    for (const NextUses::Use use : uses) candidates.push_back({use.value, ValueId(), phiOf(use.value, id)});
    const uint32_t earlier = collectOffers(id, candidates);
    const size_t predCount = fn_.blocks[id].preds.size();
    const bool isHeader = earlier < predCount;

    enum Rank : uint8_t { First, Second, Spilled };
    llvm::SmallVector<std::tuple<Rank, uint64_t, uint32_t>, 256> ranked;
    uint32_t unread = 0;
    for (uint32_t index = 0; index < uses.size(); ++index) {
      const auto [value, distance] = uses[index];
      const bool isNear = distance < NextUses::kLoopExit;
      const uint32_t offers = states_[value].offers;
      const Rank atHeader = isNear ? First : offers == earlier ? Second : Spilled;
      const Rank atJoin = offers == earlier ? First : offers > 0 && isNear ? Second : Spilled;
      const Rank rank = distance == NextUses::kNever ? Spilled : isHeader ? atHeader : atJoin;
      ranked.emplace_back(rank, dispensability(value, distance, id), index);
      if (!isNear) ++unread;
    }
    if (predCount > 1 || ranked.size() > budget_) std::ranges::sort(ranked);

    const uint32_t loopNeeds = isHeader ? uses_.pressure(id) - std::min(uses_.pressure(id), unread) : 0;
    uint32_t roomForSecond = budget_ - std::min(budget_, loopNeeds);
    BlockState& state = blocks_[id];
    state.entry.reserve(std::min<size_t>(ranked.size(), budget_));
    for (const auto& [rank, score, index] : ranked) {
      Resident resident = candidates[index];
      if (state.entry.size() == budget_ || rank == Spilled || (rank == Second && roomForSecond == 0)) {
        leaveOut(resident, id);
        continue;
      }
      if (rank == Second) --roomForSecond;
      if (resident.phi == nullptr && (isHeader || !resident.holder.valid())) resident.phi = &code_.addPhi(predCount);
      if (resident.phi != nullptr) resident.holder = resident.phi->def().value();
      state.entry.push_back(resident);
    }
  }

  void leaveOut(const Resident& candidate, BlockId id) {
    if (log_ != nullptr) log_->push_back({candidate.value, fn_.blocks[id].instrs[fn_.blocks[id].phis().size()]->line});
    if (candidate.phi != nullptr) {
      states_[candidate.value].isSpilledPhi = true;
      isWebSpilled_[webs_[candidate.value.index()]] = 1;
      blocks_[id].spilledPhis.push_back(candidate.phi);
      return;
    }
    // In an irreducible cycle, a later predecessor may bring a value that was never evicted.
    const auto isSideEntry = [&](BlockId pred) { return pred > id && !dominators_.dominates(id, pred); };
    if (states_[candidate.value].offers > 0 || std::ranges::any_of(fn_.blocks[id].preds, isSideEntry)) {
      noteEviction(candidate.value, dominators_.parent(id));
    }
  }

  /// Fills in the sources of the block's phis, with reloads and stores at the ends of its predecessors.
  void joinEdges(BlockId id) {
    const Block& block = fn_.blocks[id];
    if (block.phis().empty()) return;
    for (size_t edge = 0; edge < block.preds.size(); ++edge) {
      const BlockId pred = block.preds[edge];
      std::vector<Instr*>& instrs = fn_.blocks[pred].instrs;
      Instr* branch = instrs.back();
      instrs.pop_back();
      code_.builder().appendTo(instrs);
      code_.builder().setLine(branch->line);
      admitAll(blocks_[pred].exit);
      for (Instr* phi : blocks_[id].spilledPhis) phi->use(edge) = backupOn(pred, phi->use(edge));
      for (const Resident& resident : blocks_[id].entry) {
        if (resident.phi == nullptr) continue;
        Operand source = sourceOn(edge, resident.value, id);
        if (tracks(source)) {
          if (!isResident(source.value())) readmit(source.value(), code_.reload(source.value()));
          source.bits = states_[source.value()].holder.index();
        }
        resident.phi->use(edge) = source;
      }
      releaseAll();
      instrs.push_back(branch);
    }
    for (Instr* phi : blocks_[id].spilledPhis) {
      phi->def() = code_.backupOf(phi->def().value());
      fn_.recordDefs(*phi);
    }
  }

  Operand backupOn(BlockId pred, Operand source) {
    if (source.isUndef()) return Operand::undefined(RegFile::Gpr);
    if (!tracks(source) || code_.isRecomputable(source.value())) return code_.storeCopyOf(source);
    if (isResident(source.value())) noteEviction(source.value(), pred);
    return code_.backupOf(source.value());
  }

  /// Moves each store out of the loops that do not define its value.
  void placeStores() {
    for (size_t index = 0; index < states_.size(); ++index) {
      const ValueId value(index);
      BlockId& block = states_[value].storeBlock;
      if (!code_.hasBackup(value) || states_[value].isSpilledPhi) {
        block = BlockId();
        continue;
      }
      const BlockId home = uses_.home(value);
      for (BlockId left; (left = loops_.outermostLeft(block, home)).valid();) block = dominators_.parent(left);
      if (block != home || fn_.values[value].def->isPhi()) blocks_[block].stores.push_back(value);
    }
  }

  void insertStores(BlockId id) {
    Block& block = fn_.blocks[id];
    size_t lead = block.phis().size();
    if (block.instrs[lead]->is(ori::Opcode::BSYNC)) ++lead;
    out_.assign(block.instrs.data(), block.instrs.data() + lead);
    code_.builder().appendTo(out_);
    code_.builder().setLine(block.instrs[lead]->line);
    admitAll(blocks_[id].entry);
    sources_.clear();
    for (const ValueId value : blocks_[id].stores) sources_.push_back(states_[value].holder);
    code_.store(blocks_[id].stores, sources_);
    releaseAll();

    // The results of slow loads are stored together, when the first of their registers is needed.
    std::vector<ValueId> delayed;
    uint32_t deadline = NextUses::kNever;
    for (size_t index = lead; index < block.instrs.size(); ++index) {
      Instr* instr = block.instrs[index];
      code_.builder().setLine(instr->line);
      if (deadline <= index) {
        code_.store(delayed, delayed);
        delayed.clear();
        deadline = NextUses::kNever;
      }
      out_.push_back(instr);
      sources_.clear();
      for (const Operand def : instr->defs()) {
        if (!tracks(def) || !states_.contains(def.value()) || states_[def.value()].storeBlock != id) continue;
        const uint32_t evictedAt = states_[def.value()].evictedAt;
        if (instr->defCount == 1 && evictedAt != NextUses::kNever && isSlowToArrive(def.value())) {
          delayed.push_back(def.value());
          deadline = std::min(deadline, evictedAt);
        } else {
          sources_.push_back(def.value());
        }
      }
      code_.store(sources_, sources_);
    }
    block.instrs.swap(out_);
  }

  ori::Function& fn_;
  const analysis::Dominators& dominators_;
  const analysis::Loops& loops_;
  const NextUses& uses_;
  SpillLog* log_;
  RegFile file_;
  uint32_t fullBudget_;
  IdMap<BlockId, uint32_t> owned_;
  uint32_t budget_ = 0;     ///< Of the current block.
  uint32_t stepStart_ = 0;  ///< The length of `out_` before the current instruction and its reloads.
  SpillCode code_;
  llvm::IntEqClasses webs_;
  std::vector<uint8_t> isWebSpilled_;
  IdMap<ValueId, ValueState> states_;
  IdMap<BlockId, BlockState> blocks_;
  std::vector<std::vector<ValueId>> longRuns_{1};
  std::vector<ValueId> residents_;
  std::vector<uint32_t> laterUses_;
  std::vector<ValueId> sources_;
  std::vector<Instr*> out_;
};

}  // namespace

void spill(ori::Function& fn, const analysis::Dominators& dominators, const analysis::Loops& loops, RegFile file,
           uint32_t budget, const NextUses& uses, SpillLog* log, bool wholeRuns) {
  if (uses.peakPressure() > budget || fn.resources.changesRegisters)
    Spiller(fn, dominators, loops, file, budget, uses, log, wholeRuns).run();
}

}  // namespace ptxng::regalloc
