// Assumes that everything that could be computed in uniform registers will be, then withdraws each instruction whose
// source would have to be copied in, or whose result would have to be copied out at once. A result that has other
// readers or lives long stays, and gets a twin in ordinary registers for the readers that need one.
#include <algorithm>
#include <queue>

#include "ori/operand_rules.h"
#include "ori/warpgroup.h"
#include "warp/passes.h"
#include "warp/scopes.h"

namespace ptxng::warp {
namespace {

using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;
using ori::ValueId;

/// The allocator neither moves nor spills uniform registers, so it needs slack. By RegFile, less `Gpr` and `Pred`.
constexpr std::array<uint32_t, 2> kMostLiveUniforms = {40, 4};
constexpr size_t kMostSlots = 12;

constexpr auto kUniformTwins = std::to_array<std::pair<Opcode, Opcode>>({
    {Opcode::LDC, Opcode::ULDC},
    {Opcode::S2R, Opcode::S2UR},
    {Opcode::CVTA, Opcode::UCVTA},
    {Opcode::IADD3, Opcode::UIADD3},
    {Opcode::IMAD, Opcode::UIMAD},
    {Opcode::IMAD_WIDE, Opcode::UIMAD},
    {Opcode::LEA, Opcode::ULEA},
    {Opcode::LOP3, Opcode::ULOP3},
    {Opcode::SHF, Opcode::USHF},
});

/// Those that ptxas gives a uniform source, and how many of their sources may be one.
constexpr auto kUniformReaders = std::to_array<std::pair<Opcode, size_t>>({
    {Opcode::IADD3, 2}, {Opcode::IMAD, 3}, {Opcode::IMAD_WIDE, 3}, {Opcode::LEA, 2},    {Opcode::LOP3, 2},
    {Opcode::SHF, 2},   {Opcode::SEL, 2},  {Opcode::ISETP, 2},     {Opcode::VIMNMX, 2}, {Opcode::VIADD, 2},
    {Opcode::MOV, 1},   {Opcode::I2FP, 1}, {Opcode::FADD, 2},      {Opcode::FMUL, 2},   {Opcode::FFMA, 3},
    {Opcode::FSETP, 2}, {Opcode::DADD, 2}, {Opcode::DMUL, 2},      {Opcode::DFMA, 3},   {Opcode::DSETP, 2},
});

std::optional<Opcode> uniformTwin(const Instr& instr) {
  const auto* row = std::ranges::find(kUniformTwins, instr.opcode, &std::pair<Opcode, Opcode>::first);
  if (row == kUniformTwins.end() || instr.form != ori::Form::Machine || instr.isGuarded()) return std::nullopt;
  if (instr.opcode == Opcode::LDC && (!instr.use(1).is(0) || instr.mods.has(Mod::S16))) return std::nullopt;
  if (instr.opcode == Opcode::IMAD && (instr.mods.has(Mod::HI) || instr.mods.has(Mod::X))) return std::nullopt;
  if (instr.opcode == Opcode::LOP3 && instr.defCount > 1) return std::nullopt;
  return row->second;
}

size_t uniformSourceLimit(const Instr& instr) {
  const auto* row = std::ranges::find(kUniformReaders, instr.opcode, &std::pair<Opcode, size_t>::first);
  if (row == kUniformReaders.end() || instr.form != ori::Form::Machine) return 0;
  return instr.mods.has(Mod::HI) ? std::min<size_t>(row->second, 2) : row->second;
}

RegFile uniformFile(RegFile file) { return isPredicate(file) ? RegFile::UPred : RegFile::UGpr; }

class UniformChooser {
 public:
  explicit UniformChooser(ori::Function& fn) : fn_(fn), values_(fn.values.size()) {}

  void run() {
    findCandidates();
    settle();
    limitPressure();
    settle();
    for (Instr* instr : involved_) rewrite(*instr);
    placeTwins();
    for (const ValueId value : candidates_) {
      if (values_[value].chosen) fn_.values[value].file = uniformFile(fn_.values[value].file);
    }
  }

 private:
  static constexpr uint32_t kNoReader = ~0U;

  struct Candidate {
    bool chosen = false;
    bool isHighHalf = false;
    ValueId otherHalf;
    uint32_t firstReader = kNoReader;
    uint32_t start = 0;  ///< It is live at most between these instructions.
    uint32_t end = 0;
    uint32_t readerCount = 0;
    bool leavesBlock = false;
    Instr* twin = nullptr;
  };
  struct Reader {
    const Instr* instr;
    uint32_t next;
  };

