#include "regalloc/checker.h"

#include <fmt/format.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <tuple>

#include "ori/builder.h"
#include "ori/text.h"
#include "support/diagnostics.h"

namespace ptxng::regalloc {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;
using ori::ValueId;

/// Stands for a value and all its copies, or for a constant. Values' symbols have their numbers; constants follow.
using Symbol = uint32_t;
using Symbols = llvm::SmallVector<Symbol, 2>;

/// The registers of each file in turn, then the words of the spill area.
using Location = uint32_t;
constexpr std::array<Location, 5> kFirstLocation = {0, 256, 264, 520, 528};
constexpr Location kFirstSpillLocation = kFirstLocation.back();
/// An undefined value is in every location at once.
constexpr Location kEverywhere = ~0U;

/// Sorted.
using Facts = std::vector<std::pair<Symbol, Location>>;

bool isFixed(Operand slot) {
  if (!slot.isReg()) return slot.isImm();
  if (slot.file == RegFile::UGpr) return slot.bits / 2 == ori::kDescriptorRegister / 2;
  return slot.file == RegFile::Barrier || (slot.file == RegFile::Gpr && slot.bits == target::kStackPointer);
}

bool writesFixedRegister(const Instr& instr) {
  return std::ranges::any_of(instr.defs(), [](Operand def) { return def.isReg() && isFixed(def); });
}

bool isCopy(const Instr& instr) { return instr.is(Opcode::MOV) && !instr.use(0).hasModifiers(); }

bool isConstant(const Instr& instr) {
  const bool listed = instr.is(Opcode::MOV) || instr.is(Opcode::IADD3) || instr.is(Opcode::LDC) ||
                      instr.is(Opcode::S2R) || instr.is(Opcode::CVTA);
  return listed && instr.defCount == instr.def().width && std::ranges::all_of(instr.uses(), isFixed) &&
         effectsOf(instr).pure();
}

/// Whether the allocator may drop or repeat it.
bool isTransparent(const Instr& instr) {
  return instr.isPhi() || (!instr.isGuarded() && !writesFixedRegister(instr) && (isCopy(instr) || isConstant(instr)));
}

uint64_t fingerprint(Operand slot) {
  const uint64_t modifiers = (slot.negate ? 1 : 0) | (slot.absolute ? 2 : 0) | (slot.invert ? 4 : 0);
  return slot.bits | uint64_t{slot.isReg()} << 32 | static_cast<uint64_t>(slot.file) << 33 | modifiers << 36;
}

/// What holds on both paths.
Facts meet(const Facts& a, const Facts& b) {
  Facts common;
  const auto keep = [&](const Facts& from, const Facts& other) {
    for (const auto& fact : from) {
      if (std::ranges::binary_search(other, fact) ||
          std::ranges::binary_search(other, std::pair(fact.first, kEverywhere))) {
        common.push_back(fact);
      }
    }
  };
  keep(a, b);
  keep(b, a);
  std::ranges::sort(common);
  common.erase(std::unique(common.begin(), common.end()), common.end());
  return common;
}

class Interpreter {
 public:
  Interpreter(const Snapshot& before, const analysis::Liveness& liveness, const ori::Resources& resources,
              const ori::Function& fn)
      : before_(before),
        liveness_(liveness),
        localBytes_(resources.frameBytes),
        fn_(fn),
        entries_(before.blocks().size()),
        pending_(before.blocks().size()),
        contents_(kFirstSpillLocation + (fn.resources.frameBytes - std::min(fn.resources.frameBytes, localBytes_)) / 4 +
                  1) {
    require(fn.resources.registerCount <= resources.registerLimit, "the register count exceeds the limit");
  }

  void run() {
    nameValues();
    matchBlocks();
    checkEachInstr();
    entries_[BlockId(0)].emplace();
    pending_[BlockId(0)] = 1;
    for (bool again = true; again;) {
      again = false;
      for (size_t index = 0; index < pending_.size(); ++index) {
        if (std::exchange(pending_[BlockId(index)], 0) == 0) continue;
        runBlock(BlockId(index));
        again = true;
      }
    }
  }

