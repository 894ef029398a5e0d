#include "warp/meetings.h"

#include <llvm/ADT/DenseMap.h>

#include <algorithm>

#include "analysis/liveness.h"
#include "ori/builder.h"
#include "ori/cfg.h"
#include "support/diagnostics.h"

namespace ptxng::warp {
namespace {

using ori::Block;
using ori::imm;
using ori::Instr;
using ori::kLutA;
using ori::kLutB;
using ori::kLutC;
using ori::kTrue;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

constexpr uint32_t kBlockBarrierCount = 16;
/// Collective operations share a detour if no more than this many instructions lie between them.
constexpr ptrdiff_t kMaxDetourGap = 24;

bool isMasked(const Instr* instr) { return instr->form == ori::Form::Masked; }

class MeetingArranger {
 public:
  MeetingArranger(ori::Function& fn, const Convergence& convergence)
      : fn_(fn), convergence_(convergence), builder_(fn, code_) {}

  void run() {
    const size_t blockCount = fn_.blocks.size();
    for (Block& block : fn_.blocks) {
      if (std::ranges::none_of(block.instrs, needsArranging)) continue;
      for (Instr* instr : block.instrs) arrange(*instr, block.converged && !fn_.takesPartInCalls());
      block.instrs.swap(code_);
      code_.clear();
    }
    if (reservedRegisters_ == 0) return;
    fn_.resources.registerLimit -= reservedRegisters_;
    fn_.resources.collectiveRegisters = reservedRegisters_;
    if (fn_.options.optLevel == 0) return;
    useCounts_ = analysis::countUses(fn_);
    for (size_t index = 0; index < blockCount; ++index) addDetours(BlockId(index));
  }

 private:
  static bool needsMeeting(const Instr* instr) { return isMasked(instr) || instr->flags.aligned; }
  static bool needsArranging(const Instr* instr) { return needsMeeting(instr) || instr->opcode == Opcode::REDUX; }

  void arrange(Instr& instr, bool converged) {
    if (!needsMeeting(&instr)) return emitUnmasked(instr, converged);
    if (instr.isGuarded()) throw CompileError(instr.line, "Internal error: a warp operation was given a guard");
    builder_.setLine(instr.line);
    const Meeting meeting = convergence_.meetingOf(instr);
    const Operand mask = maskOf(instr);
    fitSources(instr, meeting == Meeting::Collective);
    if (meeting == Meeting::Collective) {
      reservedRegisters_ = std::max(reservedRegisters_, collectiveRegisterCount(*fn_.target, instr));
      return code_.push_back(&instr);
    }
    if (meeting != Meeting::Present) {
      waitFor(mask, countsBystanders(instr) && !convergence_.isUniform(mask));
      builder_.last().flags.aligned = instr.opcode == Opcode::WARPSYNC;
      if (instr.opcode == Opcode::WARPSYNC) return;
    }
    emitUnmasked(instr, converged && meeting == Meeting::Present);
    if (meeting == Meeting::Partition) waitFor(imm(~0U), false);
  }

  void waitFor(Operand mask, bool exclusive) {
    if (mask.is(~0U)) {
      builder_.emit(Opcode::WARPSYNC, {Mod::ALL}, {}, {});
    } else {
      exclusive &= fn_.target->has(mercury::Mnemonic::REDUX);  // For sm_75 the lowering counts bystanders out.
      builder_.emit(Opcode::WARPSYNC, {exclusive ? Mod::EXCLUSIVE : Mod::None}, {}, {mask});
    }
  }

