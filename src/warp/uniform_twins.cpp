#include "warp/uniform_twins.h"

#include <algorithm>
#include <array>

namespace ptxng::warp {

using ori::Mod;
using ori::Opcode;

std::optional<Opcode> uniformTwin(const ori::Instr& instr) {
  using enum Opcode;
  constexpr auto kTwins = std::to_array<std::pair<Opcode, Opcode>>({{LDC, ULDC},
                                                                    {S2R, S2UR},
                                                                    {CVTA, UCVTA},
                                                                    {IADD3, UIADD3},
                                                                    {IMAD, UIMAD},
                                                                    {IMAD_WIDE, UIMAD},
                                                                    {LEA, ULEA},
                                                                    {LOP3, ULOP3},
                                                                    {SHF, USHF},
                                                                    {ISETP, UISETP},
                                                                    {SEL, USEL}});
  const auto* row = std::ranges::find(kTwins, instr.opcode, &std::pair<Opcode, Opcode>::first);
  if (row == kTwins.end() || instr.form != ori::Form::Machine) return std::nullopt;
  if (instr.isGuarded() && (instr.opcode != IADD3 || instr.defCount != 1)) return std::nullopt;
  if (instr.opcode == LDC && (!instr.use(1).is(0) || instr.mods.has(Mod::S16))) return std::nullopt;
  if (instr.opcode == IMAD && (instr.mods.has(Mod::HI) || instr.mods.has(Mod::X))) return std::nullopt;
  if ((instr.opcode == LOP3 || instr.opcode == ISETP) && instr.defCount > 1) return std::nullopt;
  return row->second;
}

bool isSeenOnUniformUnit(const target::Target& target, const ori::Instr& instr) {
  const bool hasRareForms = target.has(target::Feature::RareUniformForms);
  if (instr.opcode == Opcode::UIADD3 && instr.use(2).negate) return target.has(target::Feature::NegatedUniformAddends);
  if (instr.opcode == Opcode::UIADD3 && instr.use(0).invert) return hasRareForms;
  if (instr.opcode == Opcode::ULDC && instr.mods.has(Mod::S8)) return hasRareForms;
  if (instr.opcode != Opcode::UISETP) return true;
  const ori::Mods& mods = instr.mods;
  if (!mods.has(Mod::AND)) return false;
  if ((mods.has(Mod::EX) || mods.has(Mod::LE)) && !hasRareForms) return false;
  if (mods.has(Mod::EX)) return !mods.has(Mod::EQ) && !(mods.has(Mod::NE) && mods.has(Mod::U32));
  return !mods.has(Mod::LE) || mods.has(Mod::U32);
}

bool isSeenWithUniformSource(const target::Target& target, const ori::Instr& instr) {
  return instr.opcode != Opcode::I2FP || target.has(target::Feature::UniformIntegersToFloats);
}

bool mayHaveUniformPhis(const ori::Function& fn, const ori::Block& block) {
  constexpr size_t kMostEdges = 8;
  return block.converged && block.preds.size() <= kMostEdges &&
         std::ranges::all_of(block.preds, [&](ori::BlockId pred) { return fn.blocks[pred].converged; }) &&
         !block.instrs[block.phis().size()]->is(Opcode::BSYNC);
}

void copyToUniform(ori::Builder& builder, ori::Operand uniform, ori::Operand source) {
  // A sum with a constant costs no more than a copy, and is then often dead.
  const ori::Instr* sum = builder.fn().defOf(source);
  if (sum != nullptr && sum->is(Opcode::UIADD3) && sum->defCount == 1 && sum->mods.empty() && !sum->isGuarded() &&
      sum->use(1).isImm() && sum->use(2).is(0)) {
    builder.emit(Opcode::UIADD3, {}, {uniform}, {sum->use(0), sum->use(1), ori::kZero});
  } else {
    const bool varies = !source.isImm() && !isUniform(source.file);
    builder.emit(varies ? Opcode::R2UR : Opcode::UMOV, {}, {uniform}, {source});
  }
}

}  // namespace ptxng::warp