 private:
  void require(bool holds, std::string_view rule, const Instr* instr = nullptr) const {
    if (holds) return;
    std::string text = fmt::format("Internal error: wrong allocation: {}", rule);
    if (instr != nullptr) text += ": " + print(*instr);
    if (const Instr* old = originals_.lookup(instr)) text += ", which was " + print(*old);
    throw CompileError(instr != nullptr ? instr->line : 0, text);
  }

  Symbol constant(Opcode opcode, uint64_t details, std::span<const Operand> sources, bool isPredicate) {
    std::array<uint64_t, 5> prints{};
    for (size_t slot = 0; slot < sources.size(); ++slot) prints.at(slot) = fingerprint(sources[slot]);
    const auto key =
        std::tuple(static_cast<uint32_t>(opcode), details, prints[0], prints[1], prints[2], prints[3], prints[4]);
    const auto [entry, added] = constants_.try_emplace(key, isPredicate_.size());
    if (added) isPredicate_.push_back(isPredicate ? 1 : 0);
    return entry->second;
  }

  Symbol constantResult(const Instr& instr, size_t slot) {
    uint64_t mods = 0;
    for (const Mod mod : instr.mods) mods = mod == Mod::N64 ? mods : mods << 10 | static_cast<uint64_t>(mod);
    const auto offset = static_cast<uint32_t>(instr.offset + slot * sizeof(uint32_t));
    return constant(instr.opcode, mods << 32 | offset, instr.uses(), isPredicate(instr.def().file));
  }

  Symbol symbolOf(Operand slot) {
    const Operand plain = slot.plain();
    return slot.isValue() ? symbols_[slot.value()] : constant(Opcode::MOV, 0, {&plain, 1}, isPredicate(slot.file));
  }

  void nameValues() {
    for (const ori::ValueInfo& info : before_.values()) {
      symbols_.add(isPredicate_.size());
      isPredicate_.push_back(isPredicate(info.file) ? 1 : 0);
    }
    for (size_t index = 0; index < before_.blocks().size(); ++index) {
      const BlockId block(index);
      for (const auto& [live, old] : llvm::zip(before_.blocks()[block].instrs, before_.instrs(block))) {
        originals_[live] = &old;
        if (old.isPhi() || !isTransparent(old)) continue;
        for (size_t slot = 0; slot < old.defCount; ++slot) {
          if (!old.def(slot).isValue()) continue;
          symbols_[old.def(slot).value()] = isCopy(old) ? symbolOf(old.use(0)) : constantResult(old, slot);
        }
      }
    }
  }

  /// The original, if `instr` is one that must stay as it was.
  const Instr* kept(const Instr* instr) const {
    const Instr* old = originals_.lookup(instr);
    return old != nullptr && !isTransparent(*old) ? old : nullptr;
  }

  /// Blocks are known by their branches.
  void matchBlocks() {
    llvm::DenseMap<const Instr*, const Block*> byBranch;
    for (const Block& block : fn_.blocks) byBranch[&block.terminator()] = &block;
    for (const Block& old : before_.blocks()) {
      const Block* block = byBranch.lookup(old.instrs.back());
      require(block != nullptr && block->succs.size() == old.succs.size(), "a block or an edge is missing");
      const auto isKept = [&](const Instr* instr) { return kept(instr) != nullptr; };
      require(llvm::equal(llvm::make_filter_range(old.instrs, isKept), llvm::make_filter_range(block->instrs, isKept)),
              "an instruction was moved or dropped");
      const Instr* first = old.instrs[old.phis().size()];
      require(!first->is(Opcode::BSYNC) || block->instrs.front() == first, "BSYNC must lead its block");
      blocks_.add(block);
    }
  }

