#include <algorithm>

#include "opt/fit_target.h"
#include "opt/packed_handles.h"
#include "opt/passes.h"
#include "ori/builder.h"
#include "ori/handles.h"
#include "ori/operand_rules.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Operand;
using ori::Vec;

class Legalizer {
 public:
  explicit Legalizer(ori::Function& fn) : fn_(fn), builder_(fn, code_) {}

  void run() {
    const bool readsBanks = fn_.target->has(target::Feature::BankOperands) && fn_.options.optLevel != 0;
    const bool packsHandles = fn_.target->has(target::Feature::PackedHandles);
    for (ori::Block& block : fn_.blocks) {
      code_.clear();
      recent_.clear();
      for (Instr* instr : block.instrs) {
        builder_.setLine(instr->line);
        if (packsHandles && instr->isStaged() && takesHandle(instr->opcode)) placePackedHandle(builder_, *instr);
        arrangeSources(*instr);
        if (readsBanks && readBankDirectly(fn_, *instr)) copyToRegisters(instr->uses().subspan(1, 1));
        while (const std::optional<size_t> slot = findIllegalSource(*instr)) {
          copyToRegisters(instr->uses().subspan(*slot, instr->use(*slot).width));
        }
        code_.push_back(instr);
      }
      if (code_.size() != block.instrs.size()) block.instrs = code_;
    }
    if (readsBanks) removeDeadCode(fn_);
    fn_.stage = ori::Stage::Legal;
  }

 private:
  /// A copy is shared only with instructions that follow closely, so that it does not hold a register for long.
  static constexpr size_t kRemembered = 8;
  static constexpr size_t kReach = 64;
  static constexpr size_t kLongestShared = 8;

  struct Copy {
    Vec source;
    Vec copy;
    size_t lastUse;
  };

  void copyToRegisters(std::span<Operand> operand) {
    if (operand.size() > kLongestShared) {
      for (Operand& slot : operand) {
        if (!slot.isValue() || isUniform(slot.file))
          slot.retarget(builder_.copy(slot.isUndef() ? ori::kZero : slot.plain()));
      }
      return;
    }
    Vec source;
    for (const Operand slot : operand) source.push(slot.isUndef() ? ori::kZero : slot.plain());
    auto found = std::ranges::find_if(recent_, [&](const Copy& copy) {
      return copy.lastUse + kReach > code_.size() && std::ranges::equal(copy.source, source);
    });
    if (found == recent_.end()) {
      Vec copy;
      for (const Operand slot : source) copy.push(slot.isValue() && !isUniform(slot.file) ? slot : builder_.copy(slot));
      if (recent_.size() == kRemembered) recent_.erase(std::ranges::min_element(recent_, {}, &Copy::lastUse));
      found = recent_.insert(recent_.end(), {source, copy, 0});
    }
    found->lastUse = code_.size();
    for (size_t slot = 0; slot < operand.size(); ++slot) operand[slot].retarget(found->copy[slot]);
  }

  ori::Function& fn_;
  std::vector<Instr*> code_;
  std::vector<Copy> recent_;
  ori::Builder builder_;
};

}  // namespace

void legalizeOperands(ori::Function& fn) { Legalizer(fn).run(); }

}  // namespace ptxng::opt
