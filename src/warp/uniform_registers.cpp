// Assumes that everything that could be computed in uniform registers will be, then withdraws each instruction whose
// source would have to be copied in, or whose result would have to be copied out at once. A result that has other
// readers or lives long stays, and gets a twin in ordinary registers for the readers that need one.
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/IntEqClasses.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <array>

#include "ori/builder.h"
#include "ori/operand_rules.h"
#include "ori/tensor_memory.h"
#include "ori/uniform_sources.h"
#include "ori/warpgroup.h"
#include "warp/descriptor_seeds.h"
#include "warp/passes.h"
#include "warp/scopes.h"
#include "warp/uniform_twins.h"

namespace ptxng::warp {
namespace {

using ori::Instr;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;
using ori::ValueId;

constexpr int32_t kUniformSlack = 13;
constexpr size_t kMostUniformPredicates = 4;
/// A loop may grow by one copy for this many instructions, for each ordinary register that its phis give up.
constexpr uint32_t kInstructionsPerTwin = 48;

RegFile uniformFile(RegFile file) { return isPredicate(file) ? RegFile::UPred : RegFile::UGpr; }

class UniformChooser {
 public:
  explicit UniformChooser(ori::Function& fn)
      : fn_(fn), descriptors_(seedDescriptors(fn)), values_(fn.values.size()), cycleEnds_(findCycleEnds(fn)) {}

  void run() {
    findCandidates();
    settle();
    withdrawUnprofitable();
    settle();
    limitPressure();
    settle();
    if (hasCopies_) std::ranges::for_each(involved_, [&](Instr* instr) { returnFromTwins(*instr); });
    for (Instr* instr : involved_) rewrite(*instr);
    placeCopies();
    for (const ValueId value : candidates_) {
      if (values_[value].chosen) fn_.values[value].file = uniformFile(fn_.values[value].file);
    }
  }

 private:
  static constexpr uint32_t kNoReader = ~0U;

  struct Candidate {
    bool chosen = false;
    bool isHighHalf = false;
    bool leavesBlock = false;
    bool followsPhi = false;
    ValueId otherHalf;
    ValueId original;  ///< Of a twin.
    BlockId home;
    uint32_t firstReader = kNoReader;
    uint32_t start = 0;  ///< It is live at most between these instructions.
    uint32_t end = 0;
    uint32_t readerCount = 0;
    Instr* twin = nullptr;
  };
  struct Reader {
    const Instr* instr;
    BlockId block;
    uint32_t next;
  };
  struct Place {
    const Instr* instr;
    BlockId block;
  };

  bool isChosen(Operand operand) const { return operand.isValue() && values_[operand.value()].chosen; }
  bool isChosen(const Instr& instr) const { return instr.defCount > 0 && isChosen(instr.def()); }
  bool isFed(const Instr& instr) const {
    return descriptors_.seeds.contains(&instr) ||
           std::ranges::all_of(instr.inputs(), [&](Operand input) { return input.isImm() || isChosen(input); });
  }
  std::optional<Opcode> twinOpcode(const Instr& instr) const {
    if (!descriptors_.seeds.contains(&instr)) return uniformTwin(instr);
    return isChosen(instr.use(0)) ? Opcode::UMOV : Opcode::R2UR;
  }
  bool inLoop(BlockId block) const { return cycleEnds_[block].valid(); }

  void findCandidates() {
    starts_.push_back(0);
    for (const ori::Block& block : fn_.blocks) starts_.push_back(starts_.back() + block.instrs.size());
    for (size_t number = 0; number < fn_.blocks.size(); ++number) {
      const BlockId id(number);
      const ori::Block& block = fn_.blocks[id];
      uint32_t index = starts_[number];
      for (Instr* instr : block.instrs) {
        bool involved = false;
        for (const Operand input : instr->inputs()) involved |= !instr->isPhi() && noteRead(input, {instr, id}, index);
        if ((block.converged && propose(*instr, id, index)) || involved) involve({instr, id});
        ++index;
      }
    }
    // These may have come before what they read.
    for (size_t number = 0; number < fn_.blocks.size(); ++number) {
      const ori::Block& block = fn_.blocks[BlockId(number)];
      for (Instr* phi : block.phis()) {
        bool involved = false;
        for (const auto [source, pred] : llvm::zip(phi->uses(), block.preds))
          involved |= noteRead(source, {phi, BlockId(number)}, starts_[pred.index() + 1] - 1, pred);
        if (involved && !isChosen(*phi)) involve({phi, BlockId(number)});
      }
    }
  }

