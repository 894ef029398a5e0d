// Lanes that update one address queue up in the memory system. One lane can do it for them all.
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "analysis/block_uniformity.h"
#include "ori/builder.h"
#include "warp/convergence.h"
#include "warp/passes.h"

namespace ptxng::warp {
namespace {

using ori::imm;
using ori::Instr;
using ori::kTrue;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::Sign;
using ori::Vec;

constexpr std::array kAtomicOpcodes = {Opcode::ATOMG, Opcode::RED, Opcode::ATOMS, Opcode::ATOM};

/// An atomic's operation, and REDUX's name for it.
constexpr auto kReducible = std::to_array<std::pair<Mod, Mod>>({{Mod::ADD, Mod::SUM},
                                                                {Mod::MIN, Mod::MIN},
                                                                {Mod::MAX, Mod::MAX},
                                                                {Mod::AND, Mod::None},
                                                                {Mod::OR, Mod::OR},
                                                                {Mod::XOR, Mod::XOR}});

class AtomicCombiner {
 public:
  explicit AtomicCombiner(ori::Function& fn) : fn_(fn), builder_(fn, code_), facts_(fn.values.size()) {}

  void run() {
    for (const ori::Block& block : fn_.blocks) {
      for (const Instr* instr : block.instrs) note(*instr);
    }
    for (ori::Block& block : fn_.blocks) {
      if (std::ranges::none_of(block.instrs, isPlainAtomic)) continue;
      for (Instr* instr : block.instrs) {
        builder_.setLine(instr->line);
        // Lanes may come or go there.
        if (effectsOf(*instr).convergent || effectsOf(*instr).control || instr->flags.aligned) active_ = Operand();
        if (isPlainAtomic(instr)) dropUnreadResult(*instr);
        if (!isPlainAtomic(instr) || !combine(*instr)) code_.push_back(instr);
      }
      block.instrs.swap(code_);
      code_.clear();
    }
  }

 private:
  struct Facts {
    bool fixed = false;  ///< For the whole block of threads, and for all time.
    bool used = false;
  };

  static bool isPlainAtomic(const Instr* instr) {
    return llvm::is_contained(kAtomicOpcodes, instr->opcode) && !instr->isGuarded() && !instr->flags.awaited;
  }

  bool areFixed(std::span<const Operand> slots) const {
    return std::ranges::all_of(
        slots, [&](Operand slot) { return slot.isImm() || (slot.isValue() && facts_[slot.value()].fixed); });
  }

  void note(const Instr& instr) {
    for (const Operand input : instr.inputs()) {
      if (input.isValue()) facts_[input.value()].used = true;
    }
    if (instr.isPhi() || !traits(instr.opcode).effects.pure() || !areFixed(instr.inputs())) return;
    if (instr.opcode == Opcode::S2R && !analysis::isSameForBlock(fn_, instr.use(0))) return;
    for (const Operand def : instr.defs()) {
      if (def.isValue()) facts_[def.value()].fixed = true;
    }
  }

  /// Nothing then has to wait for it.
  void dropUnreadResult(Instr& atomic) {
    if (atomic.defCount == 0) return;
    const std::span<Operand> result = atomic.defs().first(atomic.def().width);
    if (std::ranges::any_of(result, [&](Operand def) { return def.isValue() && facts_[def.value()].used; })) return;
    for (Operand& def : result) def.retarget(kZero);
    if (atomic.opcode != Opcode::ATOMG || atomic.mods.has(Mod::CAS) || atomic.mods.has(Mod::EXCH)) return;
    fn_.setOpcode(atomic, Opcode::RED);
    fn_.reshape(atomic, 0, atomic.useCount, 0);
  }