  void checkEachInstr() const {
    uint32_t storeBytes = 0;
    uint32_t loadBytes = 0;
    for (const Block& block : fn_.blocks) {
      for (const Instr* instr : block.instrs) {
        const auto checkRun = [&](std::span<Operand> run) { checkRegisters(*instr, run); };
        forEachOperand(instr->defs(), checkRun);
        forEachOperand(instr->inputs(), checkRun);
        for (const Operand def : instr->defs()) {
          if (!def.isReg()) continue;
          require(instr->form != ori::Form::Masked || def.plain() != instr->uses().back().plain(),
                  "a result overwrites the lane mask", instr);
          const bool mayWriteUniform = block.converged || &block == blocks_[BlockId(0)] || originals_.contains(instr);
          require(!isUniform(def.file) || mayWriteUniform, "a uniform register is written in a split warp", instr);
        }
        if (instr->flags.spill) {
          storeBytes += 4 * (instr->useCount - 1);
          loadBytes += 4 * instr->defCount;
        }
      }
    }
    require(storeBytes == fn_.resources.spillStoreBytes && loadBytes == fn_.resources.spillLoadBytes,
            "the spill statistics are wrong");
  }

  void checkRegisters(const Instr& instr, std::span<const Operand> run) const {
    if (std::ranges::none_of(run, &Operand::isReg) || run[0].file == RegFile::Barrier) return;
    const RegFile file = run[0].file;
    for (size_t slot = 0; slot < run.size(); ++slot) {
      require(run[slot].plain() == Operand::ofReg(run[0].bits + slot, file), "a run is not adjacent", &instr);
    }
    require(run[0].bits % (run.size() > 2 ? 4 : run.size()) == 0, "a run is not aligned", &instr);
    const uint32_t count = isPredicate(file)       ? target::kPredicateCount
                           : file == RegFile::UGpr ? fn_.target->uniformRegisters
                                                   : fn_.resources.registerCount - target::kReservedRegisters;
    const uint32_t lowest = file == RegFile::UGpr ? ori::kDescriptorRegister : 0;
    require(run[0].bits >= lowest && run.back().bits < count, "a register is out of range", &instr);
  }

  Symbols& at(Operand reg) { return contents_[kFirstLocation[static_cast<size_t>(reg.file)] + reg.bits]; }

  Symbols read(Operand source) { return isFixed(source) ? Symbols{symbolOf(source)} : at(source); }

  void write(const Instr& instr, Operand result, Symbols symbols) {
    require(result.isImm() || !isFixed(result), "a reserved register is overwritten", &instr);
    if (result.isReg()) at(result) = std::move(symbols);
  }

  void requireHolds(const Instr& instr, Operand reg, Operand wanted) {
    const Symbol symbol = symbolOf(wanted);
    if (reg.isReg() && (llvm::is_contained(at(reg), symbol) || llvm::is_contained(undefined_, symbol))) return;
    require(
        false,
        fmt::format("register {} may not hold {} {}", reg.bits, wanted.isValue() ? "value" : "constant", wanted.bits),
        &instr);
  }

  /// Requires `now` to be `old`, but for a register in place of a value.
  void requireSameShape(const Instr& instr, Operand now, Operand old) const {
    if (old.isValue() && now.isReg() && now.file == old.file) now.retarget(old);
    require(now == old, "an operand was changed", &instr);
  }

  void runKept(const Instr& instr, const Instr& old) {
    require(instr.defCount == old.defCount && instr.useCount == old.useCount, "an operand was added or dropped",
            &instr);
    const auto checkSource = [&](Operand now, Operand wanted) {
      requireSameShape(instr, now, wanted);
      if (wanted.isValue()) requireHolds(instr, now, wanted);
    };
    for (size_t slot = 0; slot < old.useCount; ++slot) checkSource(instr.use(slot), old.use(slot));
    checkSource(instr.guard(), old.guard());
    for (size_t slot = 0; slot < old.tiedCount; ++slot) {
      if (old.def(slot).isValue() && !old.tied()[slot].isUndef())
        requireHolds(instr, instr.def(slot), old.tied()[slot]);
    }
    for (size_t slot = 0; slot < old.defCount; ++slot) {
      const Operand def = old.def(slot);
      if (!def.isImm()) requireSameShape(instr, instr.def(slot), def);
      if (!def.isReg()) write(instr, instr.def(slot), def.isValue() ? Symbols{symbolOf(def)} : Symbols());
    }
  }

