// Turns the `.ABI` instructions of allocated code into machine code. The allocator only prefers the right registers:
// whatever it chose, arguments are copied into place here, and live registers that a callee may change are saved.
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <bit>

#include "emit/passes.h"
#include "emit/saved_registers.h"
#include "ori/abi.h"
#include "ori/tensor_memory.h"
#include "support/diagnostics.h"

namespace ptxng::emit {
namespace {

namespace abi = ori::abi;
using ori::BlockId;
using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;

/// What the barriers of src/warp become. Outer scopes come first, and the last one never spans a call.
constexpr std::array<uint32_t, 12> kBarriersAroundCalls = {6, 7, 8, 9, 10, 11, 0, 1, 2, 3, 4, 5};
constexpr std::array<uint32_t, 12> kBarriersOfLeaves = {0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 11, 5};
/// For an indirect call's target, if the arguments leave no pair free.
constexpr uint32_t kSpareTargetPair = 16;
/// A caller from ptxas may keep values in the high uniform registers, so our scratch ones move down by this much.
constexpr uint32_t kUniformScratchShift = 32;

struct ArgumentCopy {
  Operand to;
  Operand from;
};

void stepBackwards(RegisterSet& live, const Instr& instr) {
  if (!instr.isGuarded()) {
    for (const Operand def : instr.defs()) live.set(def, false);
  }
  for (const Operand input : instr.inputs()) live.set(input);
}

IdMap<BlockId, RegisterSet> findLiveAtEnds(const ori::Function& fn) {
  IdMap<BlockId, RegisterSet> atEnd(fn.blocks.size());
  IdMap<BlockId, uint8_t> pending(fn.blocks.size(), 1);
  for (bool again = true; std::exchange(again, false);) {
    for (size_t index = fn.blocks.size(); index-- > 0;) {
      const BlockId id(index);
      if (std::exchange(pending[id], 0) == 0) continue;
      RegisterSet live = atEnd[id];
      for (const Instr* instr : llvm::reverse(fn.blocks[id].instrs)) stepBackwards(live, *instr);
      for (const BlockId pred : fn.blocks[id].preds) {
        if (!atEnd[pred].add(live)) continue;
        pending[pred] = 1;
        again |= pred >= id;
      }
    }
  }
  return atEnd;
}

void renameFixedRegisters(ori::Function& fn) {
  const bool calls = fn.mayContain(Opcode::CALL);
  const bool exported = fn.options.relocatable && !fn.isKernel;
  const auto rename = [&](Operand& slot) {
    if (slot.file == RegFile::Barrier && slot.bits != abi::kQuadBarrier && fn.takesPartInCalls()) {
      slot.bits = (calls ? kBarriersAroundCalls : kBarriersOfLeaves).at(slot.bits);
    } else if (slot.plain() == ori::stackPointer() && fn.resources.hasAlloca) {
      slot.bits = abi::kFramePointer;
    } else if (slot.file == RegFile::UGpr && slot.bits / 2 == ori::kDescriptorRegister / 2) {
      slot.bits = descriptorRegisterOf(fn) + slot.bits % 2;
    } else if (slot.file == RegFile::UGpr && exported && slot.bits > abi::kPreservedDescriptor + 1) {
      slot.bits -= kUniformScratchShift;
    }
  };
  for (const ori::Block& block : fn.blocks) {
    for (Instr* instr : block.instrs) {
      for (Operand& slot : std::span(instr->slots, instr->defCount + instr->useCount)) {
        if (slot.isReg()) rename(slot);
      }
    }
  }
}

class CallExpander {
 public:
  explicit CallExpander(ori::Function& fn)
      : fn_(fn),
        builder_(fn, code_),
        saves_(builder_, fn.resources.hasAlloca ? gpr(abi::kFramePointer) : ori::stackPointer()) {}

  void run() {
    const IdMap<BlockId, RegisterSet> atEnd = findLiveAtEnds(fn_);
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      std::vector<Instr*>& instrs = fn_.blocks[BlockId(index)].instrs;
      RegisterSet live = atEnd[BlockId(index)];
      for (const Instr* instr : llvm::reverse(instrs)) {
        if (instr->opcode == Opcode::CALL) liveAfterCalls_.push_back(live);
        stepBackwards(live, *instr);
      }
      for (Instr* instr : instrs) expand(*instr);
      instrs.swap(code_);
      code_.clear();
    }
  }

