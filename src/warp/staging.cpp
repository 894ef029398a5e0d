// No other part of the warp can run between the copies and the instruction, since nothing there jumps, yields or
// blocks. So every part may use the same registers.
#include "warp/staging.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <bit>

#include "analysis/dominators.h"
#include "mercury/codec.h"
#include "ori/builder.h"
#include "ori/cfg.h"
#include "ori/operand_rules.h"
#include "ori/tensor_memory.h"
#include "support/diagnostics.h"
#include "warp/handles.h"
#include "warp/policies.h"
#include "warp/tensor_operands.h"

namespace ptxng::warp {
namespace {

using ori::Block;
using ori::BlockId;
using ori::imm;
using ori::Instr;
using ori::kFalse;
using ori::kTrue;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::Vec;

bool isSameInAllLanes(const ori::Function& fn, Operand operand) {
  return !operand.isValue() || fn.values[operand.value()].uniform;
}

bool isLaneNumber(const ori::Function& fn, Operand operand) {
  const Instr* def = fn.defOf(operand);
  if (def == nullptr || !def->is(Opcode::S2R) || def->isGuarded()) return false;
  const std::string_view name = mercury::specialRegisterName(fn.target->isa(), static_cast<uint8_t>(def->use(0).bits));
  return name == "SR_LANEID";
}

bool isScaledProduct(const Instr& instr) { return traits(instr.opcode).implied == Mod::SF; }

bool needsStaging(const Instr* instr) {
  return instr->isStaged() || isScaledProduct(*instr) || hasTensorOperand(*instr) || !cachePolicyOf(*instr).empty();
}

/// A fetch may have one predicate of its own.
bool hasLoopPredicates(const Instr& instr) {
  return instr.defCount >= 2 && isPredicate(instr.def(instr.defCount - 2).file);
}

class StagingExpander {
 public:
  explicit StagingExpander(ori::Function& fn) : fn_(fn), builder_(fn, code_), handles_(builder_), policies_(builder_) {}

  void run() {
    const size_t count = fn_.blocks.size();
    for (size_t index = 0; index < count; ++index) expandBlock(BlockId(index));
    if (fn_.blocks.size() != count) sortBlocks(fn_);
  }

 private:
  void expandBlock(BlockId block) {
    if (std::ranges::none_of(fn_.blocks[block].instrs, needsStaging)) return;
    const std::vector<Instr*> instrs = std::exchange(fn_.blocks[block].instrs, {});
    const llvm::SmallVector<BlockId, 2> succs = std::exchange(fn_.blocks[block].succs, {});
    current_ = block;
    const bool converged = fn_.blocks[block].converged;
    handles_.forget();
    policies_.forget();
    for (Instr* instr : instrs) {
      builder_.setLine(instr->line);
      if (policies_.prepare(*instr, converged)) handles_.forget();
      // Where the warp is whole the copies of handles may move, and serve several instructions.
      if (converged && instr->isStaged() && takesHandle(instr->opcode) && !hasLoopPredicates(*instr)) {
        handles_.load(*instr, kTrue, kTrue);
        code_.push_back(instr);
        continue;
      }
      if (isScaledProduct(*instr)) loadScaleSelector(*instr);
      if (instr->isStaged() || effectsOf(*instr).control) handles_.forget();
      if (hasTensorOperand(*instr)) {
        emitWithTensorOperand(builder_, code_, *instr);
      } else if (!instr->isStaged()) {
        code_.push_back(instr);
      } else if (!hasLoopPredicates(*instr)) {
        emitRound(*instr, kTrue, kTrue);
      } else {
        emitLoop(*instr);
      }
    }
    fn_.blocks[current_].instrs = std::exchange(code_, {});
    fn_.blocks[current_].succs = succs;
    for (const BlockId succ : succs) std::ranges::replace(fn_.blocks[succ].preds, block, current_);
  }

  /// The warp is whole at a product, and its lanes agree on the selector. Products take the registers in turn.
  void loadScaleSelector(const Instr& product) {
    Operand& selector = product.uses().last(product.mods.has(Mod::SP) ? 2 : 1).front();
    if (selector.is(0) || isUniform(selector.file)) return;
    const Operand uniform =
        Operand::ofReg(ori::kFirstStagingRegister + selectors_++ % ori::kStagingRegisterCount, ori::RegFile::UGpr);
    builder_.emit(selector.isImm() ? Opcode::UMOV : Opcode::R2UR, {}, {uniform}, {selector});
    selector = uniform;
    handles_.forget();
    policies_.forget();
  }

  /// Ends the current block with the branch that was emitted last, which falls into a new one.
  void startBlock() {
    const BlockId next = fn_.blocks.add({.position = fn_.blocks[current_].position, .cold = fn_.blocks[current_].cold});
    fn_.blocks[current_].instrs = std::exchange(code_, {});
    addEdge(fn_, std::exchange(current_, next), next);
  }

