// What is known of NaNs and zeros. Every rule gives the same bits for every input.
#include <algorithm>
#include "opt/passes.h"
#include "ori/builder.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

bool isConstantNan(Operand source) { return source.isImm() && (source.bits & 0x7fffffff) > 0x7f800000; }

bool isNeverNan(const ori::Function& fn, Operand source) {
  const Instr* def = fn.defOf(source);
  return source.isImm() ? !isConstantNan(source) : def != nullptr && def->is(Opcode::I2FP) && !def->isGuarded();
}

std::optional<bool> knownOutcome(const ori::Function& fn, const Instr& test) {
  constexpr std::array kTrueForNan = {Mod::EQU, Mod::NEU, Mod::LTU, Mod::LEU, Mod::GTU, Mod::GEU, Mod::NaN};
  if (test.defCount != 1 || !test.mods.has(Mod::AND) || !test.use(2).is(1)) return std::nullopt;
  if (isConstantNan(test.use(0)) || isConstantNan(test.use(1)))
    return std::ranges::any_of(kTrueForNan, [&](Mod relation) { return test.mods.has(relation); });
  if ((test.mods.has(Mod::NaN) || test.mods.has(Mod::NUM)) && isNeverNan(fn, test.use(0)) &&
      isNeverNan(fn, test.use(1)))
    return test.mods.has(Mod::NUM);
  return std::nullopt;
}

}  // namespace

void foldNansAndZeros(ori::Function& fn) {
  if (!fn.mayContain(Opcode::FSETP) && !fn.mayContain(Opcode::FFMA)) return;
  std::vector<Instr*> unused;
  ori::Builder builder(fn, unused);
  for (const ori::Block& block : fn.blocks) {
    for (Instr* instr : block.instrs) {
      // Adding +0 would change a product of -0, and rounding down would do so for -0 and +0.
      if (instr->is(Opcode::FFMA) && (instr->use(2) == -ori::kZero || instr->use(2).is(0x80000000)) &&
          instr->mods.without(Mod::FTZ).empty()) {
        builder.rewrite(*instr, Opcode::FMUL, instr->mods, {instr->use(0), instr->use(1)});
        instr->flags.contractible = false;
        fn.chores.simplify = true;
      } else if (instr->is(Opcode::FSETP) && !instr->isGuarded()) {
        if (const std::optional<bool> outcome = knownOutcome(fn, *instr)) {
          builder.rewrite(*instr, Opcode::MOV, {}, {ori::boolean(*outcome)});
          fn.chores.simplify = true;
        }
      }
    }
  }
}

}  // namespace ptxng::opt
