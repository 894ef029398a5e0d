#pragma once

#include "ori/function.h"
#include "ori/slot_map.h"

namespace ptxng::opt {

/// Says which values stand for other operands, and rewrites their readers.
class Forwarding {
 public:
  explicit Forwarding(ori::Function& fn) : fn_(fn) {}

  /// `replacement` may be an inverted predicate, and has no other modifier. It must dominate `value`.
  void forward(ori::Operand value, ori::Operand replacement) {
    if (!value.isValue()) return;
    replacement.width = 1;
    coverAllValues();
    isEmpty_ = false;
    targets_[value.value()] = replacement;
  }

  void apply(const ori::Instr& instr) const {
    if (isEmpty_) return;
    coverAllValues();
    forEachInput(instr, [&](ori::Operand& input) {
      if (!targets_[input].isUndef()) follow(instr, input);
    });
  }

  bool isEmpty() const { return isEmpty_; }

  /// A phi can read a value that is defined later, so a forward walk ends with this.
  void applyToPhis() const {
    if (isEmpty_) return;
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
  void coverAllValues() const {
    if (targets_.size() < fn_.values.size()) targets_.resize(fn_.values.size() + targets_.size() / 8);
  }

  [[gnu::noinline]] void follow(const ori::Instr& instr, ori::Operand& input) const {
    while (!targets_[input].isUndef()) {
      const ori::Operand target = targets_[input];
      if (target.invert && (instr.isPhi() || (&input >= instr.tied().data() && &input != &instr.guard()))) break;
      input.invert = input.invert != target.invert;
      input.retarget(target);
    }
  }

  ori::Function& fn_;
  mutable ori::SlotMap<ori::Operand> targets_;
  bool isEmpty_ = true;
};

}  // namespace ptxng::opt
