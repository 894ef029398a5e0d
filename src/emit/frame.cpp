// The prologue of a kernel, and the prologue and epilogue of a device function.
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "emit/passes.h"
#include "emit/saved_registers.h"
#include "ori/abi.h"

namespace ptxng::emit {
namespace {

namespace abi = ori::abi;
using ori::imm;
using ori::Instr;
using ori::kZero;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;
using Rule = cubin::FrameRule::Kind;

/// What the driver's initial stack pointer is known to be a multiple of.
constexpr uint32_t kInitialStackAlignment = 16;

class FrameBuilder {
 public:
  explicit FrameBuilder(ori::Function& fn)
      : fn_(fn),
        resources_(fn.resources),
        builder_(fn, code_),
        saves_(builder_, stack_),
        descriptor_(Operand::ofReg(descriptorRegisterOf(fn), RegFile::UGpr)),
        givenAlignment_(fn.isKernel ? kInitialStackAlignment : abi::kStackAlignment) {}

  void run() {
    std::vector<Instr*>& entry = fn_.blocks[ori::BlockId(0)].instrs;
    if (!fn_.isKernel && fn_.options.relocatable && fn_.target->hasDescriptor()) reloadDescriptor();
    if (!fn_.isKernel) planSaves();
    resources_.frameBytes = static_cast<uint32_t>(llvm::alignTo(resources_.frameBytes, resources_.frameAlignment));
    fn_.debug.frameTop = resources_.frameBytes;
    builder_.setLine(fn_.debug.line != 0 ? fn_.debug.line : entry.front()->line);
    emitPrologue();
    for (ori::FrameStep& step : fn_.debug.frameSteps) step.inPrologue = true;
    entry.insert(entry.begin(), code_.begin(), code_.end());
    for (ori::Block& block : fn_.blocks) {
      if (block.terminator().opcode != Opcode::RET) continue;
      code_.clear();
      builder_.setLine(block.terminator().line);
      emitEpilogue();
      block.instrs.insert(block.instrs.end() - 1, code_.begin(), code_.end());
    }
    if (realigns()) resources_.frameBytes += resources_.frameAlignment - givenAlignment_;
    if (fn_.takesPartInCalls() || resources_.hasAlloca) countRegisters();
  }

 private:
  bool realigns() const { return resources_.frameBytes != 0 && resources_.frameAlignment > givenAlignment_; }
  bool readsDescriptor(const Instr* instr) const {
    return std::ranges::find(instr->uses(), descriptor_, &Operand::plain) != instr->uses().end();
  }

  void moveStack(uint32_t bytes) {
    if (fn_.target->has(target::Feature::MultiplierSums)) {
      builder_.emit(Opcode::VIADD, {}, {stack_}, {stack_, imm(bytes)});
    } else {
      builder_.emit(Opcode::IADD3, {}, {stack_}, {stack_, imm(bytes), kZero});
    }
  }

  void loadDescriptor() {
    const ori::Vec pair = {descriptor_, Operand::ofReg(descriptor_.bits + 1, RegFile::UGpr)};
    builder_.emit(Opcode::ULDC, {ori::Mod::N64}, {pair}, {imm(target::kParameterBank), kZero}).offset =
        static_cast<int32_t>(fn_.target->constants.globalDescriptor);
  }

  /// Other objects' code uses the same register for other things, and may run whenever the warp can switch paths.
  void reloadDescriptor() {
    for (ori::Block& block : fn_.blocks) {
      bool loaded = false;
      for (Instr* instr : block.instrs) {
        builder_.setLine(instr->line);
        if (readsDescriptor(instr) && !std::exchange(loaded, true)) {
          loadDescriptor();
          builder_.last().flags.anchored = true;
        }
        code_.push_back(instr);
        const ori::Effects effects = effectsOf(*instr);
        if (effects.control || effects.convergent || (effects.isVolatile && !effects.mayFault)) loaded = false;
      }
      block.instrs = std::exchange(code_, {});
    }
  }

  /// A barrier that waits in a preserved register comes back without a load before it. Only the low ones are free:
  /// no kernel gains by declaring fewer.
  void holdBarriersInRegisters(const RegisterSet& written) {
    constexpr uint32_t kFirstHolder = 16;
    const uint32_t end = fn_.target->minRegisterLimit - target::kReservedRegisters;
    for (uint32_t reg = kFirstHolder;
         reg < std::min(end, resources_.registerLimit - target::kReservedRegisters) && !barriers_.empty(); ++reg) {
      if (!abi::isPreserved(reg) || written.has(gpr(reg))) continue;
      held_.emplace_back(barriers_.back(), general_.emplace_back(gpr(reg)));
      barriers_.pop_back();
    }
  }