  /// Constants may have arrived since lowering, so only now can we tell what the instruction has room for.
  void fitSources(Instr& instr, bool inRegisters) {
    const auto truncate = [&](size_t slot, uint32_t bits) {
      if (instr.use(slot).isImm()) instr.use(slot).bits &= bits;
    };
    if (instr.opcode == Opcode::SHFL) {
      truncate(1, 0x1f);
      truncate(2, 0x1f1f);
    }
    if (instr.opcode != Opcode::BAR) return;
    truncate(0, kBlockBarrierCount - 1);
    truncate(1, 0xfff);
    Operand& number = instr.use(0);
    Operand& threads = instr.use(1);
    fn_.resources.barrierCount =
        std::max(fn_.resources.barrierCount, number.isImm() ? number.bits + 1 : kBlockBarrierCount);
    if (!inRegisters && (number.isImm() || threads.isImm())) return;
    // There is one register field for the two.
    const Operand upper = threads.isImm() ? imm(threads.bits << 16) : builder_.shiftLeft(threads, imm(16));
    number = threads = number.isImm() && upper.isImm()
                           ? builder_.copy(imm(upper.bits | number.bits))
                           : builder_.logic(kLutA | (kLutB & kLutC), upper, imm(kBlockBarrierCount - 1), number);
  }

  void emitUnmasked(Instr& instr, bool mayWriteUniform) {
    code_.push_back(&instr);
    if (instr.opcode == Opcode::REDUX && mayWriteUniform && instr.def().isValue()) {
      const Operand total = std::exchange(instr.def(), fn_.newValue(ori::RegFile::UGpr));
      fn_.recordDefs(instr);
      builder_.emit(Opcode::MOV, {}, {total}, {instr.def()});
    }
    if (!isMasked(&instr)) return;
    instr.form = ori::Form::Machine;
    // From here on the flag marks the operations that the cubin lists for debuggers.
    instr.flags.aligned = !instr.flags.aligned && instr.opcode != Opcode::ELECT;
    fn_.reshape(instr, instr.defCount, instr.useCount - 1, 0);
    if (instr.opcode == Opcode::WARPSYNC) {
      // What is left of it is that no access moves across.
      fn_.setOpcode(instr, Opcode::NOP);
      instr.flags.awaited = true;
    } else if (instr.opcode == Opcode::BAR && instr.defCount > 0) {
      builder_.emit(Opcode::B2R, {Mod::RESULT}, {instr.def(0), instr.def(1)}, {});
      fn_.reshape(instr, 0, instr.useCount, 0);
    }
  }

  /// Collectives are slow, and their lanes are nearly always there: each run of them is tested once, and left to a
  /// cold copy only if the test fails.
  void addDetours(BlockId block) {
    if (std::ranges::none_of(fn_.blocks[block].instrs, isMasked)) return;
    const std::vector<Instr*> instrs = std::exchange(fn_.blocks[block].instrs, {});
    const llvm::SmallVector<BlockId, 2> succs = std::exchange(fn_.blocks[block].succs, {});
    BlockId current = block;
    for (auto next = instrs.begin(); next != instrs.end();) {
      if (!isMasked(*next)) {
        fn_.blocks[current].instrs.push_back(*next++);
        continue;
      }
      auto end = next + 1;
      for (auto probe = end; probe != instrs.end() && probe - end <= kMaxDetourGap; ++probe) {
        if (isMasked(*probe) && maskOf(**probe) == maskOf(**next)) {
          end = probe + 1;
        } else if (const ori::Effects effects = effectsOf(**probe);
                   effects.convergent || effects.control || effects.isVolatile) {
          break;
        }
      }
      current = addDetour(current, {next, end});
      next = end;
    }
    fn_.blocks[current].succs = succs;
    for (const BlockId succ : succs) std::ranges::replace(fn_.blocks[succ].preds, block, current);
  }

