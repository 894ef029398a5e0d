#include <algorithm>

#include "opt/passes.h"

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

  void dropDeadResults(Instr& instr) {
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