  void involve(std::pair<Instr*, BlockId> placed) {
    involved_.push_back(placed.first);
    pending_.push_back({placed.first, placed.second});
  }

  /// A phi reads at the end of `pred`.
  bool noteRead(Operand input, Place reader, uint32_t index, BlockId pred = {}) {
    if (!isChosen(input)) return false;
    const BlockId block = pred.valid() ? pred : reader.block;
    Candidate& source = values_[input.value()];
    readers_.push_back(
        {reader.instr, reader.block, std::exchange(source.firstReader, static_cast<uint32_t>(readers_.size()))});
    const bool elsewhere = source.home != block;
    source.end = std::max(source.end, elsewhere && inLoop(block) ? starts_[cycleEnds_[block].index() + 1] : index);
    source.leavesBlock |= elsewhere;
    ++source.readerCount;
    return true;
  }

  bool propose(const Instr& instr, BlockId id, uint32_t index) {
    if (instr.isPhi() && index == starts_[id.index()]) takesPhis_ = mayHaveUniformPhis(fn_, fn_.blocks[id]);
    const auto isUniformValue = [&](Operand def) { return def.isValue() && fn_.values[def.value()].uniform; };
    if (instr.defCount == 0 || !std::ranges::all_of(instr.defs(), isUniformValue)) return false;
    if (instr.isPhi() ? instr.def().file != RegFile::Gpr || !takesPhis_ : !isFed(instr) || !twinOpcode(instr))
      return false;
    const bool followsPhi = instr.isPhi() || std::ranges::any_of(instr.inputs(), [&](Operand input) {
                              return input.isValue() && values_[input.value()].followsPhi;
                            });
    for (const Operand def : instr.defs()) {
      values_[def.value()] = {.chosen = true, .followsPhi = followsPhi, .home = id, .start = index, .end = index};
      candidates_.push_back(def.value());
    }
    if (instr.def().width == 2) pairUp(instr.def(0), instr.def(1));
    return true;
  }

  /// Fails if either half already has another place in a pair.
  bool pairUp(Operand low, Operand high) {
    Candidate& first = values_[low.value()];
    Candidate& second = values_[high.value()];
    if (first.otherHalf.valid() || second.otherHalf.valid() || &first == &second) {
      return first.otherHalf == high.value() && second.isHighHalf;
    }
    first.otherHalf = high.value();
    second.otherHalf = low.value();
    second.isHighHalf = true;
    return true;
  }

  void withdraw(const Instr& instr) {
    pending_.push_back({&instr, values_[instr.def().value()].home});
    for (const Operand def : instr.defs()) {
      Candidate& value = values_[def.value()];
      value.chosen = false;
      for (uint32_t reader = value.firstReader; reader != kNoReader; reader = readers_[reader].next) {
        pending_.push_back({readers_[reader].instr, readers_[reader].block});
      }
    }
  }

  /// A predicate is worth a twin only beside a uniform instruction that reads it.
  bool hasChosenReader(const Candidate& value) const {
    constexpr uint32_t kMostAsked = 16;
    uint32_t asked = 0;
    for (uint32_t reader = value.firstReader; reader != kNoReader && asked++ < kMostAsked;
         reader = readers_[reader].next) {
      if (isChosen(*readers_[reader].instr)) return true;
    }
    return false;
  }

  /// Makes `operand` one in ordinary registers, which its reader needs.
  void takeFromOrdinary(std::span<Operand> operand, Place reader) {
    for (Operand& slot : operand) {
      if (!isChosen(slot)) continue;
      const Instr& def = *fn_.defOf(slot);
      const Candidate& value = values_[slot.value()];
      const bool stays = isPredicate(slot.file) ? def.opcode == Opcode::ISETP && hasChosenReader(value)
                                                : value.readerCount > 1 || (value.leavesBlock && def.useCount > 2);
      if (!stays) {
        withdraw(def);
      } else if (value.followsPhi && !isPredicate(slot.file) && inLoop(value.home) &&
                 cycleEnds_[reader.block] != cycleEnds_[value.home] && reader.instr->form == ori::Form::Machine) {
        // A twin would be made in every iteration.
        slot.retarget(lateCopies_[reader.instr].emplace_back(newCopy(slot.plain(), def.line))->def());
      } else {
        slot.retarget(twinOf(def, slot));
      }
    }
  }