 private:
  void expand(Instr& instr) {
    builder_.setLine(instr.line);
    if (instr.opcode == Opcode::CALL) {
      expandCall(instr, liveAfterCalls_.pop_back_val());
    } else if (instr.opcode == Opcode::RET) {
      for (uint32_t slot = 0; slot < instr.useCount; ++slot) addCopy(gpr(abi::kFirstArgument + slot), instr.use(slot));
      emitCopies();
      builder_.emit(Opcode::RET, {fn_.options.relocatable ? Mod::ABS : Mod::REL, Mod::NODEC}, {},
                    {pairAt(abi::kReturnAddress)});
    } else if (instr.form == ori::Form::Abi) {
      if (!code_.empty()) throw CompileError(instr.line, "Internal error: code precedes the arguments' arrival");
      fn_.resources.needsCallerStack = (instr.offset >> abi::kCallerStack & 1) != 0;
      forEachArgument(instr, instr.defs(), [&](Operand reg, Operand def) { addCopy(def, reg); });
      emitCopies();
    } else if (instr.opcode == Opcode::GETLMEMBASE) {
      builder_.emit(Opcode::MOV, {}, {instr.def()}, {ori::stackPointer()}).flags.anchored = true;
    } else if (instr.opcode == Opcode::SETLMEMBASE) {
      builder_.emit(Opcode::MOV, {}, {ori::stackPointer()}, {instr.use(0)}).flags.anchored = true;
    } else {
      code_.push_back(&instr);
    }
  }

  static ori::Vec pairAt(uint32_t first) { return {gpr(first), gpr(first + 1)}; }

  template <typename Visit>
  static void forEachArgument(const Instr& instr, std::span<const Operand> slots, Visit visit) {
    auto rest = static_cast<uint32_t>(instr.offset);
    for (const Operand slot : slots) {
      visit(gpr(std::countr_zero(rest)), slot);
      rest &= rest - 1;
    }
  }

  static uint32_t chooseTargetPair(const Instr& call) {
    const auto isFree = [&](uint32_t first) { return first < kSpareTargetPair && (call.offset >> first & 3) == 0; };
    const Operand present = call.use(0);
    if (present.isReg() && present.bits >= abi::kFirstArgument && isFree(present.bits & ~1U)) return present.bits & ~1U;
    uint32_t first = abi::kFirstArgument;
    while (first < kSpareTargetPair && !isFree(first)) first += 2;
    return first;
  }

  void expandCall(const Instr& call, RegisterSet live) {
    const bool indirect = (call.offset & abi::kIndirect) != 0;
    const uint32_t target = indirect ? chooseTargetPair(call) : 0;
    for (const Operand def : call.defs()) live.set(def, false);
    requireNoUniforms(call, live);
    const std::vector<Operand> general = live.members(
        RegFile::Gpr, [&](uint32_t reg) { return !abi::isPreserved(reg) || (indirect && reg / 2 == target / 2); });
    std::vector<Operand> others = live.members(RegFile::Pred, [](uint32_t) { return true; });
    llvm::append_range(others,
                       live.members(RegFile::Barrier, [](uint32_t reg) { return reg < abi::kFirstPreservedBarrier; }));

    for (const Operand reg : general) saves_.save(reg);
    forEachArgument(call, call.uses().subspan(abi::kTargetSlots), [&](Operand reg, Operand use) { addCopy(reg, use); });
    for (uint32_t half = 0; indirect && half < abi::kTargetSlots; ++half) addCopy(gpr(target + half), call.use(half));
    emitCopies();
    for (const Operand reg : others) saves_.save(reg);
    emitTransfer(call, indirect ? pairAt(target) : ori::Vec(), live);
    for (const Operand reg : others) saves_.restore(reg);
    for (uint32_t slot = 0; slot < call.defCount; ++slot) addCopy(call.def(slot), gpr(abi::kFirstArgument + slot));
    emitCopies();
    for (const Operand reg : general) saves_.restore(reg);
  }

  void requireNoUniforms(const Instr& call, const RegisterSet& live) const {
    // A guarded copy makes a staging register look live above it, but each is written just before it is read.
    const bool renamed = fn_.options.relocatable && !fn_.isKernel;
    const uint32_t firstStaged = ori::kFirstStagingRegister - (renamed ? kUniformScratchShift : 0);
    const auto isOwn = [&](uint32_t reg) {
      const bool staged = fn_.resources.stagesUniforms && reg - firstStaged < ori::kProductStagingRegisterCount;
      return !staged && reg / 2 != descriptorRegisterOf(fn_) / 2;
    };
    if (live.members(RegFile::UGpr, isOwn).empty() && live.members(RegFile::UPred, isOwn).empty()) return;
    throw CompileError(call.line, "ptxas-ng cannot keep a uniform register across a call yet");
  }