  /// Ends `before` with the test, and returns the block where the two copies of `run` join.
  BlockId addDetour(BlockId before, std::span<Instr* const> run) {
    const Block like = {.position = fn_.blocks[before].position, .cold = fn_.blocks[before].cold};
    const BlockId direct = fn_.blocks.add(like);
    const BlockId detour = fn_.blocks.add({.position = like.position, .cold = true});
    const BlockId after = fn_.blocks.add(like);
    for (const BlockId way : {detour, direct}) {
      addEdge(fn_, before, way);
      addEdge(fn_, way, after);
    }
    builder_.setLine(run.front()->line);
    builder_.appendTo(fn_.blocks[before].instrs);
    const Operand incomplete = testForAbsentLanes(run);
    builder_.emit(Opcode::BRA, {}, {}, {}).guard() = incomplete;

    // Lanes with different masks leave a collective apart.
    const Operand barrier = Operand::ofReg(kScopeBarrierCount, ori::RegFile::Barrier);
    const auto pairing = static_cast<int32_t>(detour.index() + 1);
    builder_.appendTo(fn_.blocks[detour].instrs);
    builder_.emit(Opcode::BSSY, {}, {barrier}, {}).offset = pairing;
    const Renaming slow = copyRun(run, detour);
    builder_.emit(Opcode::BSYNC, {}, {}, {barrier}).offset = pairing;
    builder_.emit(Opcode::BRA, {}, {}, {});
    builder_.appendTo(code_);
    const Renaming fast = copyRun(run, direct);
    for (Instr* instr : std::exchange(fn_.blocks[direct].instrs, {})) emitUnmasked(*instr, false);
    builder_.emit(Opcode::BRA, {}, {}, {});
    fn_.blocks[direct].instrs.swap(code_);

    builder_.appendTo(fn_.blocks[after].instrs);
    for (const Instr* instr : run) {
      for (const Operand input : instr->inputs()) {
        if (input.isValue() && slow.contains(input.bits)) --useCounts_[input.value()];
      }
    }
    for (const Instr* instr : run) {
      for (const Operand def : instr->defs()) {
        if (!def.isValue()) continue;
        fn_.values[def.value()] = {.file = def.file};
        if (useCounts_[def.value()] == 0) continue;
        builder_.emit(Opcode::MOV, {}, {def.plain()}, {slow.at(def.bits), fast.at(def.bits)}).form = ori::Form::Phi;
      }
    }
    return after;
  }

  /// The same in all lanes that run it.
  Operand testForAbsentLanes(std::span<Instr* const> run) {
    const Operand mask = maskOf(*run.front());
    const Operand active = fn_.newValue();
    builder_.emit(Opcode::VOTE, {Mod::ANY}, {active, kTrue}, {kTrue});
    if (mask.isImm()) return builder_.compare(Mod::NE, ori::Sign::Unsigned, active, mask);
    const bool exactly =
        std::ranges::any_of(run, [](const Instr* instr) { return isMasked(instr) && countsBystanders(*instr); });
    const Operand wrong =
        exactly ? builder_.compare(Mod::NE, ori::Sign::Unsigned, active, mask)
                : builder_.compare(Mod::NE, ori::Sign::Unsigned, builder_.logic(kLutA & ~kLutB, mask, active), kZero);
    const Operand anyWrong = builder_.newPredicate();
    builder_.emit(Opcode::VOTE, {Mod::ANY}, {kZero, anyWrong}, {wrong});
    return anyWrong;
  }

  using Renaming = llvm::SmallDenseMap<uint32_t, Operand, 16>;

  Renaming copyRun(std::span<Instr* const> run, BlockId into) {
    Renaming renamed;
    for (const Instr* original : run) {
      Instr* copy = fn_.newInstr(original->opcode, original->defCount, original->useCount, original->tiedCount);
      Operand* slots = copy->slots;
      *copy = *original;
      copy->slots = slots;
      std::copy(original->slots, &original->guard() + 1, slots);
      for (Operand& input : copy->inputs()) {
        if (input.isValue() && renamed.contains(input.bits)) input.retarget(renamed.at(input.bits));
      }
      for (Operand& def : copy->defs()) {
        if (def.isValue()) def.retarget(renamed[def.bits] = fn_.newValue(def.file));
      }
      fn_.recordDefs(*copy);
      fn_.blocks[into].instrs.push_back(copy);
    }
    return renamed;
  }

  ori::Function& fn_;
  const Convergence& convergence_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  ori::SlotMap<uint32_t> useCounts_;
  uint32_t reservedRegisters_ = 0;
};

}  // namespace

void arrangeMeetings(ori::Function& fn, const Convergence& convergence) { MeetingArranger(fn, convergence).run(); }

}  // namespace ptxng::warp