  void planSaves() {
    RegisterSet written;
    bool returns = false;
    for (const ori::Block& block : fn_.blocks) {
      returns |= block.terminator().opcode == Opcode::RET;
      for (const Instr* instr : block.instrs) {
        for (const Operand def : instr->defs()) written.set(def);
      }
    }
    if (resources_.hasAlloca) written.set(gpr(abi::kFramePointer));
    if (returns || fn_.options.debug) {
      general_ = written.members(RegFile::Gpr, [](uint32_t reg) {
        return reg != target::kStackPointer && (abi::isPreserved(reg) || reg / 2 == abi::kReturnAddress / 2);
      });
      barriers_ = written.members(RegFile::Barrier, [](uint32_t reg) {
        return reg >= abi::kFirstPreservedBarrier && reg != abi::kQuadBarrier;
      });
    }
    holdBarriersInRegisters(written);
    for (const Operand reg : llvm::concat<Operand>(general_, barriers_)) saves_.placeOf(reg);
    if (realigns()) saves_.placeOf(callerStack_);
  }

  /// Tells the unwinder what the last instruction did.
  void note(Rule kind, Operand reg, uint32_t value = 0) {
    if (reg.file != RegFile::Gpr) return;
    fn_.debug.frameSteps.push_back({&builder_.last(), {0, kind, static_cast<uint8_t>(reg.bits), value}});
  }
  uint32_t depthOf(Operand saved) { return fn_.debug.frameTop - saves_.placeOf(saved); }

  void emitPrologue() {
    if (fn_.isKernel) {
      builder_.emit(Opcode::LDC, {}, {stack_}, {imm(target::kParameterBank), kZero}).offset =
          static_cast<int32_t>(fn_.target->constants.stackPointer);
      const auto needsIt = [&](const ori::Block& block) {
        return llvm::any_of(block.instrs, [&](const Instr* instr) { return readsDescriptor(instr); });
      };
      if (fn_.target->hasDescriptor() && (fn_.mayContain(Opcode::CALL) || llvm::any_of(fn_.blocks, needsIt)))
        loadDescriptor();
    } else if (realigns() || resources_.needsCallerStack) {
      builder_.emit(Opcode::MOV, {}, {callerStack_}, {stack_});
    }
    if (resources_.frameBytes != 0) {
      moveStack(0 - resources_.frameBytes);
      note(Rule::FindsFrame, stack_, resources_.frameBytes);
    }
    if (realigns()) {
      builder_.emit(Opcode::LOP3, {}, {stack_},
                    {stack_, imm(0 - resources_.frameAlignment), kZero, imm(ori::kLutA & ori::kLutB)});
    }
    if (realigns() && !fn_.isKernel) {
      note(Rule::Copied, stack_, abi::kCallerStack);
      saves_.save(callerStack_);
      note(Rule::Saved, stack_, depthOf(callerStack_));
    }
    for (const Operand reg : llvm::concat<Operand>(general_, barriers_)) {
      saves_.save(reg);
      note(Rule::Saved, reg, depthOf(reg));
    }
    for (const auto& [barrier, holder] : held_) builder_.emit(Opcode::BMOV, {ori::Mod::CLEAR}, {holder}, {barrier});
    if (resources_.hasAlloca) {
      builder_.emit(Opcode::MOV, {}, {gpr(abi::kFramePointer)}, {stack_});
      note(Rule::FindsFrame, gpr(abi::kFramePointer), resources_.frameBytes);
    }
  }

  void emitEpilogue() {
    if (resources_.hasAlloca) {
      builder_.emit(Opcode::MOV, {}, {stack_}, {gpr(abi::kFramePointer)});
      note(Rule::FindsFrame, stack_, resources_.frameBytes);
    }
    for (const auto& [barrier, holder] : held_) builder_.emit(Opcode::BMOV, {}, {barrier}, {holder});
    for (const Operand reg : llvm::concat<Operand>(barriers_, general_)) {
      saves_.restore(reg);
      note(Rule::Restored, reg);
    }
    if (realigns()) {
      saves_.restore(callerStack_);
      builder_.emit(Opcode::MOV, {}, {stack_}, {callerStack_});
      note(Rule::Restored, stack_);
    } else if (resources_.frameBytes != 0) {
      moveStack(resources_.frameBytes);
    }
    if (resources_.frameBytes != 0) note(Rule::FindsFrame, stack_);
  }

  void countRegisters() {
    uint32_t& count = resources_.registerCount;
    for (const ori::Block& block : fn_.blocks) {
      for (const Instr* instr : block.instrs) {
        for (const Operand slot : std::span(instr->slots, instr->defCount + instr->useCount)) {
          if (slot.isReg() && slot.file == RegFile::Gpr)
            count = std::max(count, slot.bits + 1 + target::kReservedRegisters);
        }
      }
    }
  }

  const Operand stack_ = ori::stackPointer();
  const Operand callerStack_ = gpr(abi::kCallerStack);
  ori::Function& fn_;
  ori::Resources& resources_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  SaveArea saves_;
  Operand descriptor_;
  uint32_t givenAlignment_;
  std::vector<Operand> general_;
  std::vector<Operand> barriers_;
  std::vector<std::pair<Operand, Operand>> held_;  ///< Barriers, each with the general register that keeps it.
};

}  // namespace

void buildFrame(ori::Function& fn) { FrameBuilder(fn).run(); }

}  // namespace ptxng::emit