  Instr* newCopy(Operand source, uint32_t line) {
    Instr* copy = fn_.newInstr(Opcode::MOV, 1, 1);
    copy->line = line;
    copy->def() = fn_.newValue(source.file);
    copy->use(0) = source;
    fn_.recordDefs(*copy);
    values_.resize(fn_.values.size());
    hasCopies_ = true;
    return copy;
  }

  /// What reads no register is repeated, since that waits for nothing. The rest is copied.
  Operand twinOf(const Instr& def, Operand slot) {
    const bool repeats = !def.isPhi() && std::ranges::none_of(def.inputs(), &Operand::isValue);
    const ValueId owner = repeats ? def.def().value() : slot.value();
    if (values_[owner].twin == nullptr) {
      Instr* twin = repeats ? fn_.clone(def) : newCopy(slot.plain(), def.line);
      values_.resize(fn_.values.size());
      values_[owner].twin = twin;
      hasCopies_ = true;
    }
    const Operand twin = values_[owner].twin->def(slot.value() == owner ? 0 : 1);
    values_[twin.value()].original = slot.value();
    return twin;
  }

  /// A reader may have taken a twin to make room for a source that was withdrawn later.
  void returnFromTwins(Instr& instr) {
    if (instr.isPhi() || isChosen(instr) || instr.opcode == Opcode::GMMA) return;
    for (Operand& slot : instr.uses()) {
      if (!slot.isValue() || slot.width != 1 || slot.file != RegFile::Gpr) continue;
      const ValueId original = values_[slot.value()].original;
      if (!original.valid() || !values_[original].chosen) continue;
      const uint32_t twin = std::exchange(slot.bits, original.index());
      if (!machineTakes(instr)) slot.bits = twin;
    }
  }

  /// `index * 4 + pointer` has no room for both the constant and a uniform pointer. One register for the constant is
  /// less than two for each pointer.
  bool moveFactorToRegister(const Instr& instr, BlockId block) {
    if (!instr.is(Opcode::IMAD_WIDE) || !instr.use(0).isValue() || isChosen(instr.use(0)) || !instr.use(1).isImm() ||
        instr.use(1).hasModifiers() || instr.use(1).is(0) || !isChosen(instr.use(2)) || !isChosen(instr.use(3)))
      return false;
    const bool loadsAtOnce = fn_.defOf(instr.use(2))->opcode == Opcode::LDC;
    if ((loadsAtOnce && !inLoop(block)) || !pairUp(instr.use(2), instr.use(3))) return false;
    constexpr size_t kMostFactors = 3;
    auto* factor = llvm::find_if(factors_, [&](const Instr* copy) { return copy->use(0) == instr.use(1); });
    if (factor == factors_.end()) {
      if (factors_.size() == kMostFactors) return false;
      factor = &factors_.emplace_back(newCopy(instr.use(1), instr.line));
    }
    instr.use(1) = (*factor)->def();
    return true;
  }

  void settle() {
    while (!pending_.empty()) {
      const Place place = pending_.back();
      const Instr& instr = *place.instr;
      pending_.pop_back();
      if (isChosen(instr)) {
        if (!isFed(instr) || (!instr.isPhi() && !descriptors_.seeds.contains(&instr) && !machineTakes(instr)))
          withdraw(instr);
      } else if (instr.isPhi()) {
        // The copy on the edge can read a uniform register, but a load straight into the phi's register needs none.
        for (Operand& source : instr.uses()) {
          if (isChosen(source) && (!values_[source.value()].followsPhi || values_[source.value()].readerCount == 1 ||
                                   isPredicate(source.file)))
            takeFromOrdinary({&source, 1}, place);
        }
      } else if (Operand* misfit = findMisfit(instr)) {
        // One at a time, since each makes room for the others.
        if (!moveFactorToRegister(instr, place.block)) takeFromOrdinary({misfit, misfit->width}, place);
        pending_.push_back(place);
      }
    }
  }

