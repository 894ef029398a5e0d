// The optimiser works with the instructions of sm_90. These are the replacements for those that a target lacks.
#include "opt/fit_target.h"

#include <algorithm>

#include "ori/builder.h"
#include "ori/operand_rules.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using target::Feature;

void replaceLacking(ori::Builder& builder, Instr& instr) {
  const target::Target& target = *builder.fn().target;
  const Operand zeros = part(kZero, ori::Selector::H0_H0);
  if (instr.is(Opcode::I2FP) && !target.has(mercury::Mnemonic::I2FP)) {
    builder.rewrite(instr, Opcode::I2F, instr.mods.without(Mod::F32).without(Mod::S32), {instr.use(0)});
  } else if (instr.is(Opcode::HADD2_F32) && target.has(Feature::TuringHalves)) {
    builder.rewrite(instr, Opcode::HADD2_F32, instr.mods, {instr.use(1), -zeros});
  } else if (instr.is(Opcode::F2F) && target.has(Feature::TuringHalves) &&
             instr.mods == ori::Mods{Mod::F16, Mod::F32, Mod::RZ}) {
    builder.rewrite(instr, Opcode::HADD2, {}, {part(instr.use(0), ori::Selector::F32), -zeros});
  } else if (instr.is(Opcode::HADD2) && instr.mods.has(Mod::BF16_V2) && !target.has(Feature::BrainSums)) {
    constexpr uint32_t kOnes = 0x3f803f80;
    builder.rewrite(instr, Opcode::HFMA2, instr.mods, {instr.use(0), ori::imm(kOnes), instr.use(1)});
  }
}

/// The word of a bank that `slot` is loaded from, if that is fixed.
std::optional<Operand> bankWordOf(const ori::Function& fn, Operand slot) {
  const Instr* load = fn.defOf(slot);
  if (load == nullptr || !(load->is(Opcode::LDC) || load->is(Opcode::ULDC)) || !loadsWholeWords(*load) ||
      load->isGuarded()) {
    return std::nullopt;
  }
  return bankWord(*load, load->def().plain() == slot.plain() ? 0 : 1);
}

/// Whether the whole of `source` has become words of a bank.
bool retargetToBank(const ori::Function& fn, std::span<Operand> source) {
  const std::optional<Operand> first = bankWordOf(fn, source[0]);
  if (!first || source.size() > 2 || first->bits % (4 * source.size()) != 0) return false;
  if (source.size() == 2) {
    const std::optional<Operand> second = bankWordOf(fn, source[1]);
    if (!second || second->bits != first->bits + 4) return false;
    source[1].retarget(*second);
  }
  source[0].retarget(*first);
  return true;
}

/// Where ptxas compares 64 bits at once it never emits ISETP.EX, so the high words get plain comparisons.
void compareHighWords(ori::Builder& builder, Instr& instr) {
  const auto has = [&](Mod mod) { return instr.mods.has(mod); };
  const Mod sign = has(Mod::U32) ? Mod::U32 : Mod::None;
  const Operand a = instr.use(0);
  const Operand b = instr.use(1);
  Operand low = instr.use(3);
  const Mod relation = has(Mod::EQ)                   ? Mod::EQ
                       : has(Mod::NE)                 ? Mod::NE
                       : has(Mod::LT) || has(Mod::LE) ? Mod::LT
                                                      : Mod::GT;
  if (relation == Mod::LT || relation == Mod::GT)
    low = builder.test(Opcode::ISETP, {Mod::EQ, sign, Mod::AND}, {a, b, low});
  const ori::Mods mods = {relation, sign, relation == Mod::EQ ? Mod::AND : Mod::OR};
  const Operand other = instr.use(2);
  if (instr.defCount == 1 && has(Mod::AND) && other.is(1))
    return builder.rewrite(instr, Opcode::ISETP, mods, {a, b, low});
  const Operand holds = builder.select(builder.test(Opcode::ISETP, mods, {a, b, low}), ori::imm(1), kZero);
  builder.rewrite(instr, Opcode::ISETP,
                  {Mod::NE, Mod::U32,
                   has(Mod::AND)  ? Mod::AND
                   : has(Mod::OR) ? Mod::OR
                                  : Mod::XOR},
                  {holds, kZero, other});
}

