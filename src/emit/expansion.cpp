#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "emit/passes.h"
#include "ori/builder.h"

namespace ptxng::emit {
namespace {

using ori::imm;
using ori::Instr;
using ori::kTrue;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

/// What the driver's initial stack pointer is known to be a multiple of.
constexpr uint32_t kInitialStackAlignment = 16;

void expandCopy(ori::Builder& builder, Instr& copy) {
  const Operand source = copy.use(0);
  if (isPredicate(copy.def().file)) {
    // Only the third source can be a uniform predicate.
    const Opcode opcode = isUniform(copy.def().file) ? Opcode::UPLOP3 : Opcode::PLOP3;
    const bool complement = source.invert || source.is(0);
    builder.rewrite(copy, opcode, {},
                    {kTrue, kTrue, source.isImm() ? kTrue : source.plain(), imm(complement ? 0x40 : 0x80), kZero});
  } else if (isUniform(copy.def().file)) {
    builder.fn().setOpcode(copy, source.isImm() || isUniform(source.file) ? Opcode::UMOV : Opcode::R2UR);
  }
}

void emitPrologue(ori::Builder& builder, bool needsDescriptor) {
  ori::Resources& resources = builder.fn().resources;
  const target::ConstantBankLayout& constants = builder.fn().target->constants;
  const Operand stack = ori::stackPointer();
  builder.emit(Opcode::LDC, {}, {stack}, {imm(target::kParameterBank), kZero}).offset =
      static_cast<int32_t>(constants.stackPointer);
  if (needsDescriptor) {
    builder.emit(Opcode::ULDC, {Mod::N64}, {ori::globalDescriptor()}, {imm(target::kParameterBank), kZero}).offset =
        static_cast<int32_t>(constants.globalDescriptor);
  }
  if (resources.frameBytes == 0) return;
  resources.frameBytes = static_cast<uint32_t>(llvm::alignTo(resources.frameBytes, resources.frameAlignment));
  builder.emit(Opcode::VIADD, {}, {stack}, {stack, imm(0 - resources.frameBytes)});
  if (resources.frameAlignment <= kInitialStackAlignment) return;
  builder.emit(Opcode::LOP3, {}, {stack},
               {stack, imm(0 - resources.frameAlignment), kZero, imm(ori::kLutA & ori::kLutB)});
  resources.frameBytes += resources.frameAlignment - kInitialStackAlignment;
}

}  // namespace

void expandCopiesAndPrologue(ori::Function& fn) {
  std::vector<Instr*> prologue;
  ori::Builder builder(fn, prologue);
  const Operand descriptor = ori::globalDescriptor().low();
  bool needsDescriptor = false;
  for (ori::Block& block : fn.blocks) {
    std::erase_if(block.instrs,
                  [](const Instr* instr) { return instr->is(Opcode::MOV) && instr->def() == instr->use(0); });
    for (Instr* instr : block.instrs) {
      if (instr->is(Opcode::MOV)) expandCopy(builder, *instr);
      needsDescriptor =
          needsDescriptor || std::ranges::find(instr->uses(), descriptor, &Operand::plain) != instr->uses().end();
    }
  }
  std::vector<Instr*>& entry = fn.blocks[ori::BlockId(0)].instrs;
  builder.setLine(entry.front()->line);
  emitPrologue(builder, needsDescriptor);
  entry.insert(entry.begin(), prologue.begin(), prologue.end());
}

}  // namespace ptxng::emit