  /// The operand to give up if the instruction cannot take all that are chosen: the last that no loop changes.
  Operand* findMisfit(const Instr& instr) {
    Operand* misfit = nullptr;
    bool steady = false;
    for (Operand& input : instr.inputs()) {
      if (!isChosen(input)) continue;
      const bool suits = !values_[input.value()].followsPhi || isPredicate(input.file);
      if (suits || !steady) misfit = &input;
      steady |= suits;
    }
    if (misfit == nullptr || machineTakes(instr)) return nullptr;
    while (misfit->width == 0) --misfit;
    return misfit;
  }

  /// With the values that are chosen at present.
  bool machineTakes(const Instr& instr) {
    if (instr.opcode == Opcode::GMMA) {
      const auto chosen = [&](Operand source) { return isChosen(source); };
      return !isChosen(instr.use(ori::kAddsSums)) && std::ranges::none_of(instr.uses().subspan(ori::kMetadata), chosen);
    }
    if (const size_t count = uniformTensorSources(instr).size(); count != 0)
      return std::ranges::none_of(instr.inputs().subspan(count), [&](Operand source) { return isChosen(source); });
    if (instr.defCount + instr.inputs().size() > ori::kMostTrialSlots) return false;
    std::array<Operand, ori::kMostTrialSlots> slots;
    std::copy(instr.slots, &instr.guard() + 1, slots.begin());
    Instr trial = instr;
    trial.slots = slots.data();
    rewriteOperands(trial);
    if (isChosen(instr)) {
      trial.opcode = uniformTwin(instr).value_or(instr.opcode);
      arrangeSources(trial);
      if (findIllegalSource(trial) || !isSeenOnUniformUnit(*fn_.target, trial)) return false;
    } else if (!takesUniformSources(trial) || !isSeenWithUniformSource(*fn_.target, trial)) {
      return false;
    }
    for (size_t slot = 0; slot < instr.useCount; ++slot) {
      const Operand input = instr.use(slot);
      if (isChosen(input) && input.width > 1 &&
          (input.width > 2 || !isChosen(instr.use(slot + 1)) || !pairUp(input, instr.use(slot + 1))))
        return false;
    }
    return true;
  }

  /// Judges together the phis and all that is computed from them: twins cost instructions, and the descriptors of a
  /// warpgroup product have to reach uniform registers anyway.
  void withdrawUnprofitable() {
    std::vector<ValueId> members;
    llvm::DenseMap<uint32_t, uint32_t> numbers;
    llvm::IntEqClasses groups;
    for (const ValueId id : candidates_) {
      const Candidate& value = values_[id];
      if (value.chosen && isPredicate(fn_.values[id].file) && value.twin != nullptr && !hasChosenReader(value)) {
        withdraw(*fn_.values[id].def);
      } else if (value.chosen && value.followsPhi) {
        numbers[id.index()] = members.size();
        members.push_back(id);
      }
    }
    groups.grow(members.size());
    for (const auto [number, id] : llvm::enumerate(members)) {
      for (const Operand input : fn_.values[id].def->inputs()) {
        if (const auto found = input.isValue() ? numbers.find(input.bits) : numbers.end(); found != numbers.end())
          groups.join(number, found->second);
      }
    }
    groups.compress();
    std::vector<int64_t> gains(groups.getNumClasses());
    for (const auto [number, id] : llvm::enumerate(members)) gains[groups[number]] += gainOf(id);
    for (const auto [number, id] : llvm::enumerate(members)) {
      if (gains[groups[number]] < 0 && fn_.values[id].def->isPhi()) withdraw(*fn_.values[id].def);
    }
  }

  int64_t gainOf(ValueId id) const {
    const Candidate& value = values_[id];
    int64_t gain = value.twin != nullptr ? -int64_t{kInstructionsPerTwin} : 0;
    for (uint32_t reader = value.firstReader; reader != kNoReader; reader = readers_[reader].next) {
      const Instr& instr = *readers_[reader].instr;
      if (instr.opcode == Opcode::GMMA || isWholeRequest(instr)) gain += 4 * int64_t{kInstructionsPerTwin};
    }
    if (!fn_.values[id].def->isPhi() || value.twin != nullptr) return gain;
    const BlockId latch = std::ranges::max(fn_.blocks[value.home].preds);
    return latch < value.home ? gain : gain + starts_[latch.index() + 1] - value.start;
  }

