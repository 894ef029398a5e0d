#include "warp/whole_requests.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <tuple>

#include "analysis/liveness.h"
#include "opt/passes.h"
#include "ori/builder.h"
#include "ori/cfg.h"
#include "ori/tensor_memory.h"
#include "warp/convergence.h"
#include "warp/staging.h"
#include "warp/uniform_twins.h"

namespace ptxng::warp {
namespace {

using ori::Block;
using ori::Instr;
using ori::kTrue;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;

/// Whether the `edge` of `head` leads through one block to where the other goes, and no phi there tells the two apart.
bool isBypass(const ori::Function& fn, BlockId id, size_t edge) {
  const Block& head = fn.blocks[id];
  if (head.succs.size() != 2 || head.terminator().opcode != Opcode::BRA) return false;
  const Block& arm = fn.blocks[head.succs[edge]];
  const Block& join = fn.blocks[head.succs[1 - edge]];
  if (arm.preds.size() != 1 || arm.succs.size() != 1 || arm.succs[0] != head.succs[1 - edge]) return false;
  return arm.terminator().opcode == Opcode::BRA && std::ranges::any_of(arm.instrs, &Instr::isStaged) &&
         std::ranges::all_of(join.phis(), [&](const Instr* phi) {
           return phi->use(join.predIndex(id)) == phi->use(join.predIndex(head.succs[edge]));
         });
}

/// Phis count as varying where lanes rejoin, so those that only merge other paths get a later block.
void separateJoins(ori::Function& fn) {
  constexpr size_t kMostEdges = 8;
  const size_t count = fn.blocks.size();
  for (size_t index = 0; index < 2 * count; ++index) {
    const BlockId head(index / 2);
    const size_t edge = index % 2;
    if (fn.blocks[head].succs.size() != 2) continue;
    const BlockId arm = fn.blocks[head].succs[edge];
    const BlockId join = fn.blocks[head].succs[1 - edge];
    if (fn.blocks[join].preds.size() > kMostEdges || fn.blocks[join].phis().empty() || !isBypass(fn, head, edge))
      continue;
    const BlockId own = splitEdge(fn, head, join);
    fn.blocks[own].position = fn.blocks[arm].position;
    removePredecessor(fn, join, arm);
    fn.blocks[arm].succs.clear();
    addEdge(fn, arm, own);
  }
  if (fn.blocks.size() != count) sortBlocks(fn);
}

class RequestLifter {
 public:
  explicit RequestLifter(ori::Function& fn)
      : fn_(fn), scopes_(fn), convergence_(fn, scopes_), homes_(analysis::findHomes(fn)), runs_(fn.blocks.size()) {}

  bool run() {
    bool changed = false;
    for (size_t index = 0; index < fn_.blocks.size(); ++index)
      changed |= lift(BlockId(index), 0) || lift(BlockId(index), 1);
    if (changed) dropIdleElections();
    return changed;
  }

 private:
  /// Lifted branches that follow each other. No lane exits between them.
  struct Run {
    BlockId start;
    Operand condition;
    Operand vote;
  };

  bool suitsAllLanes(const Block& arm) const {
    const auto isUniformSource = [&](Operand source) { return convergence_.isUniform(source); };
    const auto suits = [&](const Instr* instr) {
      if (isTensorRequest(instr->opcode) || instr->opcode == Opcode::UTMALDG)
        return std::ranges::all_of(instr->inputs(), isUniformSource);
      return !instr->isPhi() && effectsOf(*instr).pure() && !effectsOf(*instr).mayFault;
    };
    return std::all_of(arm.instrs.begin(), arm.instrs.end() - 1, suits);
  }

  bool lift(BlockId id, size_t edge) {
    Block& head = fn_.blocks[id];
    Instr& branch = head.terminator();
    if (!convergence_.isConverged(id) || !isBypass(fn_, id, edge)) return false;
    const Block& arm = fn_.blocks[head.succs[edge]];
    const BlockId joinId = head.succs[1 - edge];
    const Operand condition = edge == 0 ? branch.guard() : inverted(branch.guard());
    if (!suitsAllLanes(arm) || !singlesOutLane(fn_, condition)) return false;

    Run run = runs_[id].start.valid() ? runs_[id] : Run{.start = id};
    if (std::exchange(run.condition, condition) != condition) run.vote = anyLane(condition, id, run.start);
    branch.guard() = edge == 0 ? run.vote : inverted(run.vote);
    for (Instr* instr : arm.instrs) {
      if (!instr->isStaged()) continue;
      instr->form = ori::Form::PerValue;
      instr->flags.aligned = true;
    }
    if (fn_.blocks[joinId].preds.size() == 2) runs_[joinId] = run;
    return true;
  }

  /// An election has a winner, who may have exited if it was held before `start`.
  Operand anyLane(Operand condition, BlockId id, BlockId start) {
    const Instr& def = *fn_.defOf(condition);
    const BlockId home = homes_[condition.value()];
    if (def.opcode == Opcode::ELECT && def.use(0).is(1) && maskOf(def).is(~0U) &&
        (home == start || runs_[home].start == start))
      return kTrue;
    std::vector<Instr*>& instrs = fn_.blocks[id].instrs;
    ori::Builder builder(fn_, instrs);
    builder.setLine(instrs.back()->line);
    const Operand vote = builder.newPredicate();
    Instr& any = builder.emit(Opcode::VOTE, {Mod::ANY}, {kZero, vote}, {condition, ori::imm(~0U)});
    any.form = ori::Form::Masked;
    any.flags.aligned = true;
    std::iter_swap(instrs.end() - 2, instrs.end() - 1);
    return vote;
  }