  void setPredicate(Operand predicate, Operand value, Operand guard = kTrue) {
    builder_
        .emit(Opcode::PLOP3, {}, {predicate},
              {kTrue, kTrue, value.isImm() ? kTrue : value, imm(value.is(0) ? 0x40 : 0x80), kZero})
        .guard() = guard;
  }

  /// All lanes go round together until none is pending, so the loop does not split the warp.
  void emitLoop(Instr& instr) {
    const Operand pending = instr.def(instr.defCount - 2);
    const Operand mark = instr.def(instr.defCount - 1);
    setPredicate(pending, kTrue);
    builder_.emit(Opcode::BRA, {}, {}, {});
    startBlock();
    if (instr.form == ori::Form::PerLane) {
      setPredicate(mark, kFalse);
      builder_.emit(Opcode::ELECT, {}, {ori::kZero, mark}, {kTrue}).guard() = pending;
      emitRound(instr, mark, kTrue);
      setPredicate(pending, kFalse, mark);
    } else {
      setPredicate(mark, kTrue);
      emitRound(instr, pending, mark);
      setPredicate(pending, mark, pending);
    }
    if (fn_.target->has(target::Feature::UniformBranches)) {
      builder_.emit(Opcode::BRA, {Mod::U, Mod::ANY}, {}, {}).guard() = pending;
    } else {
      builder_.emit(Opcode::VOTE, {Mod::ANY}, {kZero, mark}, {pending});
      builder_.emit(Opcode::BRA, {}, {}, {}).guard() = mark;
    }
    addEdge(fn_, current_, current_);
    startBlock();
  }

  /// Takes the sources from one of the lanes in `offering`, and sets `differs` in those of them that have others.
  void emitRound(Instr& instr, Operand offering, Operand differs) {
    const size_t first = code_.size();
    if (takesHandle(instr.opcode)) {
      handles_.load(instr, offering, differs);
      handles_.forget();
    } else {
      loadSources(instr, offering, differs);
    }
    code_.push_back(&instr);
    for (size_t index = first; index < code_.size(); ++index) code_[index]->flags.anchored = true;
  }

  void loadSources(Instr& instr, Operand offering, Operand differs) {
    const StagedOperands operands = unstage(fn_, instr);
    uint32_t taken = 0;
    bool compared = false;
    for (const auto [operand, kind] : llvm::zip(operands, traits(instr.opcode).sources)) {
      const auto width = static_cast<uint32_t>(operand.size());
      const bool stays = staysLiteral(instr, kind, operand);
      const uint32_t base = stays ? 0 : place(instr, width, taken);
      for (uint32_t word = 0; word < width; ++word) {
        const Operand uniform = Operand::ofReg(base + word, ori::RegFile::UGpr);
        if (!stays && operand[word].isImm()) {
          builder_.emit(Opcode::UMOV, {}, {uniform}, {operand[word]});
        } else if (!stays) {
          const bool accumulates = differs.isReg() && std::exchange(compared, true);
          builder_.emit(Opcode::R2UR, {accumulates ? Mod::OR : Mod::None}, {uniform, differs}, {operand[word]})
              .guard() = offering;
        }
        if (!stays) operand[word] = uniform;
      }
      makeRun(operand);
      if (kind == 'p') operand[0] = isNotZero(builder_, operand[0]);
    }
    if (differs.isReg() && !compared) setPredicate(differs, kFalse);
    // The others run once, whatever lanes are active.
    if (instr.opcode == Opcode::ARRIVES && differs.isReg()) instr.guard() = inverted(differs);
  }

  /// The first of `width` registers, aligned to the next power of two.
  static uint32_t place(const Instr& instr, uint32_t width, uint32_t& taken) {
    const auto run = llvm::maskTrailingOnes<uint32_t>(width);
    const uint32_t count =
        isTensorProduct(instr.opcode) ? ori::kProductStagingRegisterCount : ori::kStagingRegisterCount;
    for (uint32_t base = 0; base + width <= count; base += std::bit_ceil(width)) {
      if ((taken & run << base) != 0) continue;
      taken |= run << base;
      return ori::kFirstStagingRegister + base;
    }
    throw CompileError(instr.line, "Internal error: too many uniform operands");
  }

