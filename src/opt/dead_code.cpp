#include <algorithm>

#include "opt/passes.h"
#include "ori/builder.h"
#include "ori/handles.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Opcode;
using ori::Operand;

/// The machine can send these instructions' predicate results to PT.
bool hasOptionalPredicates(Opcode opcode) {
  return opcode == Opcode::IADD3 || opcode == Opcode::LEA || opcode == Opcode::LOP3 || opcode == Opcode::SHFL;
}

class DeadCode {
 public:
  explicit DeadCode(ori::Function& fn) : fn_(fn), live_(fn.values.size()) {}

  void run() {
    for (const ori::Block& block : fn_.blocks) {
      for (const Instr* instr : block.instrs) {
        if (effectsOf(*instr).observable() || (instr->defCount > 0 && instr->def().isReg())) markInputs(*instr);
      }
    }
    while (!pending_.empty()) {
      const Instr* instr = pending_.back();
      pending_.pop_back();
      markInputs(*instr);
    }
    for (ori::Block& block : fn_.blocks) {
      std::erase_if(block.instrs, [&](Instr* instr) {
        if (std::ranges::none_of(instr->defs(), [&](Operand def) { return isLive(def); })) {
          if (!effectsOf(*instr).observable()) return true;
        }
        if (instr->defCount > 1 && instr->tiedCount == 0) dropDeadResults(*instr);
        return false;
      });
    }
  }

 private:
  bool isLive(Operand def) const { return def.isValue() ? live_[def.value()] != 0 : def.isReg(); }

  void markInputs(const Instr& instr) {
    for (const Operand input : instr.inputs()) {
      if (input.isValue() && std::exchange(live_[input.value()], 1) == 0) pending_.push_back(fn_.defOf(input));
    }
  }

  /// Takes the channels that nothing reads out of a fetch's mask. One must stay.
  void dropDeadChannels(Instr& instr) {
    const std::span<const Operand> far = instr.defs().first(instr.def().width);
    const std::span<const Operand> near = instr.defs().subspan(far.size(), instr.def(far.size()).width);
    const ori::Vec predicates(instr.defs().subspan(far.size() + near.size()));
    uint32_t& mask = channelMaskOf(instr).bits;
    std::array<ori::Vec, 2> kept;
    uint32_t rest = mask;
    for (size_t index = 0; rest != 0; ++index) {
      const uint32_t channel = rest & -rest;
      rest ^= channel;
      const Operand value = index < 2 ? near[index] : far[index - 2];
      if (isLive(value) || mask == channel) {
        kept[kept[0].size() < 2 ? 0 : 1].push(value);
      } else {
        mask ^= channel;
      }
    }
    if (kept[1].size() == 0) kept[1] = ori::kZero;
    fn_.reshape(instr, kept[0].size() + kept[1].size() + predicates.size(), instr.useCount, 0);
    Operand* slot = instr.slots;
    for (const ori::Vec& run : {kept[1], kept[0]}) {
      for (size_t word = 0; word < run.size(); ++word, ++slot) {
        *slot = run[word];
        slot->width = word == 0 ? run.size() : 0;
      }
    }
    std::ranges::copy(predicates, slot);
  }

  void dropDeadResults(Instr& instr) {
    if (isFetch(instr.opcode) && instr.isStaged()) return dropDeadChannels(instr);
    const bool lastIsDead = !isLive(instr.def(instr.defCount - 1));
    if (lastIsDead && hasOptionalPredicates(instr.opcode) && isPredicate(instr.def(instr.defCount - 1).file)) {
      fn_.reshape(instr, instr.defCount - 1, instr.useCount, 0);
    } else if (instr.is(Opcode::LOP3) && !isLive(instr.def())) {
      instr.def() = ori::kZero;
    } else if (lastIsDead && instr.is(Opcode::IMAD_WIDE) && instr.defCount == 2 && instr.useCount == 4) {
      fn_.reshape(instr, 1, 3, 0);
      fn_.setOpcode(instr, Opcode::IMAD);
      instr.mods = {};
      instr.def().width = instr.use(2).width = 1;
    } else if (lastIsDead && instr.is(Opcode::LDC)) {
      fn_.reshape(instr, 1, instr.useCount, 0);
      instr.mods = {};
      instr.def().width = 1;
    }
  }

  ori::Function& fn_;
  IdMap<ori::ValueId, uint8_t> live_;
  std::vector<const Instr*> pending_;
};

}  // namespace

void removeDeadCode(ori::Function& fn) { DeadCode(fn).run(); }

}  // namespace ptxng::opt
