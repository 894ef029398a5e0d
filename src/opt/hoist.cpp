#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include <llvm/ADT/Sequence.h>
#include "analysis/loops.h"
#include "analysis/pressure.h"
#include "opt/passes.h"
#include "ori/cfg.h"
#include "ori/knobs.h"
#include "ori/uniform_sources.h"

namespace ptxng::opt {
namespace {

using analysis::Pressure;
using ori::BlockId;
using ori::Instr;
using ori::Operand;
using ori::RegFile;

class Hoister {
 public:
  /// It moves either shuffles and the instructions of the uniform datapath, or the others.
  Hoister(ori::Function& fn, bool uniform)
      : fn_(fn),
        uniform_(uniform),
        dominators_(fn),
        loops_(fn, dominators_),
        homes_(analysis::findHomes(fn)),
        pressure_(fn.blocks.size()) {}

  void run() {
    if (llvm::none_of(llvm::seq(fn_.blocks.size()), [&](size_t index) { return hasInvariant(BlockId(index)); })) return;
    measurePressure();
    IdMap<BlockId, std::vector<Instr*>> arrivals(fn_.blocks.size());
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      const BlockId block(index);
      if (loops_.depth(block) == 0 || fn_.blocks[block].cold) continue;
      if (!runsEveryTime(block)) {
        // Predication may yet make it part of every iteration.
        fn_.chores.invariants |=
            fn_.blocks[block].instrs.size() <= fn_.knobs().predicateLoadSize + 1 && hasInvariant(block);
        continue;
      }
      std::erase_if(fn_.blocks[block].instrs, [&](Instr* instr) {
        const BlockId place = findPlace(*instr, block);
        if (place == block) return false;
        arrivals[place].push_back(instr);
        for (const Operand def : instr->defs()) {
          if (def.isValue()) homes_[def.value()] = place;
        }
        return true;
      });
    }
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      std::vector<Instr*>& instrs = fn_.blocks[BlockId(index)].instrs;
      instrs.insert(instrs.end() - 1, arrivals[BlockId(index)].begin(), arrivals[BlockId(index)].end());
    }
  }

 private:
  /// Below 32 declared registers, using fewer lets no more warps run.
  static constexpr int32_t kFreeRegisters = 26;
  static constexpr int32_t kExtraRegisters = 6;
  static constexpr int32_t kFreePredicates = 4;
  static constexpr int32_t kUnhoistedUniforms = 12;
  static constexpr size_t kMostLatchesChecked = 8;

  bool mayMove(const Instr& instr, BlockId block) const {
    // Unlike a vote, these give a lane of a whole warp the same, whichever others have exited since.
    const bool readsUniform =
        instr.is(ori::Opcode::R2UR) && instr.use(0).isValue() && fn_.values[instr.use(0).value()].uniform;
    if (instr.is(ori::Opcode::SHFL) || readsUniform)
      return uniform_ && fn_.blocks[block].converged && !instr.isGuarded() && instr.defCount == 1 &&
             instr.def().isValue();
    const ori::Effects effects = effectsOf(instr);
    return !instr.isPhi() && instr.defCount != 0 && effects.pure() && !effects.mayFault &&
           std::ranges::none_of(instr.defs(), [&](Operand def) {
             return def.isReg() || (def.isValue() && isUniform(def.file) != uniform_);
           });
  }

  bool isComputableIn(const Instr& instr, BlockId block) const {
    return std::ranges::all_of(instr.inputs(), [&](Operand input) {
      return !input.isValue() || dominators_.dominates(homes_[input.value()], block);
    });
  }

  bool hasInvariant(BlockId block) const {
    if (loops_.depth(block) == 0 || fn_.blocks[block].cold) return false;
    const BlockId before = dominators_.parent(loops_.innermost(block));
    return std::ranges::any_of(fn_.blocks[block].instrs, [&](const Instr* instr) {
      return isComputableIn(*instr, before) && mayMove(*instr, block);
    });
  }

