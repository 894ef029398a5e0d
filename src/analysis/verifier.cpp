#include "analysis/verifier.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/dominators.h"
#include "ori/operand_rules.h"
#include "ori/text.h"
#include "support/diagnostics.h"

namespace ptxng::analysis {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Opcode;
using ori::Operand;
using ori::Stage;

bool endsBlock(const Instr& instr) {
  const Opcode opcode = instr.opcode;
  return opcode == Opcode::BRA || opcode == Opcode::BRX || opcode == Opcode::EXIT || opcode == Opcode::RET;
}

class Verifier {
 public:
  explicit Verifier(const ori::Function& fn)
      : fn_(fn), places_(fn.values.size()), latestSuccessor_(fn.blocks.size()), latestPredecessor_(fn.blocks.size()) {}

  void run() {
    forEachBlock([&](const Block& block) {
      checkEdges(block);
      if (fn_.stage < Stage::LaidOut) checkTerminator(block);
    });
    require(unmatchedEdges_ == 0, "a predecessor must list the edge once");
    forEachInstr([&](const Instr& instr) {
      checkShape(instr);
      checkStage(instr);
      recordDefs(instr);
    });
    if (fn_.stage >= Stage::Allocated) return;
    const Dominators dominators(fn_);
    forEachInstr([&](const Instr& instr) { checkUses(instr, dominators); });
  }

 private:
  struct Place {
    BlockId block;
    size_t index = 0;
  };

  template <typename Visit>
  void forEachBlock(Visit visit) {
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      here_.block = BlockId(index);
      visit(fn_.blocks[here_.block]);
    }
  }

  template <typename Visit>
  void forEachInstr(Visit visit) {
    forEachBlock([&](const Block& block) {
      for (here_.index = 0; here_.index < block.instrs.size(); ++here_.index) visit(*block.instrs[here_.index]);
    });
  }

  void require(bool holds, std::string_view rule, const Instr* instr = nullptr) const {
    if (holds) return;
    throw CompileError(instr != nullptr ? instr->line : 0,
                       fmt::format("Invalid Ori in b{}: {}{}", here_.block.index(), rule,
                                   instr != nullptr ? ": " + print(*instr) : ""));
  }

  void checkEdges(const Block& block) {
    for (const BlockId succ : block.succs) {
      const Block& target = fn_.blocks[succ];
      require(std::exchange(latestPredecessor_[succ], here_.block) != here_.block,
              "a predecessor must list the edge once");
      require(target.predIndex(here_.block) < target.preds.size(), "a successor must list the edge once");
    }
    for (const BlockId pred : block.preds) {
      require(std::exchange(latestSuccessor_[pred], here_.block) != here_.block, "a successor must list the edge once");
    }
    unmatchedEdges_ += std::ssize(block.preds) - std::ssize(block.succs);
    if (fn_.stage >= Stage::LaidOut) return;
    const bool entered = std::ranges::any_of(block.preds, [&](BlockId pred) { return pred < here_.block; });
    require(here_.block.index() == 0 ? block.preds.empty() : entered, "blocks must be sorted and reachable");
  }

  void checkTerminator(const Block& block) const {
    require(!block.instrs.empty() && endsBlock(block.terminator()), "a block must end in a branch");
    const Instr& last = block.terminator();
    require(std::ranges::count_if(block.instrs, [](const Instr* instr) { return endsBlock(*instr); }) == 1,
            "only the last instruction may branch");
    if (last.opcode == Opcode::BRX) {
      require(static_cast<size_t>(last.offset) < fn_.jumpTables.size(), "no such jump table", &last);
      for (const uint32_t edge : fn_.jumpTables[last.offset].successors) {
        require(edge < block.succs.size(), "the jump table names a missing successor", &last);
      }
      return;
    }
    const size_t expected = last.opcode != Opcode::BRA ? 0 : last.isGuarded() ? 2 : 1;
    require(block.succs.size() == expected && (expected > 0 || !last.isGuarded()), "wrong number of successors", &last);
  }

