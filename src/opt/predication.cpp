// If-conversion of triangles and diamonds. Pure instructions simply run on both paths; the others get a guard.
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "analysis/block_uniformity.h"
#include "opt/passes.h"
#include "ori/builder.h"
#include "ori/cfg.h"
#include "ori/knobs.h"

namespace ptxng::opt {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Opcode;
using ori::Operand;

/// A divergent branch costs a BSSY, one or two BRAs and a BSYNC, each slower than an ordinary instruction.
/// Guarded loads can also overlap with those around them.
size_t longestArm(const ori::Function& fn, const Block& block) {
  const auto loads = [](const Instr* instr) {
    return (traits(instr->opcode).effects.reads & ori::kGlobal) != 0 && instr->defCount > 0;
  };
  // A few idle instructions cost less than a branch, even if a profile says that they are seldom needed.
  if (block.cold) return block.runs != 0 ? 5 : 2;
  return block.instrs.size() <= fn.knobs().predicateLoadSize + 1 && std::ranges::any_of(block.instrs, loads)
             ? fn.knobs().predicateLoadSize
             : fn.knobs().predicateSize;
}

/// The shorter side may add this much.
constexpr size_t kLongestOtherArm = 4;
constexpr size_t kMostNesting = 3;

/// One side of a branch. An empty side has no block.
struct Arm {
  BlockId block;
  BlockId lastBeforeJoin;
  Operand condition;
  std::vector<Instr*> instrs;
};

class IfConverter {
 public:
  IfConverter(ori::Function& fn, BlockId head) : fn_(fn), head_(head), builder_(fn, fn.blocks[head].instrs) {}

  bool run() {
    if (!findArms()) return false;
    Block& head = fn_.blocks[head_];
    Instr* branch = head.instrs.back();
    head.instrs.pop_back();
    builder_.setLine(branch->line);
    for (Arm& arm : arms_) moveIntoHead(arm);

    Block& join = fn_.blocks[join_];
    const size_t firstEdge = join.predIndex(arms_[0].lastBeforeJoin);
    const size_t secondEdge = join.predIndex(arms_[1].lastBeforeJoin);
    for (const Instr* phi : join.phis()) phi->use(firstEdge) = merge(phi->use(firstEdge), phi->use(secondEdge));
    removePredecessor(fn_, join_, arms_[1].lastBeforeJoin);
    join.preds[join.predIndex(arms_[0].lastBeforeJoin)] = head_;
    for (const Arm& arm : arms_) {
      if (arm.block.valid()) fn_.blocks[arm.block] = {};
    }
    branch->guard() = ori::kTrue;
    head.instrs.push_back(branch);
    head.succs = {join_};
    return true;
  }

 private:
  bool canBeArm(BlockId id) const {
    const Block& block = fn_.blocks[id];
    if (block.preds.size() != 1 || block.succs.size() != 1 || block.terminator().opcode != Opcode::BRA) return false;
    if (block.instrs.size() > longestArm(fn_, block) + 1) return false;
    return std::all_of(block.instrs.begin(), block.instrs.end() - 1, [](const Instr* instr) {
      const ori::Effects effects = effectsOf(*instr);
      return !instr->isPhi() && instr->form != ori::Form::Int64 && !effects.convergent && !effects.control &&
             (!effects.orders || instr->opcode == Opcode::SYNCS_BASIC || instr->mods.has(ori::Mod::IVALL)) &&
             std::ranges::all_of(instr->defs(), [](Operand def) { return def.isImm() || !isUniform(def.file); });
    });
  }

