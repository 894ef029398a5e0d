// Lanes that meet at different WARPSYNC.COLLECTIVEs all run the body of one of them, and then return to their own
// ends. Every body of a kind must therefore name the same registers: P0, and a few above those that were allocated.
#include <algorithm>

#include "ori/builder.h"
#include "ori/warpgroup.h"
#include "warp/meetings.h"
#include "warp/passes.h"
#include "warp/quad_fetches.h"
#include "warp/staging.h"

namespace ptxng::warp {
namespace {

using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;
using ori::Vec;

constexpr Operand kUniformScratch = Operand::ofReg(ori::kUniformScratchRegister, RegFile::UGpr);
constexpr Operand kBodyPredicate = Operand::ofReg(0, RegFile::Pred);

/// The extra registers hold the sources, the first of which the result replaces, then the mask, then what P0 held.
uint32_t sourceSlotCount(const Instr& instr) {
  return instr.opcode == Opcode::SHFL || instr.opcode == Opcode::MATCH ? 3 : 1;
}

bool usesBodyPredicate(const Instr& instr) { return instr.defCount == 2; }

bool writesOnlyUniformRegisters(const Instr& instr) {
  return instr.opcode == Opcode::REDUX || instr.opcode == Opcode::ELECT;
}

class CollectiveExpander {
 public:
  explicit CollectiveExpander(ori::Function& fn) : fn_(fn), builder_(fn, code_) {}

  void run() {
    findFreeRegisters();
    for (ori::Block& block : fn_.blocks) {
      if (std::ranges::none_of(block.instrs, needsExpansion)) continue;
      for (Instr* instr : block.instrs) {
        builder_.setLine(instr->line);
        if (instr->form == ori::Form::Masked) {
          expand(*instr);
        } else {
          append(*instr);
        }
      }
      block.instrs.swap(code_);
      code_.clear();
    }
  }

 private:
  static bool needsExpansion(const Instr* instr) {
    return instr->form == ori::Form::Masked || writesOnlyUniformRegisters(*instr);
  }

  void findFreeRegisters() {
    uint32_t needed = 0;
    for (const ori::Block& block : fn_.blocks) {
      for (const Instr* instr : block.instrs) {
        if (instr->form != ori::Form::Masked) continue;
        needed = std::max(needed, collectiveRegisterCount(*fn_.target, *instr));
        shufflesSetPredicate_ |= instr->opcode == Opcode::SHFL && usesBodyPredicate(*instr);
      }
    }
    if (needed == 0) return;
    firstFree_ = ori::kFirstScratchRegister;
    if (fn_.resources.changesRegisters) return;
    firstFree_ = fn_.resources.registerCount - target::kReservedRegisters;
    returnPair_ = (firstFree_ + needed - 2) & ~1U;
    fn_.resources.registerCount += needed;
    fn_.resources.registerLimit += needed;
  }

  Operand extra(uint32_t slot) const { return Operand::ofReg(firstFree_ + slot, RegFile::Gpr); }

  void copy(Operand to, Operand from) {
    if (to.isReg()) builder_.emit(Opcode::MOV, {}, {to.plain()}, {from});
  }

  void append(Instr& instr) {
    code_.push_back(&instr);
    if (!writesOnlyUniformRegisters(instr) || isUniform(instr.def().file)) return;
    copy(std::exchange(instr.def(), kUniformScratch), kUniformScratch);
    // Other parts of the warp use that register too, so nothing that yields may come between the two.
    instr.flags.anchored = builder_.last().flags.anchored = true;
  }