  void loadAbsoluteReturnAddress() {
    const ori::Vec pair = pairAt(abi::kReturnAddress);
    builder_.emit(Opcode::LEPC, {}, {pair}, {});
    if (fn_.target->has(target::Feature::RelativeCounter)) return;
    // The callee may change any predicate, so none is live.
    const Operand carry = Operand::ofReg(0, RegFile::Pred);
    builder_.emit(Opcode::IADD3, {}, {pair.low(), carry}, {pair.low(), ori::imm(1), ori::kZero}).offset =
        abi::kToReturnAddress;
    builder_.emit(Opcode::IADD3, {Mod::X}, {pair.high()}, {pair.high(), ori::kZero, ori::kZero, carry, ori::kFalse});
  }

  void emitTransfer(const Instr& call, const ori::Vec& target, const RegisterSet& live) {
    const bool isService = call.mods.has(Mod::ABS) && !fn_.options.relocatable;
    // Lanes with different targets come back apart.
    Operand barrier;
    for (uint32_t number = kBarriersAroundCalls.size(); number-- > abi::kFirstPreservedBarrier;) {
      const Operand candidate = Operand::ofReg(number, RegFile::Barrier);
      if (target.size() != 0 && !isService && !live.has(candidate)) barrier = candidate;
    }
    if (barrier.isReg()) builder_.emit(Opcode::BSSY, {}, {barrier}, {}).offset = --pairing_;
    if (isService || (fn_.options.relocatable && fn_.options.positionIndependent)) {
      loadAbsoluteReturnAddress();
    } else {
      for (const uint32_t half : {0, 1}) {
        builder_.relocated(half == 0 ? abi::kLow32 : abi::kHigh32, {ori::Symbol::Kind::Self});
        builder_.last().def() = gpr(abi::kReturnAddress + half);
      }
    }
    builder_.emit(Opcode::CALL, call.mods, {}, {target}).offset =
        target.size() == 0 ? static_cast<int32_t>(call.use(0).bits) : call.offset & abi::kService;
    if (barrier.isReg()) builder_.emit(Opcode::BSYNC, {}, {}, {barrier}).offset = pairing_;
  }

  void addCopy(Operand to, Operand from) {
    if (to.isReg() && to != from) copies_.push_back({to, from});
  }

  /// As if all at once.
  void emitCopies() {
    while (!copies_.empty()) {
      const auto ready = std::ranges::find_if(copies_, [&](const ArgumentCopy& copy) {
        return copy.to == copy.from || std::ranges::find(copies_, copy.to, &ArgumentCopy::from) == copies_.end();
      });
      if (ready != copies_.end()) {
        builder_.emit(Opcode::MOV, {}, {ready->to}, {ready->from});
        copies_.erase(ready);
        continue;
      }
      // Only cycles remain, in which each register has one reader.
      const auto [to, from] = copies_.back();
      copies_.pop_back();
      for (const Operand result : {to, from, to}) {
        builder_.emit(Opcode::LOP3, {}, {result}, {to, from, ori::kZero, ori::imm(ori::kLutA ^ ori::kLutB)});
      }
      std::ranges::find(copies_, to, &ArgumentCopy::from)->from = from;
    }
  }

  ori::Function& fn_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  SaveArea saves_;
  llvm::SmallVector<RegisterSet, 0> liveAfterCalls_;  ///< Of the block, last first.
  std::vector<ArgumentCopy> copies_;
  int32_t pairing_ = 0;
};

}  // namespace

uint32_t descriptorRegisterOf(const ori::Function& fn) {
  const bool loadedByKernel = fn.isKernel || !fn.options.relocatable;
  return fn.takesPartInCalls() && loadedByKernel ? abi::kPreservedDescriptor : ori::kDescriptorRegister;
}

void expandCalls(ori::Function& fn) {
  if (!fn.takesPartInCalls() && !fn.resources.hasAlloca) return;
  renameFixedRegisters(fn);
  CallExpander(fn).run();
}

}  // namespace ptxng::emit