  bool isChosen(Operand operand) const { return operand.isValue() && values_[operand.value()].chosen; }
  bool isChosen(const Instr& instr) const { return instr.defCount > 0 && isChosen(instr.def()); }
  bool readsChosen(const Instr& instr) const {
    return std::ranges::any_of(instr.inputs(), [&](Operand input) { return isChosen(input); });
  }

  void findCandidates() {
    const IdMap<BlockId, BlockId> cycleEnds = findCycleEnds(fn_);
    IdMap<BlockId, uint32_t> blockEnds;
    uint32_t index = 0;
    for (const ori::Block& block : fn_.blocks) blockEnds.add(index += static_cast<uint32_t>(block.instrs.size()));
    index = 0;
    for (size_t number = 0; number < fn_.blocks.size(); ++number) {
      const ori::Block& block = fn_.blocks[BlockId(number)];
      const BlockId cycleEnd = cycleEnds[BlockId(number)];
      const uint32_t blockStart = index;
      for (Instr* instr : block.instrs) {
        bool involved = false;
        for (const Operand input : instr->inputs()) {
          if (!isChosen(input)) continue;
          Candidate& source = values_[input.value()];
          readers_.push_back({instr, std::exchange(source.firstReader, static_cast<uint32_t>(readers_.size()))});
          source.end =
              std::max(source.end, cycleEnd.valid() && source.start < blockStart ? blockEnds[cycleEnd] : index);
          ++source.readerCount;
          source.leavesBlock |= source.start < blockStart;
          involved = true;
        }
        if ((block.converged && propose(*instr, index)) || involved) involved_.push_back(instr);
        ++index;
      }
    }
    // These may have come before what they read.
    for (const ori::Block& block : fn_.blocks) {
      for (const Instr* phi : block.phis()) {
        for (Operand& source : phi->uses()) {
          if (isChosen(source)) takeFromOrdinary({&source, 1});
        }
      }
    }
    pending_.insert(pending_.end(), involved_.begin(), involved_.end());
  }