  void limitPressure() {
    const std::array<size_t, 2> limits = {static_cast<size_t>(usableUniforms(fn_) - kUniformSlack),
                                          kMostUniformPredicates};
    std::array<std::vector<ValueId>, limits.size()> files;
    // What leads to a descriptor may take the place of the longest-lived other value.
    const auto dispensability = [&](ValueId id) {
      return descriptors_.steps.contains(fn_.values[id].def) ? 0 : values_[id].end + 1;
    };
    for (const ValueId id : candidates_) {
      if (!values_[id].chosen) continue;
      const size_t file = isPredicate(fn_.values[id].file) ? 1 : 0;
      std::vector<ValueId>& live = files[file];
      if (live.size() == limits[file])
        std::erase_if(live, [&](ValueId old) { return !values_[old].chosen || values_[old].end < values_[id].start; });
      live.push_back(id);
      if (live.size() <= limits[file]) continue;
      auto loser = dispensability(id) == 0 ? std::ranges::max_element(live, {}, dispensability) : live.end() - 1;
      if (dispensability(*loser) == 0) loser = live.end() - 1;
      withdraw(*fn_.values[*loser].def);
      live.erase(loser);
    }
  }

  void rewriteOperands(Instr& instr) const {
    for (Operand& slot : std::span(instr.slots, &instr.guard() + 1)) {
      if (isChosen(slot)) slot.file = uniformFile(slot.file);
    }
  }

  void rewrite(Instr& instr) {
    const std::optional<Opcode> twin = isChosen(instr) ? twinOpcode(instr) : std::nullopt;
    rewriteOperands(instr);
    if (!twin) return;
    if (instr.opcode == Opcode::IMAD_WIDE) instr.mods.add(ori::Mod::WIDE);
    fn_.setOpcode(instr, *twin);
  }

  void placeCopies() {
    fn_.chores.copies = hasCopies_ || !descriptors_.seeds.empty();
    if (!hasCopies_) return;
    std::vector<Instr*> code(factors_.begin(), factors_.end());
    const auto placeTwinsOf = [&](const Instr* instr) {
      for (const Operand def : instr->defs()) {
        if (def.isValue() && values_[def.value()].twin != nullptr)
          rewriteOperands(*code.emplace_back(values_[def.value()].twin));
      }
    };
    for (ori::Block& block : fn_.blocks) {
      const std::span<Instr* const> phis = block.phis();
      code.insert(code.begin(), phis.begin(), phis.end());
      std::ranges::for_each(phis, placeTwinsOf);
      for (Instr* instr : std::span(block.instrs).subspan(phis.size())) {
        if (const auto late = lateCopies_.find(instr); late != lateCopies_.end()) {
          for (Instr* copy : late->second) rewriteOperands(*code.emplace_back(copy));
        }
        placeTwinsOf(code.emplace_back(instr));
      }
      block.instrs.swap(code);
      code.clear();
    }
  }

  ori::Function& fn_;
  DescriptorWork descriptors_;
  IdMap<ValueId, Candidate> values_;
  IdMap<BlockId, BlockId> cycleEnds_;
  std::vector<uint32_t> starts_;     ///< Of each block, counting instructions.
  std::vector<ValueId> candidates_;  ///< In the order of their definitions.
  std::vector<Instr*> involved_;
  std::vector<Reader> readers_;
  std::vector<Place> pending_;
  llvm::DenseMap<const Instr*, llvm::SmallVector<Instr*, 2>> lateCopies_;
  llvm::SmallVector<Instr*, 3> factors_;
  bool takesPhis_ = false;  ///< Of the block being searched.
  bool hasCopies_ = false;
};

}  // namespace

void useUniformRegisters(ori::Function& fn) {
  // A callee may change most of them, even while other lanes of the warp are still in its caller.
  if (!fn.takesPartInCalls()) UniformChooser(fn).run();
}

}  // namespace ptxng::warp