  bool combine(Instr& atomic) {
    const auto* row = std::ranges::find_if(kReducible, [&](const auto& entry) { return atomic.mods.has(entry.first); });
    if (row == kReducible.end() || atomic.mods.has(Mod::RN) || atomic.opcode == Opcode::ATOM) return false;
    const size_t addressSlots = atomic.use(0).width;
    const std::span<Operand> data = atomic.uses().subspan(addressSlots, atomic.use(addressSlots).width);
    const bool returns = atomic.defCount > 0 && atomic.def().isValue();
    const bool counts = row->first == Mod::ADD && areFixed(data);
    if (counts && !returns && atomic.opcode == Opcode::ATOMS && data[0].is(1) &&
        fn_.target->has(target::Feature::CountingAtomics)) {
      // Shared memory counts the lanes of each address by itself.
      builder_.emit(Opcode::ATOMS, {Mod::POPC, Mod::INC, Mod::N32}, {kZero}, {atomic.use(0)}).offset = atomic.offset;
      return true;
    }
    if (!areFixed(atomic.uses().first(addressSlots)) || (!counts && (returns || data.size() > 1))) return false;
    if (!counts && !fn_.target->has(mercury::Mnemonic::REDUX)) return false;

    if (active_.isUndef()) chooseLeader();
    const Vec step(data);
    const Vec total =
        counts ? multiplyAdd(step, builder_.op(Opcode::POPC, {}, {active_}), {kZero, kZero})
               : builder_.op(Opcode::REDUX, {row->second, atomic.mods.has(Mod::S32) ? Mod::S32 : Mod::None}, {step});
    for (size_t slot = 0; slot < data.size(); ++slot) data[slot].retarget(total[slot]);
    atomic.guard() = isLeader_;
    fn_.reshape(atomic, atomic.defCount, atomic.useCount, atomic.defCount);
    for (size_t slot = 0; slot < atomic.defCount; ++slot)
      atomic.tied()[slot] = Operand::undefined(atomic.def(slot).file);
    code_.push_back(&atomic);
    if (returns) shareResult(atomic, step);
    return true;
  }

  void chooseLeader() {
    active_ = fn_.newValue();
    builder_.emit(Opcode::VOTE, {Mod::ANY}, {active_, kTrue}, {kTrue});
    const Operand above = builder_.bitAnd(active_, builder_.readSpecial("SR_GTMASK"));
    isLeader_ = builder_.compare(Mod::EQ, Sign::Unsigned, above, kZero);
  }

  /// Each lane gets what it would have seen, had the lanes gone in ascending order.
  void shareResult(Instr& atomic, const Vec& step) {
    const Vec results(atomic.defs().first(step.size()));
    const Operand leader = builder_.op(Opcode::FLO, {Mod::U32}, {active_});
    Vec first;
    for (Operand& def : atomic.defs().first(step.size())) {
      def.retarget(fn_.newValue());
      first.push(builder_.op(Opcode::SHFL, {Mod::IDX}, {def.plain(), leader, imm(0x1f)}));
    }
    fn_.recordDefs(atomic);
    const Operand rank = builder_.op(Opcode::POPC, {}, {builder_.bitAnd(active_, builder_.readSpecial("SR_LTMASK"))});
    const Vec own = multiplyAdd(step, rank, first);
    for (size_t slot = 0; slot < step.size(); ++slot) builder_.emit(Opcode::MOV, {}, {results[slot]}, {own[slot]});
  }

  Vec multiplyAdd(const Vec& step, Operand count, const Vec& start) {
    if (step.size() == 1) return builder_.multiply(step.low(), count, start.low());
    const Vec sum = builder_.multiplyWide(Sign::Unsigned, step.low(), count, start);
    return {sum.low(), builder_.multiply(step.high(), count, sum.high())};
  }

  ori::Function& fn_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  IdMap<ori::ValueId, Facts> facts_;
  Operand active_;
  Operand isLeader_;
};

}  // namespace

void combineAtomics(ori::Function& fn) {
  if (std::ranges::any_of(kAtomicOpcodes, [&](Opcode opcode) { return fn.mayContain(opcode); }))
    AtomicCombiner(fn).run();
}

}  // namespace ptxng::warp
