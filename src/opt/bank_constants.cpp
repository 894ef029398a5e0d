// A double with bits in its low word fits no instruction. Two moves build it, where one load from a bank would do.
#include <algorithm>
#include "opt/passes.h"
#include "ori/builder.h"
#include "ori/knobs.h"

namespace ptxng::opt {

void moveConstantsToBank(ori::Function& fn) {
  constexpr size_t kBankWords = 0x10000 / 4;
  // The driver puts the tables of callees behind the kernel's.
  if (fn.knobs().bankConstants == 0 || fn.takesPartInCalls() || fn.options.relocatable ||
      fn.options.avoidsJumpTableBank)
    return;
  size_t first = fn.resources.firstTableByte / 4;
  for (const ori::JumpTable& table : fn.jumpTables)
    first = std::max(first, table.bankOffset / 4 + table.successors.size());
  first += first % 2;
  const size_t end = std::min(first + size_t{2} * fn.knobs().bankConstants, kBankWords);
  std::vector<uint32_t>& bank = fn.code.jumpTables;
  std::vector<ori::Instr*> code;
  ori::Builder builder(fn, code);
  const auto load = [&](std::span<ori::Operand> pair) {
    if (pair.size() != 2 || !pair[0].isImm() || !pair[1].isImm() || pair[0].bits == 0) return;
    size_t word = first;
    while (word < bank.size() && (bank[word] != pair[0].bits || bank[word + 1] != pair[1].bits)) word += 2;
    if (word >= end) return;
    bank.resize(std::max(bank.size(), word + 2));
    const ori::Vec loaded = builder.loadConstant(target::kJumpTableBank, 4 * word, 2);
    for (const size_t half : {0, 1}) {
      bank[word + half] = pair[half].bits;
      pair[half].retarget(loaded[half]);
    }
  };
  for (ori::Block& block : fn.blocks) {
    code.clear();
    for (ori::Instr* instr : block.instrs) {
      builder.setLine(instr->line);
      if (traits(instr->opcode).number == ori::Number::F64) forEachOperand(instr->uses(), load);
      code.push_back(instr);
    }
    block.instrs = code;
  }
}

}  // namespace ptxng::opt