  void runSpill(const Instr& instr) {
    const bool stores = instr.opcode == Opcode::STL;
    const std::span<Operand> data = stores ? instr.uses().subspan(1) : instr.defs();
    const auto offset = static_cast<uint32_t>(instr.offset);
    const uint32_t bytes = 4 * data.size();
    const ori::Mods size = {bytes == 4 ? Mod::None : bytes == 8 ? Mod::N64 : Mod::N128};
    require(instr.use(0) == ori::stackPointer() && instr.mods == size && offset >= localBytes_ &&
                offset + bytes <= fn_.resources.frameBytes && offset % bytes == 0 &&
                fn_.resources.frameAlignment >= bytes,
            "a spill is misplaced", &instr);
    Symbols* word = &contents_[kFirstSpillLocation + (offset - localBytes_) / 4];
    for (const Operand reg : data) {
      if (stores) {
        *word++ = read(reg);
      } else {
        write(instr, reg, *word++);
      }
    }
  }

  static bool isSwap(std::span<Instr* const> instrs) {
    if (instrs.size() < 3 || !(instrs[0]->is(Opcode::LOP3) || instrs[0]->is(Opcode::PLOP3))) return false;
    const Operand a = instrs[0]->use(0);
    const Operand b = instrs[0]->use(1);
    const auto isStep = [&](const Instr* step, Operand result) {
      return step->opcode == instrs[0]->opcode && step->def() == result && step->use(0) == a && step->use(1) == b &&
             step->use(3).is(ori::kLutA ^ ori::kLutB) && step->guard() == instrs[0]->guard();
    };
    return a != b && isStep(instrs[0], a) && isStep(instrs[1], b) && isStep(instrs[2], a);
  }

  /// The predicate or general register that `instr` carries into the other file, as 0 or 1.
  static std::optional<Operand> convertedPredicate(const Instr& instr) {
    if (instr.is(Opcode::SEL) && instr.use(0).is(0) && instr.use(1).is(1) && instr.use(2).invert)
      return instr.use(2).plain();
    const bool isTest = instr.is(Opcode::ISETP) && instr.mods == ori::Mods{Mod::NE, Mod::U32, Mod::AND};
    if (isTest && !instr.use(0).hasModifiers() && instr.use(1).is(0) && instr.use(2).is(1)) return instr.use(0);
    return std::nullopt;
  }

  /// Runs the first of `instrs`, or a swap, and returns how many instructions that was.
  size_t step(std::span<Instr* const> instrs) {
    const Instr& instr = *instrs.front();
    if (const Instr* old = kept(&instr)) {
      runKept(instr, *old);
    } else if (isCopy(instr)) {
      write(instr, instr.def(), read(instr.use(0)));
    } else if (isConstant(instr)) {
      for (size_t slot = 0; slot < instr.defCount; ++slot) write(instr, instr.def(slot), {constantResult(instr, slot)});
    } else if (instr.flags.spill) {
      runSpill(instr);
    } else if (const std::optional<Operand> source = convertedPredicate(instr)) {
      Symbols symbols = read(*source);
      llvm::erase_if(symbols, [&](Symbol symbol) { return isPredicate_[symbol] == 0; });
      write(instr, instr.def(), symbols);
    } else {
      require(isSwap(instrs), "an added instruction does more than move a value", &instr);
      std::swap(at(instr.use(0)), at(instr.use(1)));
      return 3;
    }
    return 1;
  }

  /// Runs instructions up to the first added one that has a guard other than `taken`, and returns the rest.
  std::span<Instr* const> runUpToGuard(std::span<Instr* const> instrs, Operand taken = ori::kTrue) {
    while (!instrs.empty() && (!instrs[0]->isGuarded() || instrs[0]->guard() == taken || kept(instrs[0]) != nullptr)) {
      instrs = instrs.subspan(step(instrs));
    }
    return instrs;
  }

