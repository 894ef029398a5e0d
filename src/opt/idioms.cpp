// Pairs of PTX instructions that spell one of the machine's.
#include "opt/evaluate.h"
#include "opt/passes.h"
#include "ori/builder.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

/// `a < b ? a : b` and its mirror images.
std::optional<Operand> asMinimumOrMaximum(ori::Builder& builder, const Instr& choice) {
  const Instr* test = builder.fn().defOf(choice.use(2));
  if (test == nullptr || !test->is(Opcode::ISETP) || test->isGuarded() || test->defCount != 1 ||
      test->mods.has(Mod::EX) || !test->mods.has(Mod::AND) || !test->use(2).is(1))
    return std::nullopt;
  const bool less = test->mods.has(Mod::LT) || test->mods.has(Mod::LE);
  const bool inOrder = choice.use(0) == test->use(0) && choice.use(1) == test->use(1);
  if (!less && !test->mods.has(Mod::GT) && !test->mods.has(Mod::GE)) return std::nullopt;
  if (!inOrder && (choice.use(0) != test->use(1) || choice.use(1) != test->use(0))) return std::nullopt;
  const ori::Sign sign = test->mods.has(Mod::U32) ? ori::Sign::Unsigned : ori::Sign::Signed;
  return (less == inOrder) != choice.use(2).invert ? builder.minimum(sign, test->use(0), test->use(1))
                                                   : builder.maximum(sign, test->use(0), test->use(1));
}

/// `a << k | b >> (32 - k)`, of which a rotation is one case.
std::optional<Operand> asFunnelShift(ori::Builder& builder, const Instr& logic) {
  if (!logic.use(3).is(ori::kLutA | ori::kLutB) || logic.use(0).invert || logic.use(1).invert) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Instr* left = builder.fn().defOf(logic.use(side));
    const Instr* right = builder.fn().defOf(logic.use(1 - side));
    if (left != nullptr && right != nullptr && isLeftShift(*left) && isRightShift(*right) &&
        right->mods.has(Mod::U32) && left->use(1).bits + right->use(1).bits == 32)
      return builder.op(Opcode::SHF, {Mod::L, Mod::W, Mod::U32, Mod::HI}, {right->use(2), left->use(1), left->use(0)});
  }
  return std::nullopt;
}

}  // namespace

void recognizeIdioms(ori::Function& fn) {
  std::vector<Instr*> made;
  ori::Builder builder(fn, made);
  for (ori::Block& block : fn.blocks) {
    for (Instr*& instr : block.instrs) {
      if ((!instr->is(Opcode::SEL) && !instr->is(Opcode::LOP3)) || instr->defCount != 1 || instr->isGuarded()) continue;
      builder.setLine(instr->line);
      if (!(instr->opcode == Opcode::SEL ? asMinimumOrMaximum(builder, *instr) : asFunnelShift(builder, *instr)))
        continue;
      builder.last().def() = instr->def();
      instr = &builder.last();
      fn.recordDefs(*instr);
    }
  }
}

}  // namespace ptxng::opt
