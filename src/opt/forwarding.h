#pragma once

#include "ori/function.h"

namespace ptxng::opt {

/// Says which values stand for other operands, and rewrites their readers.
class Forwarding {
 public:
  explicit Forwarding(ori::Function& fn) : fn_(fn) {}

  /// `replacement` may be an inverted predicate, and has no other modifier. It must dominate `value`.
  void forward(ori::Operand value, ori::Operand replacement) {
    if (!value.isValue()) return;
    replacement.width = 1;
    if (!targets_.contains(value.value())) targets_.resize(fn_.values.size());
    targets_[value.value()] = replacement;
  }

  void apply(const ori::Instr& instr) const {
    const size_t count = targets_.size();
    if (count == 0) return;
    const ori::Operand* targets = &*targets_.begin();
    for (ori::Operand& input : instr.inputs()) {
      while (input.isValue() && input.bits < count && !targets[input.bits].isUndef()) {
        const ori::Operand target = targets[input.bits];
        if (target.invert && (instr.isPhi() || (&input >= instr.tied().data() && &input != &instr.guard()))) break;
        input.invert = input.invert != target.invert;
        input.retarget(target);
      }
    }
  }

  /// A phi can read a value that is defined later, so a forward walk ends with this.
  void applyToPhis() const {
    for (const ori::Block& block : fn_.blocks) {
      for (const ori::Instr* phi : block.phis()) apply(*phi);
    }
  }

  void applyEverywhere() const {
    for (const ori::Block& block : fn_.blocks) {
      for (const ori::Instr* instr : block.instrs) apply(*instr);
    }
  }

 private:
  ori::Function& fn_;
  IdMap<ori::ValueId, ori::Operand> targets_;
};

}  // namespace ptxng::opt