  bool propose(const Instr& instr, uint32_t index) {
    const auto isUniformValue = [&](Operand def) { return def.isValue() && fn_.values[def.value()].uniform; };
    if (instr.defCount == 0 || !std::ranges::all_of(instr.defs(), isUniformValue) || !uniformTwin(instr)) return false;
    if (!std::ranges::all_of(instr.uses(), [&](Operand use) { return use.isImm() || isChosen(use); })) return false;
    for (const Operand def : instr.defs()) {
      values_[def.value()] = {.chosen = true, .start = index, .end = index};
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
    pending_.push_back(&instr);
    for (const Operand def : instr.defs()) {
      Candidate& value = values_[def.value()];
      value.chosen = false;
      for (uint32_t reader = value.firstReader; reader != kNoReader; reader = readers_[reader].next) {
        pending_.push_back(readers_[reader].instr);
      }
    }
  }

  /// Makes `operand` one in ordinary registers, which its reader needs.
  void takeFromOrdinary(std::span<Operand> operand) {
    for (Operand& slot : operand) {
      if (!isChosen(slot)) continue;
      const Instr& def = *fn_.defOf(slot);
      const Candidate& value = values_[slot.value()];
      const bool stays = !isPredicate(slot.file) && (value.readerCount > 1 || (value.leavesBlock && def.useCount > 2));
      if (stays) {
        slot.retarget(twinOf(def, slot));
      } else {
        withdraw(def);
      }
    }
  }

  /// What reads no register is repeated, since that waits for nothing. The rest is copied.
  Operand twinOf(const Instr& def, Operand slot) {
    if (std::ranges::none_of(def.uses(), &Operand::isValue)) {
      const ValueId first = def.def().value();
      if (values_[first].twin == nullptr) addTwin(first, fn_.clone(def));
      return values_[first].twin->def(slot.value() == first ? 0 : 1);
    }
    if (values_[slot.value()].twin == nullptr) {
      Instr* copy = fn_.newInstr(Opcode::MOV, 1, 1);
      copy->line = def.line;
      copy->def() = fn_.newValue();
      copy->use(0) = slot.plain();
      fn_.recordDefs(*copy);
      addTwin(slot.value(), copy);
    }
    return values_[slot.value()].twin->def();
  }

  void addTwin(ValueId value, Instr* twin) {
    values_.resize(fn_.values.size());
    values_[value].twin = twin;
    hasTwins_ = true;
  }

  void placeTwins() {
    if (!hasTwins_) return;
    std::vector<Instr*> code;
    for (ori::Block& block : fn_.blocks) {
      if (!block.converged) continue;
      code.clear();
      for (Instr* instr : block.instrs) {
        code.push_back(instr);
        for (const Operand def : instr->defs()) {
          if (!def.isValue() || values_[def.value()].twin == nullptr) continue;
          rewriteOperands(*code.emplace_back(values_[def.value()].twin));
        }
      }
      block.instrs = code;
    }
  }

  void settle() {
    while (!pending_.empty()) {
      const Instr& instr = *pending_.back();
      pending_.pop_back();
      if (isChosen(instr)) {
        const bool fed = std::ranges::all_of(instr.uses(), [&](Operand use) { return use.isImm() || isChosen(use); });
        if (!fed || !machineTakes(instr)) withdraw(instr);
      } else if (readsChosen(instr) && !machineTakes(instr)) {
        // One at a time, since each makes room for the others.
        const std::span<Operand> inputs = instr.inputs();
        Operand* last = &*std::find_if(inputs.rbegin(), inputs.rend(), [&](Operand input) { return isChosen(input); });
        while (last->width == 0) --last;
        takeFromOrdinary({last, last->width});
        pending_.push_back(&instr);
      }
    }
  }

  /// With the values that are chosen at present.
  bool machineTakes(const Instr& instr) {
    if (instr.opcode == Opcode::GMMA) {
      const auto chosen = [&](Operand source) { return isChosen(source); };
      return !isChosen(instr.use(ori::kAddsSums)) && std::ranges::none_of(instr.uses().subspan(ori::kMetadata), chosen);
    }
    const bool converted = isChosen(instr);
    const size_t limit = uniformSourceLimit(instr);
    if ((!converted && limit == 0) || instr.defCount + instr.inputs().size() > kMostSlots) return false;
    for (size_t slot = 0; slot < instr.inputs().size(); ++slot) {
      const Operand input = instr.inputs()[slot];
      if (!isChosen(input)) continue;
      if (!converted && (slot >= instr.useCount || isPredicate(input.file))) return false;
      if (input.width > 2 ||
          (input.width == 2 && !(isChosen(instr.use(slot + 1)) && pairUp(input, instr.use(slot + 1)))))
        return false;
    }

    std::array<Operand, kMostSlots> slots;
    std::copy(instr.slots, &instr.guard() + 1, slots.begin());
    Instr trial = instr;
    trial.slots = slots.data();
    rewriteOperands(trial);
    if (converted) trial.opcode = *uniformTwin(instr);
    arrangeSources(trial);
    if (findIllegalSource(trial)) return false;
    size_t source = 0;
    bool allowed = true;
    forEachOperand(trial.uses(),
                   [&](std::span<Operand> operand) { allowed &= source++ < limit || !isUniform(operand[0].file); });
    return converted || allowed;
  }

  void limitPressure() {
    using Ends = std::priority_queue<uint32_t, std::vector<uint32_t>, std::greater<>>;
    std::array<Ends, kMostLiveUniforms.size()> live;
    for (const ValueId id : candidates_) {
      const Candidate& value = values_[id];
      if (!value.chosen) continue;
      const size_t file = isPredicate(fn_.values[id].file) ? 1 : 0;
      while (!live[file].empty() && live[file].top() < value.start) live[file].pop();
      const uint32_t withheld = file == 0 && fn_.resources.stagesUniforms ? ori::kStagingRegisterCount : 0;
      if (live[file].size() + withheld < kMostLiveUniforms[file]) {
        live[file].push(value.end);
      } else {
        withdraw(*fn_.values[id].def);
      }
    }
  }

  void rewriteOperands(Instr& instr) const {
    for (Operand& slot : std::span(instr.slots, &instr.guard())) {
      if (isChosen(slot)) slot.file = uniformFile(slot.file);
    }
  }

  void rewrite(Instr& instr) {
    rewriteOperands(instr);
    if (!isChosen(instr)) return;
    if (instr.opcode == Opcode::IMAD_WIDE) instr.mods.add(Mod::WIDE);
    fn_.setOpcode(instr, *uniformTwin(instr));
  }

  ori::Function& fn_;
  IdMap<ValueId, Candidate> values_;
  std::vector<ValueId> candidates_;  ///< In the order of their definitions.
  std::vector<Instr*> involved_;
  std::vector<Reader> readers_;
  std::vector<const Instr*> pending_;
  bool hasTwins_ = false;
};

}  // namespace

void useUniformRegisters(ori::Function& fn) {
  // A callee may change most of them, even while other lanes of the warp are still in its caller.
  if (!fn.takesPartInCalls()) UniformChooser(fn).run();
}

}  // namespace ptxng::warp
