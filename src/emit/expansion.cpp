#include <vector>

#include "emit/passes.h"
#include "ori/builder.h"
#include "ori/operand_rules.h"

namespace ptxng::emit {
namespace {

using ori::imm;
using ori::Instr;
using ori::kTrue;
using ori::kZero;
using ori::Opcode;
using ori::Operand;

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

/// A move from a bank takes a fixed and short time.
void moveFromBanks(ori::Function& fn) {
  std::vector<Instr*> code;
  ori::Builder builder(fn, code);
  for (ori::Block& block : fn.blocks) {
    for (Instr* instr : block.instrs) {
      if (!instr->is(Opcode::LDC) || !loadsWholeWords(*instr)) {
        code.push_back(instr);
        continue;
      }
      builder.setLine(instr->line);
      for (uint32_t word = 0; word < instr->defCount; ++word) {
        builder.emit(Opcode::MOV, {}, {instr->def(word).plain()}, {bankWord(*instr, word)}).guard() = instr->guard();
      }
    }
    block.instrs.swap(code);
    code.clear();
  }
}

void useComparingReductions(ori::Function& fn) {
  using ori::Mod;
  for (const ori::Block& block : fn.blocks) {
    for (Instr* instr : block.instrs) {
      if (instr->is(Opcode::REDUX) &&
          (instr->mods.has(Mod::MIN) || instr->mods.has(Mod::MAX) || instr->mods.has(Mod::F32)))
        fn.setOpcode(*instr, Opcode::CREDUX);
    }
  }
}

}  // namespace

void expandCopiesAndPrologue(ori::Function& fn) {
  expandCalls(fn);
  std::vector<Instr*> unused;
  ori::Builder builder(fn, unused);
  for (ori::Block& block : fn.blocks) {
    std::erase_if(block.instrs,
                  [](const Instr* instr) { return instr->is(Opcode::MOV) && instr->def() == instr->use(0); });
    for (Instr* instr : block.instrs) {
      if (instr->is(Opcode::MOV)) expandCopy(builder, *instr);
    }
  }
  buildFrame(fn);
  if (fn.target->has(target::Feature::BankOperands)) moveFromBanks(fn);
  if (fn.mayContain(Opcode::REDUX) && fn.target->has(mercury::Mnemonic::CREDUX)) useComparingReductions(fn);
}

}  // namespace ptxng::emit