  void dropIdleElections() {
    const ori::SlotMap<uint32_t> uses = analysis::countUses(fn_);
    const auto isIdle = [&](const Instr* instr) {
      return instr->opcode == Opcode::ELECT &&
             std::ranges::none_of(instr->defs(), [&](Operand def) { return def.isValue() && uses[def.value()] != 0; });
    };
    for (const BlockId id : scopes_.order()) {
      if (convergence_.isConverged(id)) std::erase_if(fn_.blocks[id].instrs, isIdle);
    }
  }

  ori::Function& fn_;
  Scopes scopes_;
  Convergence convergence_;
  ori::SlotMap<BlockId> homes_;
  IdMap<BlockId, Run> runs_;  ///< For the join of each lifted branch.
};

/// Gives each operand a pair of registers, and leaves in place what the next requests of the block need again.
class RequestBinder {
 public:
  RequestBinder(ori::Function& fn, Block& block) : fn_(fn), block_(block), builder_(fn, code_) {}

  void run() {
    for (Instr* instr : block_.instrs) {
      if (isWholeRequest(*instr)) bind(*instr);
      code_.push_back(instr);
    }
    block_.instrs.swap(code_);
  }

 private:
  struct Pair {
    std::array<Operand, 2> words;
    uint32_t lastTurn = 0;

    size_t missing(std::span<const Operand> operand) const {
      return llvm::count_if(llvm::zip(operand, words),
                            [](const auto& both) { return std::get<0>(both).plain() != std::get<1>(both); });
    }
  };

  void bind(Instr& request) {
    StagedOperands operands = stagedOperands(request);
    const std::string_view kinds = traits(request.opcode).sources;
    // A mask of disabled lanes is left to the staging registers.
    for (size_t index = 0; index < operands.size(); ++index) {
      if (operands[index].size() > 2 && !staysLiteral(request, kinds[index], operands[index])) return;
    }
    operands = unstage(fn_, request);
    builder_.setLine(request.line);
    ++turn_;
    for (const std::span<Operand> operand : operands) {
      for (Operand& word : operand) word = word.isUndef() ? kZero : word.plain();
      for (Pair& pair : pairs_) {
        if (operand.size() <= 2 && pair.missing(operand) == 0) pair.lastTurn = turn_;
      }
    }
    for (size_t index = 0; index < operands.size(); ++index) {
      const std::span<Operand> operand = operands[index];
      if (kinds[index] == 'p') {
        operand[0] = isNotZero(builder_, asUniform(operand[0]));
      } else if (!staysLiteral(request, kinds[index], operand)) {
        place(operand);
      }
      makeRun(operand);
    }
  }

  /// The pairs of the last request are changed last, since it may still be reading them.
  void place(std::span<Operand> operand) {
    Pair& pair = *std::ranges::min_element(pairs_, {}, [&](const Pair& each) {
      const size_t missing = each.missing(operand);
      const uint32_t age = std::min(turn_ - each.lastTurn, 2U);
      return std::tuple(missing != 0, 2 - age, missing, each.lastTurn);
    });
    pair.lastTurn = turn_;
    const auto first = static_cast<uint32_t>(ori::kFirstRequestRegister + 2 * (&pair - pairs_.data()));
    for (uint32_t word = 0; word < operand.size(); ++word) {
      const Operand uniform = Operand::ofReg(first + word, RegFile::UGpr);
      if (std::exchange(pair.words.at(word), operand[word]) != operand[word])
        copyToUniform(builder_, uniform, operand[word]);
      operand[word] = uniform;
    }
  }

  Operand asUniform(Operand number) {
    if (number.isImm() || isUniform(number.file)) return number;
    const Operand uniform = fn_.newValue(RegFile::UGpr);
    copyToUniform(builder_, uniform, number);
    return uniform;
  }

  ori::Function& fn_;
  Block& block_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  std::array<Pair, ori::kRequestRegisterCount / 2> pairs_;
  uint32_t turn_ = 1;
};

}  // namespace

void liftElectedRequests(ori::Function& fn) {
  if (fn.options.optLevel == 0 || fn.takesPartInCalls() || !mayHaveTensorRequests(fn)) return;
  separateJoins(fn);
  normalizeLoops(fn);
  if (!RequestLifter(fn).run()) return;
  opt::foldConstantBranches(fn);
  opt::simplifyBranches(fn);
}

void bindWholeRequests(ori::Function& fn) {
  if (fn.options.optLevel == 0 || !mayHaveTensorRequests(fn)) return;
  for (Block& block : fn.blocks) {
    if (block.converged && std::ranges::any_of(block.instrs, &Instr::isStaged)) RequestBinder(fn, block).run();
  }
  opt::removeDeadCode(fn);
}

}  // namespace ptxng::warp