  void runBlock(BlockId id) {
    for (Symbols& symbols : contents_) symbols.clear();
    undefined_.clear();
    for (const auto& [symbol, location] : *entries_[id]) {
      (location == kEverywhere ? undefined_ : contents_[location]).push_back(symbol);
    }
    const Block& block = *blocks_[id];
    const std::span<Instr* const> tail = runUpToGuard(block.instrs);
    const Operand condition = block.terminator().guard();
    for (const Instr* instr : tail.first(tail.empty() ? 0 : tail.size() - 1)) {
      require(kept(instr) == nullptr && instr->guard() == tail[0]->guard() &&
                  instr->guard().plain() == condition.plain() &&
                  (instr->defCount == 0 || instr->def().plain() != condition.plain()),
              "an added instruction is guarded by something other than its block's branch", instr);
    }

    const std::vector<Symbols> shared = block.succs.size() > 1 ? contents_ : std::vector<Symbols>();
    for (size_t edge = 0; edge < block.succs.size(); ++edge) {
      if (edge > 0) contents_ = shared;
      if (!runUpToGuard(tail, edge == 0 ? condition : inverted(condition)).empty()) step(tail.last(1));
      const Block* next = &fn_.blocks[block.succs[edge]];
      while (!originals_.contains(&next->terminator())) {
        const std::span<Instr* const> body = std::span(next->instrs).first(next->instrs.size() - 1);
        require(next->succs.size() == 1 && runUpToGuard(body).empty(), "an added block branches");
        next = &fn_.blocks[next->succs.front()];
      }
      const BlockId succ = before_.blocks()[id].succs[edge];
      require(next == blocks_[succ], "an edge leads elsewhere");
      enter(succ, id);
    }
  }

  /// Gives phis the places of their sources, forgets dead values, and merges the rest into the block's entry.
  void enter(BlockId block, BlockId pred) {
    Facts leaving;
    for (Location location = 0; location < contents_.size(); ++location) {
      for (const Symbol symbol : contents_[location]) leaving.emplace_back(symbol, location);
    }
    for (const Symbol symbol : undefined_) leaving.emplace_back(symbol, kEverywhere);
    std::ranges::sort(leaving);

    const auto firstConstant = std::ranges::lower_bound(leaving, symbols_.size(), {}, &Facts::value_type::first);
    Facts facts(firstConstant, leaving.end());
    const auto carry = [&](Symbol from, Symbol to) {
      for (const auto& fact : std::ranges::equal_range(leaving, from, {}, &Facts::value_type::first)) {
        facts.emplace_back(to, fact.second);
      }
    };
    for (const ValueId value : liveness_.liveIn(block)) carry(symbols_[value], symbols_[value]);
    const size_t edge = before_.blocks()[block].predIndex(pred);
    for (const Instr& phi : before_.instrs(block)) {
      if (!phi.isPhi()) break;
      if (phi.use(edge).isUndef()) {
        facts.emplace_back(symbolOf(phi.def()), kEverywhere);
      } else {
        carry(symbolOf(phi.use(edge)), symbolOf(phi.def()));
      }
    }
    std::ranges::sort(facts);
    facts = meet(facts, entries_[block] ? *entries_[block] : facts);
    if (entries_[block] == facts) return;
    entries_[block] = std::move(facts);
    pending_[block] = 1;
  }

  using ConstantKey = std::tuple<uint32_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t>;

  const Snapshot& before_;
  const analysis::Liveness& liveness_;
  uint32_t localBytes_;
  const ori::Function& fn_;
  llvm::DenseMap<const Instr*, const Instr*> originals_;
  llvm::DenseMap<ConstantKey, Symbol> constants_;
  IdMap<ValueId, Symbol> symbols_;
  std::vector<uint8_t> isPredicate_;
  /// These three go by the ids that blocks had before allocation.
  IdMap<BlockId, const Block*> blocks_;
  IdMap<BlockId, std::optional<Facts>> entries_;
  IdMap<BlockId, uint8_t> pending_;
  std::vector<Symbols> contents_;
  Symbols undefined_;
};

}  // namespace

void AllocationChecker::check(const ori::Function& fn) const { Interpreter(before_, liveness_, resources_, fn).run(); }

}  // namespace ptxng::regalloc