void replaceExtendedComparisons(ori::Function& fn) {
  std::vector<Instr*> code;
  ori::Builder builder(fn, code);
  for (ori::Block& block : fn.blocks) {
    for (Instr* instr : block.instrs) {
      builder.setLine(instr->line);
      if (instr->is(Opcode::ISETP) && instr->mods.has(Mod::EX)) compareHighWords(builder, *instr);
      code.push_back(instr);
    }
    block.instrs.swap(code);
    code.clear();
  }
}

/// A pair of equal floats needs only one register.
void broadcastScalars(ori::Function& fn) {
  std::vector<Instr*> unused;
  ori::Builder builder(fn, unused);
  for (const ori::Block& block : fn.blocks) {
    for (Instr* instr : block.instrs) {
      if (!instr->is(Opcode::FADD2) && !instr->is(Opcode::FMUL2) && !instr->is(Opcode::FFMA2)) continue;
      std::array<ori::Vec, 3> sources;
      size_t index = 0;
      forEachOperand(instr->uses(), [&](std::span<Operand> pair) {
        const bool alike = pair.front().plain() == pair.back().plain() && !pair.front().is(0);
        sources.at(index++) = alike ? ori::Vec(std::array{part(pair.front(), ori::Selector::F32)}) : ori::Vec(pair);
      });
      builder.rewrite(*instr, instr->opcode, instr->mods, {sources[0], sources[1], sources[2]});
    }
  }
}

}  // namespace

void replaceLackingInstructions(ori::Function& fn) {
  if (fn.target->has(mercury::Mnemonic::IADD)) replaceExtendedComparisons(fn);
  if (fn.mayContain(Opcode::FADD2) || fn.mayContain(Opcode::FMUL2) || fn.mayContain(Opcode::FFMA2))
    broadcastScalars(fn);
  if (fn.target->has(Feature::BrainSums)) return;
  std::vector<Instr*> unused;
  ori::Builder builder(fn, unused);
  for (const ori::Block& block : fn.blocks) {
    for (Instr* instr : block.instrs) replaceLacking(builder, *instr);
  }
}

bool readBankDirectly(const ori::Function& fn, Instr& instr) {
  constexpr size_t kMostSlots = 12;
  if (instr.form != ori::Form::Machine || instr.defCount + instr.inputs().size() > kMostSlots) return false;
  const auto isLoaded = [&](Operand slot) { return bankWordOf(fn, slot).has_value(); };
  if (std::ranges::none_of(instr.uses(), isLoaded)) return false;
  // The last source first: it is the wide one of an IMAD.WIDE.
  for (size_t slot = instr.useCount; slot-- > 0;) {
    const size_t width = instr.use(slot).width;
    std::array<Operand, kMostSlots> slots;
    std::copy(instr.slots, &instr.guard() + 1, slots.begin());
    Instr trial = instr;
    trial.slots = slots.data();
    if (width == 0 || !retargetToBank(fn, trial.uses().subspan(slot, width))) continue;
    arrangeSources(trial);
    // Sparing a pair of moves is worth one for the factor.
    const bool displaces = instr.opcode == Opcode::IMAD_WIDE && width == 2 && trial.use(1).isImm();
    const Operand factor = displaces ? std::exchange(trial.use(1), kZero) : kZero;
    if (findIllegalSource(trial)) continue;
    if (displaces) trial.use(1) = factor;
    std::ranges::copy(trial.uses(), instr.uses().begin());
    instr.mods = trial.mods;
    return displaces;
  }
  return false;
}

}  // namespace ptxng::opt