  void expand(Instr& instr) {
    const Operand mask = extra(sourceSlotCount(instr));
    const Operand savedPredicate = extra(sourceSlotCount(instr) + 1);
    const bool isBarrier = isBlockOrClusterBarrier(instr);
    if (!isBarrier) copy(mask, maskOf(instr));
    const bool gainsPredicate = instr.opcode == Opcode::SHFL && shufflesSetPredicate_ && !usesBodyPredicate(instr);
    fn_.reshape(instr, gainsPredicate ? 2 : instr.defCount, instr.useCount - 1, 0);
    if (usesBodyPredicate(instr))
      builder_.emit(Opcode::SEL, {}, {savedPredicate}, {ori::kZero, ori::imm(1), inverted(kBodyPredicate)});
    moveSourcesIn(instr);
    const Vec results(instr.defs());
    if (instr.defCount > 0) instr.def(0) = extra(0);
    if (instr.defCount > 1) instr.def(1) = kBodyPredicate;

    // The call comes much later. Whoever saves registers must see now that it writes these.
    for (uint32_t half = 0; half < 2 && !fn_.target->has(mercury::Mnemonic::ENDCOLLECTIVE); ++half)
      copy(Operand::ofReg(returnPair_ + half, RegFile::Gpr), ori::kZero);
    const size_t opening = code_.size();
    ++pairing_;
    builder_
        .emit(Opcode::WARPSYNC, {Mod::COLLECTIVE, isBarrier ? Mod::ALL : Mod::None}, {},
              {isBarrier ? Vec() : Vec(mask)})
        .offset = pairing_;
    emitBody(instr);
    builder_.emit(Opcode::ENDCOLLECTIVE, {}, {}, {}).offset =
        fn_.target->has(mercury::Mnemonic::ENDCOLLECTIVE) ? pairing_ : static_cast<int32_t>(returnPair_);
    for (size_t index = opening; index < code_.size(); ++index) code_[index]->flags.anchored = true;

    if (results.size() > 0) copy(results[0], extra(0));
    if (results.size() < 2 || results[1] == kBodyPredicate) return;
    copy(results[1], kBodyPredicate);
    builder_.emit(Opcode::ISETP, {Mod::NE, Mod::U32, Mod::AND}, {kBodyPredicate},
                  {savedPredicate, ori::kZero, ori::kTrue});
  }

  /// A pair starts at an even register.
  uint32_t firstSourceSlot(const Instr& instr) const { return instr.opcode == Opcode::MATCH ? firstFree_ % 2 : 0; }

  void moveSourcesIn(Instr& instr) {
    uint32_t slot = firstSourceSlot(instr);
    for (Operand& source : instr.uses()) {
      if (instr.opcode == Opcode::ELECT) break;
      const bool repeated = instr.opcode == Opcode::BAR && slot > 0;
      const Operand fixed = isPredicate(source.file) ? kBodyPredicate : extra(repeated ? 0 : slot++);
      Operand whole = source;
      whole.width = 1;
      if (!repeated || isPredicate(source.file)) copy(fixed, whole);
      source.invert = false;
      source.retarget(fixed);
    }
  }

  void emitBody(Instr& instr) {
    instr.form = ori::Form::Machine;
    instr.flags.aligned = instr.opcode != Opcode::ELECT;
    if (instr.opcode == Opcode::WARPSYNC) fn_.setOpcode(instr, Opcode::NOP);
    append(instr);
    if (instr.opcode != Opcode::BAR || instr.defCount == 0) return;
    builder_.emit(Opcode::B2R, {Mod::RESULT}, {instr.def(0), instr.def(1)}, {});
    fn_.reshape(instr, 0, instr.useCount, 0);
  }

  ori::Function& fn_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  uint32_t firstFree_ = 0;
  uint32_t returnPair_ = 0;
  int32_t pairing_ = 0;
  bool shufflesSetPredicate_ = false;
};

}  // namespace

uint32_t collectiveRegisterCount(const target::Target& target, const Instr& instr) {
  // Without collective regions a body becomes a routine, whose return address needs an aligned pair.
  const uint32_t forReturn = target.has(mercury::Mnemonic::ENDCOLLECTIVE) ? 0 : 3;
  return sourceSlotCount(instr) + (usesBodyPredicate(instr) ? 2 : 1) + forReturn;
}

void expandCollectives(ori::Function& fn) {
  constexpr std::array kOpcodes = {Opcode::SHFL,  Opcode::VOTE,       Opcode::MATCH,
                                   Opcode::REDUX, Opcode::ELECT,      Opcode::WARPSYNC,
                                   Opcode::BAR,   Opcode::CGABAR_ARV, Opcode::CGABAR_WAIT};
  if (std::ranges::any_of(kOpcodes, [&](Opcode opcode) { return fn.mayContain(opcode); })) CollectiveExpander(fn).run();
  expandQuadFetches(fn);
  expandStaging(fn);
}

}  // namespace ptxng::warp