  ori::Function& fn_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  HandleLoader handles_;
  PolicyLoader policies_;
  BlockId current_;
  uint32_t selectors_ = 0;
};

}  // namespace

bool singlesOutLane(const ori::Function& fn, Operand condition, uint32_t depth) {
  const Instr* def = fn.defOf(condition);
  if (def == nullptr || def->isGuarded() || depth == 0) return false;
  if (def->opcode == Opcode::ELECT) {
    return !condition.invert && def->form == ori::Form::Masked && isSameInAllLanes(fn, def->uses().back());
  }
  if (condition.plain() != def->def().plain()) return false;
  if (def->is(Opcode::PLOP3)) {
    const uint32_t rows = (condition.invert ? ~def->use(3).bits : def->use(3).bits) & 0xff;
    constexpr std::array kInputs = {ori::kLutA, ori::kLutB, ori::kLutC};
    for (size_t input = 0; input < kInputs.size(); ++input) {
      if ((rows & ~kInputs.at(input)) == 0 && singlesOutLane(fn, def->use(input), depth - 1)) return true;
      if ((rows & kInputs.at(input)) == 0 && singlesOutLane(fn, inverted(def->use(input)), depth - 1)) return true;
    }
    return false;
  }
  if (!def->is(Opcode::ISETP) || def->mods.has(Mod::EX) || !def->mods.has(Mod::AND) || !def->use(1).isImm())
    return false;
  if ((def->useCount > 2 && !def->use(2).is(1)) || (!def->mods.has(Mod::EQ) && !def->mods.has(Mod::NE))) return false;
  const bool equal = def->mods.has(Mod::EQ) != condition.invert;
  if (isLaneNumber(fn, def->use(0))) return equal;
  // A predicate that was kept as a number.
  const Instr* selection = fn.defOf(def->use(0));
  if (selection == nullptr || !selection->is(Opcode::SEL) || selection->isGuarded()) return false;
  if (!selection->use(0).isImm() || !selection->use(1).isImm()) return false;
  const auto fails = [&](size_t side) { return (selection->use(side) == def->use(1)) != equal; };
  return (fails(1) && singlesOutLane(fn, selection->use(2), depth - 1)) ||
         (fails(0) && singlesOutLane(fn, inverted(selection->use(2)), depth - 1));
}

StagedOperands stagedOperands(const Instr& instr) {
  const uint32_t count = instr.useCount - 1;
  const uint32_t starts = instr.uses().back().bits | 1U << count;
  StagedOperands operands;
  for (size_t slot = 0; slot < count; slot += operands.back().size())
    operands.push_back(instr.uses().subspan(slot, std::countr_zero(starts >> (slot + 1)) + 1));
  return operands;
}

StagedOperands unstage(ori::Function& fn, Instr& instr) {
  StagedOperands operands = stagedOperands(instr);
  fn.reshape(instr, 0, instr.useCount - 1, 0);
  instr.form = ori::Form::Machine;
  size_t slot = 0;
  for (std::span<Operand>& operand : operands)
    operand = instr.uses().subspan(std::exchange(slot, slot + operand.size()), operand.size());
  return operands;
}

Operand isNotZero(ori::Builder& builder, Operand uniform) {
  if (uniform.isImm()) return ori::boolean(uniform.bits != 0);
  const Operand predicate = uniform.isValue() ? builder.fn().newValue(ori::RegFile::UPred)
                                              : Operand::ofReg(ori::kStagingPredicate, ori::RegFile::UPred);
  builder.emit(Opcode::UISETP, {Mod::NE, Mod::U32, Mod::AND}, {predicate}, {uniform, kZero, kTrue});
  return predicate;
}

bool staysLiteral(const Instr& instr, char kind, std::span<const Operand> operand) {
  return kind == 'k' || (kind == 'p' && operand[0].isImm()) ||
         (kind == 'z' && !instr.mods.has(Mod::BLOCK_SCALE) &&
          std::ranges::all_of(operand, [](Operand word) { return word.is(0); }));
}

void planStaging(ori::Function& fn) {
  fn.resources.stagesUniforms = std::ranges::any_of(
      fn.blocks, [](const Block& block) { return std::ranges::any_of(block.instrs, needsStaging); });
  if (!fn.resources.stagesUniforms) return;
  const analysis::Dominators dominators(fn);
  IdMap<BlockId, uint8_t> alone(fn.blocks.size());
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId id(index);
    const Block& block = fn.blocks[id];
    alone[id] = index != 0 && dominators.parent(id) < id ? alone[dominators.parent(id)] : 0;
    if (block.preds.size() == 1 && fn.blocks[block.preds[0]].terminator().opcode == Opcode::BRA) {
      const Block& pred = fn.blocks[block.preds[0]];
      const Operand taken = pred.terminator().guard();
      if (singlesOutLane(fn, pred.succs[0] == id ? taken : inverted(taken))) alone[id] = 1;
    }
    for (Instr* instr : block.instrs) {
      if (takesHandle(instr->opcode)) foldHandle(fn, *instr);
      if (takesHandle(instr->opcode) && fn.target->has(target::Feature::PackedHandles)) continue;
      if (!instr->isStaged() || alone[id] != 0) continue;
      const auto agreed = [&](Operand source) { return isSameInAllLanes(fn, source); };
      const std::span<const Operand> staged = takesHandle(instr->opcode) ? handlesOf(*instr) : instr->uses();
      if (instr->form == ori::Form::PerValue && std::ranges::all_of(staged, agreed)) continue;
      fn.reshape(*instr, instr->defCount + 2, instr->useCount, 0);
      for (Operand& def : instr->defs().last(2)) def = fn.newValue(ori::RegFile::Pred);
      fn.recordDefs(*instr);
    }
  }
}

void expandStaging(ori::Function& fn) {
  if (fn.resources.stagesUniforms) StagingExpander(fn).run();
}

}  // namespace ptxng::warp