  /// The highest pressure in each loop, by its header.
  void measurePressure() {
    analysis::LiveValues live(
        fn_, std::make_shared<analysis::Liveness>(fn_, analysis::Liveness::Question{.atStarts = false}));
    for (size_t index = fn_.blocks.size(); index-- > 0;) {
      const BlockId block(index);
      const Pressure highest = live.peakOf(block);
      overall_.raiseTo(highest);
      if (loops_.depth(block) > 0) pressure_[loops_.innermost(block)].raiseTo(highest);
      if (loops_.isHeader(block) && loops_.enclosing(block).valid())
        pressure_[loops_.enclosing(block)].raiseTo(pressure_[block]);
    }
    const auto usable = static_cast<int32_t>(fn_.resources.registerLimit - target::kReservedRegisters) - 3;
    ceiling_ = Pressure::all(kFreePredicates);
    ceiling_.set(RegFile::Gpr, std::min(usable, std::max(kFreeRegisters, overall_[RegFile::Gpr] + kExtraRegisters)));
    ceiling_.set(RegFile::UGpr, usableUniforms(fn_) - kUnhoistedUniforms);
    if (fn_.mayContain(ori::Opcode::SETMAXREG)) chargeForReleasedRegisters();
  }

  /// A loop that follows a `setmaxnreg` counts the registers that it does not own as taken.
  void chargeForReleasedRegisters() {
    constexpr int32_t kUnusable = target::kReservedRegisters + 3;
    IdMap<BlockId, int32_t> owned(fn_.blocks.size(), ceiling_[RegFile::Gpr]);
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      const BlockId block(index);
      if (index != 0) owned[block] = owned[dominators_.parent(block)];
      pressure_[block].set(RegFile::Gpr, pressure_[block][RegFile::Gpr] + ceiling_[RegFile::Gpr] - owned[block]);
      for (const Instr* instr : fn_.blocks[block].instrs) {
        if (instr->opcode == ori::Opcode::SETMAXREG)
          owned[block] = std::min(static_cast<int32_t>(instr->use(0).bits) - kUnusable, ceiling_[RegFile::Gpr]);
      }
    }
  }

  /// A block that most iterations skip would gain little, and its values would fill registers all the time.
  bool runsEveryTime(BlockId block) const {
    const BlockId header = loops_.innermost(block);
    const auto& preds = fn_.blocks[header].preds;
    return std::any_of(preds.begin(), preds.begin() + std::min(preds.size(), kMostLatchesChecked),
                       [&](BlockId pred) { return pred >= header && dominators_.dominates(block, pred); }) ||
           pressure_[header][RegFile::Gpr] + kExtraRegisters < ceiling_[RegFile::Gpr];
  }

  BlockId findPlace(const Instr& instr, BlockId block) {
    if (!isComputableIn(instr, dominators_.parent(loops_.innermost(block))) || !mayMove(instr, block)) return block;
    Pressure added;
    for (const Operand def : instr.defs()) added += Pressure::one(def.file, def.isValue());
    while (loops_.depth(block) > 0) {
      const BlockId header = loops_.innermost(block);
      const BlockId before = dominators_.parent(header);
      const bool invariant = isComputableIn(instr, before);
      // Uniform registers cannot be spilled, so they are counted as if all that is hoisted were live at once.
      Pressure& pressure = uniform_ ? overall_ : pressure_[header];
      const auto overflows = [&](Operand def) {
        return def.isValue() && pressure[def.file] + added[def.file] > ceiling_[def.file];
      };
      if (!invariant || loops_.depth(before) >= loops_.depth(header) || std::ranges::any_of(instr.defs(), overflows))
        break;

      if (uniform_ && !fn_.blocks[before].converged) break;
      pressure += added;
      block = before;
    }
    return block;
  }

  ori::Function& fn_;
  bool uniform_;
  analysis::Dominators dominators_;
  analysis::Loops loops_;
  ori::SlotMap<BlockId> homes_;
  IdMap<BlockId, Pressure> pressure_;
  Pressure overall_;
  Pressure ceiling_;
};

}  // namespace

void hoistInvariants(ori::Function& fn) {
  fn.chores.invariants = false;
  if (hasCycle(fn)) Hoister(fn, false).run();
}

void hoistInvariantsAgain(ori::Function& fn) {
  if (fn.chores.invariants) hoistInvariants(fn);
}

void hoistUniformInvariants(ori::Function& fn) {
  if (hasCycle(fn)) Hoister(fn, true).run();
}

}  // namespace ptxng::opt