  bool findArms() {
    const Block& head = fn_.blocks[head_];
    if (head.succs.size() != 2 || head.terminator().opcode != Opcode::BRA || !head.terminator().guard().isValue())
      return false;
    const auto leadsTo = [&](BlockId id) { return canBeArm(id) ? fn_.blocks[id].succs.front() : id; };
    const BlockId taken = head.succs[0];
    const BlockId notTaken = head.succs[1];
    join_ = leadsTo(taken) == notTaken ? notTaken : leadsTo(notTaken) == taken ? taken : leadsTo(taken);
    if (join_ != notTaken && leadsTo(notTaken) != join_) return false;

    size_t length = 0;
    for (size_t side = 0; side < 2; ++side) {
      Arm& arm = arms_[side];
      arm.condition = side == 0 ? head.terminator().guard() : inverted(head.terminator().guard());
      arm.lastBeforeJoin = head_;
      if (head.succs[side] == join_) continue;
      arm.block = arm.lastBeforeJoin = head.succs[side];
      arm.instrs.assign(fn_.blocks[arm.block].instrs.begin(), fn_.blocks[arm.block].instrs.end() - 1);
      length += arm.instrs.size();
    }
    // The longer side goes last, where its instructions can overwrite what the other left.
    if (arms_[0].instrs.size() > arms_[1].instrs.size()) std::swap(arms_[0], arms_[1]);
    const bool onlyExitFollows = fn_.blocks[join_].instrs.front()->opcode == Opcode::EXIT;
    if (onlyExitFollows) return length <= 1;
    // A branch that no warp splits at needs no barrier, and so costs little.
    const auto isPure = [](const Instr* instr) { return traits(instr->opcode).effects.pure(); };
    if (fn_.values[head.terminator().guard().value()].uniform &&
        arms_[1].instrs.size() > fn_.knobs().predicateUniformSize && std::ranges::all_of(arms_[1].instrs, isPure))
      return false;
    return length <= fn_.knobs().predicateSize + kLongestOtherArm || arms_[0].instrs.size() <= kLongestOtherArm;
  }

  void addGuard(Instr& instr, Operand condition) {
    if (instr.isGuarded()) {
      instr.guard() = builder_.predicateLogic(ori::kLutA & ori::kLutB, instr.guard(), condition);
      return;
    }
    fn_.reshape(instr, instr.defCount, instr.useCount, instr.defCount);
    for (size_t slot = 0; slot < instr.defCount; ++slot) instr.tied()[slot] = Operand::undefined(instr.def(slot).file);
    instr.guard() = condition;
  }

  void moveIntoHead(Arm& arm) {
    for (Instr* instr : arm.instrs) {
      const ori::Effects effects = effectsOf(*instr);
      if (!effects.pure() || effects.mayFault) addGuard(*instr, arm.condition);
      fn_.blocks[head_].instrs.push_back(instr);
    }
  }

  /// Makes the instruction of `arm` that computes `value` leave `otherwise` there when the arm is not taken.
  bool tie(const Arm& arm, Operand value, Operand otherwise) {
    Instr* def = fn_.defOf(value);
    if (def == nullptr || std::ranges::find(arm.instrs, def) == arm.instrs.end()) return false;
    if (def->isGuarded() ? def->guard() != arm.condition : !otherwise.isValue() || isPredicate(value.file))
      return false;
    const auto slot = std::ranges::find(def->defs(), value, &Operand::plain) - def->defs().begin();
    if (!def->isGuarded()) addGuard(*def, arm.condition);
    if (!def->tied()[slot].isUndef()) return false;
    def->tied()[slot] = otherwise;
    return true;
  }

  Operand merge(Operand first, Operand second) {
    if (first == second || second.isUndef()) return first;
    if (first.isUndef() || tie(arms_[1], second, first)) return second;
    const bool secondComesFirst = std::ranges::find(arms_[1].instrs, fn_.defOf(second)) == arms_[1].instrs.end();
    if (secondComesFirst && tie(arms_[0], first, second)) return first;
    return builder_.select(arms_[0].condition, first, second);
  }

  ori::Function& fn_;
  BlockId head_;
  BlockId join_;
  std::array<Arm, 2> arms_;
  ori::Builder builder_;
};

}  // namespace

void markUniformValues(ori::Function& fn) {
  if (fn.blocks.size() <= 2) return;
  const analysis::BlockUniformity uniformity(fn);
  for (const auto [index, value] : llvm::enumerate(fn.values))
    value.uniform = uniformity.isUniform(ori::Operand::ofValue(ori::ValueId(index), value.file));
}

void predicateBranches(ori::Function& fn) {
  for (size_t round = 0; round < kMostNesting; ++round) {
    simplifyBranches(fn);
    bool changed = false;
    for (size_t index = 0; index < fn.blocks.size(); ++index) changed |= IfConverter(fn, BlockId(index)).run();
    if (!changed) return;

    sortBlocks(fn);
  }
  simplifyBranches(fn);
}

}  // namespace ptxng::opt