  void checkTiling(const Instr& instr, std::span<const Operand> slots) const {
    size_t remaining = 0;
    for (const Operand slot : slots) {
      require((slot.width == 0) == (remaining > 0), "operands must tile their slots", &instr);
      require(slot.width > 0 || !slot.hasModifiers(), "only a first slot may have modifiers", &instr);
      remaining += slot.width - 1;
    }
    require(remaining == 0, "an operand runs past its group", &instr);
  }

  void checkShape(const Instr& instr) const {
    require(instr.mnemonic() != mercury::Mnemonic::Count, "the target lacks this opcode", &instr);
    checkTiling(instr, instr.defs());
    checkTiling(instr, instr.uses());
    require(isPredicate(instr.guard().file), "the guard must be a predicate", &instr);
    require(std::ranges::none_of(instr.defs(), &Operand::hasModifiers), "a result has no modifiers", &instr);
    require(std::ranges::none_of(instr.tied(), &Operand::hasModifiers), "a tied source has no modifiers", &instr);
    const Block& block = fn_.blocks[here_.block];
    if (instr.opcode == Opcode::MOV) {
      require(instr.defCount == 1, "a copy has one result", &instr);
      for (const Operand source : instr.uses()) {
        require(isPredicate(source.file) == isPredicate(instr.def().file), "a copy keeps its kind of value", &instr);
      }
    }
    if (instr.isPhi()) {
      require(here_.index == 0 || block.instrs[here_.index - 1]->isPhi(), "phis must lead their block", &instr);
      require(instr.useCount == block.preds.size() && std::ranges::none_of(instr.uses(), &Operand::hasModifiers),
              "a phi has a plain source for each predecessor", &instr);
    }
  }

  void checkStage(const Instr& instr) const {
    if (fn_.stage >= Stage::Legal) {
      require(instr.form != ori::Form::Int64 && !findIllegalSource(instr), "the machine has no such form", &instr);
    }
    if (fn_.stage < Stage::Allocated) {
      require(!instr.isGuarded() || instr.tiedCount == instr.defCount, "a guarded result needs a tied source", &instr);
      return;
    }
    require(!instr.isPhi() && instr.tiedCount == 0 && std::ranges::none_of(instr.defs(), &Operand::isValue) &&
                std::ranges::none_of(instr.inputs(), &Operand::isValue),
            "values remain after allocation", &instr);
    require(fn_.stage < Stage::LaidOut || instr.form == ori::Form::Machine || instr.isMark(),
            "not a machine instruction", &instr);
  }

  void recordDefs(const Instr& instr) {
    for (const Operand def : instr.defs()) {
      if (!def.isValue()) continue;
      require(!places_[def.value()].block.valid(), "a value is defined twice", &instr);
      require(fn_.defOf(def) == &instr && fn_.values[def.value()].file == def.file, "the value table is stale", &instr);
      places_[def.value()] = here_;
    }
  }

  void checkUses(const Instr& instr, const Dominators& dominators) const {
    const std::span<Operand> inputs = instr.inputs();
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (!inputs[slot].isValue()) continue;
      const Place def = places_[inputs[slot].value()];
      require(def.block.valid(), "a source is never defined", &instr);
      require(fn_.values[inputs[slot].value()].file == inputs[slot].file, "a source names the wrong file", &instr);
      const BlockId user = instr.isPhi() ? fn_.blocks[here_.block].preds[slot] : here_.block;
      const bool ordered = instr.isPhi() || def.block != user || def.index < here_.index;
      require(ordered && dominators.dominates(def.block, user), "a definition must dominate its uses", &instr);
    }
  }

  const ori::Function& fn_;
  IdMap<ori::ValueId, Place> places_;
  IdMap<BlockId, BlockId> latestSuccessor_;
  IdMap<BlockId, BlockId> latestPredecessor_;
  ptrdiff_t unmatchedEdges_ = 0;
  Place here_;
};

}  // namespace

void verify(const ori::Function& fn) { Verifier(fn).run(); }

}  // namespace ptxng::analysis
