// Local rules that never add an instruction: each makes one cheaper, or says what its results are equal to.
#include <algorithm>
#include <bit>

#include "opt/evaluate.h"
#include "opt/floats.h"
#include "opt/forwarding.h"
#include "opt/passes.h"
#include "opt/truth_table.h"

namespace ptxng::opt {
namespace {

using ori::imm;
using ori::Instr;
using ori::kLutA;
using ori::kLutB;
using ori::kLutC;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::Vec;

/// The one operand that a phi can give, apart from itself. Undef fits only a constant, which dominates everything.
std::optional<Operand> onlySource(const Instr& phi) {
  Operand only;
  bool undefinedSomewhere = false;
  for (const Operand source : phi.uses()) {
    undefinedSomewhere |= source.isUndef();
    if (source.isUndef() || source == phi.def() || source == only) continue;
    if (!only.isUndef()) return std::nullopt;
    only = source;
  }
  if (only.isUndef()) return zeroOf(phi.def().file);
  return only.isImm() || !undefinedSomewhere ? std::optional(only) : std::nullopt;
}

void forwardIfCopy(const Instr& instr, Forwarding& forwarding) {
  const std::optional<Operand> source = instr.isPhi() ? onlySource(instr) : instr.use(0);
  if (source && !source->isReg() && (source->isImm() || source->file == instr.def().file)) {
    forwarding.forward(instr.def(), *source);
  }
}

class Simplifier {
 public:
  explicit Simplifier(ori::Function& fn) : fn_(fn), forwarding_(fn), builder_(fn, unused_) {}

  void run() {
    for (ori::Block& block : fn_.blocks) {
      std::erase_if(block.instrs, [&](Instr* instr) {
        forwarding_.apply(*instr);
        if (instr->guard().is(0) && instr->opcode != Opcode::BRA) {
          keepOldValues(*instr);
          return true;
        }
        arrangeSources(*instr);
        if (instr->defCount == 0 || instr->isGuarded()) return false;
        if (instr->tiedCount > 0) fn_.reshape(*instr, instr->defCount, instr->useCount, 0);
        visit(*instr);
        return false;
      });
    }
    forwarding_.applyToPhis();
  }

 private:
  void replace(const Instr& instr, const Vec& values) {
    for (size_t slot = 0; slot < instr.defCount; ++slot) forwarding_.forward(instr.def(slot), values[slot]);
  }

  void keepOldValues(const Instr& neverRun) {
    for (size_t slot = 0; slot < neverRun.tiedCount; ++slot) {
      const Operand old = neverRun.tied()[slot];
      forwarding_.forward(neverRun.def(slot), old.isUndef() ? zeroOf(old.file) : old);
    }
  }

  void visit(Instr& instr) {
    if (instr.opcode == Opcode::MOV) return forwardIfCopy(instr, forwarding_);
    if (const std::optional<uint64_t> bits = evaluate(instr)) return replace(instr, ori::imm64(*bits));
    if (instr.form == ori::Form::Int64) return simplifyInt64(instr);
    switch (instr.opcode) {
      case Opcode::IADD3:
        return simplifyAdd(instr);
      case Opcode::IMAD:
      case Opcode::IMAD_WIDE:
        return simplifyMultiply(instr);
      case Opcode::LOP3:
      case Opcode::PLOP3:
        return simplifyLogic(instr);
      case Opcode::SHF:
        return simplifyShift(instr);
      case Opcode::PRMT:
        repackHalves(builder_, instr);
        if (instr.opcode == Opcode::PRMT) simplifyPermute(instr);
        return;
      case Opcode::SGXT:
        return simplifyField(instr);
      case Opcode::SEL:
        return simplifySelect(instr);
      case Opcode::ISETP:
        return simplifyCompare(instr);
      default:
        absorbSourceChanges(fn_, instr, sawSignChange_);
        if (const std::optional<uint64_t> bits = foldConversion(instr)) replace(instr, ori::imm64(*bits));
    }
  }

  void simplifyInt64(Instr& instr) {
    if (instr.opcode == Opcode::SHF) {
      if (instr.use(2).is(0)) replace(instr, {instr.use(0), instr.use(1)});
      return;
    }
    if (constant64(&instr.use(0)) && !instr.use(2).negate)
      std::swap_ranges(&instr.use(0), &instr.use(2), &instr.use(2));
    std::optional<uint64_t> addend = constant64(&instr.use(2));
    if (!addend) return;
    Vec base(instr.use(0), instr.use(1));
    const Instr* inner = fn_.defOf(base.low());
    if (inner != nullptr && inner->form == ori::Form::Int64 && inner->opcode == Opcode::IADD3 &&
        defines(*inner, &instr.use(0))) {
      if (const std::optional<uint64_t> more = constant64(&inner->use(2))) {
        base = {inner->use(0), inner->use(1)};
        *addend += *more;
      }
    }
    if (*addend == 0) return replace(instr, base);
    builder_.rewrite(instr, Opcode::IADD3, {}, {base, ori::imm64(*addend)});
    instr.form = ori::Form::Int64;
  }

  void simplifyAdd(Instr& instr) {
    const bool inverts = std::ranges::any_of(instr.uses().first(3), [](Operand source) { return source.invert; });
    if (instr.mods.has(Mod::X)) {
      if (inverts || !std::ranges::all_of(instr.uses().subspan(3), [](Operand carry) { return carry.is(0); })) return;
      builder_.rewrite(instr, Opcode::IADD3, {}, {instr.use(0), instr.use(1), instr.use(2)});
    }
    if (instr.defCount > 1) {
      const auto zeros = std::ranges::count_if(instr.uses(), [](Operand source) { return source.is(0); });
      const Operand other = instr.use(0).is(0) ? instr.use(1) : instr.use(0);
      if (instr.defCount == 2 && zeros >= 2 && instr.use(2).is(0) && other.isValue() && !other.negate) {
        replace(instr, {other, ori::kFalse});
      } else if (instr.defCount == 2 && instr.use(1).isImm() && instr.use(2).is(0) &&
                 std::ranges::none_of(instr.uses(), &Operand::hasModifiers) &&
                 uint64_t{possibleOnes(fn_, instr.use(0))} + possibleOnes(fn_, instr.use(1)) <= UINT32_MAX) {
        forwarding_.forward(instr.def(1), ori::kFalse);
      }
      return;
    }

    uint32_t constant = 0;
    Vec terms;
    for (Operand term : instr.uses()) {
      const Instr* inner = fn_.defOf(term);
      const bool onlyNegates = inner != nullptr && isPlainAdd(*inner) && inner->use(1).is(0);
      const bool addsConstant = inner != nullptr && isPlainAdd(*inner) && inner->use(1).isImm() && instr.use(1).isImm();
      if ((onlyNegates || addsConstant) && inner->use(2).is(0) && instr.use(2).is(0) && !inner->use(1).negate) {
        constant += term.negate ? 0 - inner->use(1).bits : inner->use(1).bits;
        term = term.negate ? -inner->use(0) : inner->use(0);
      }
      if (term.isImm()) {
        constant += term.negate ? 0 - term.bits : term.bits;
      } else {
        terms.push(term);
      }
    }
    if (terms.size() == 0) return replace(instr, imm(constant));
    if (terms.size() == 1 && constant == 0 && terms[0].isValue() && !terms[0].negate) return replace(instr, terms);
    if (constant != 0) terms.push(imm(constant));
    for (size_t slot = 0; slot < 3; ++slot) instr.use(slot) = slot < terms.size() ? terms[slot] : kZero;
    arrangeSources(instr);
  }

  void simplifyMultiply(Instr& instr) {
    if (instr.mods.has(Mod::X) || instr.defCount != instr.def().width) return;
    const Operand a = instr.use(0).is(0) ? instr.use(1) : instr.use(0);
    const Operand b = instr.use(0).is(0) ? kZero : instr.use(1);
    const Operand c = instr.use(2);
    if (!b.isImm() || c.hasModifiers() || c.isReg()) return;
    if (c.width == 2) {
      if (b.bits == 0) replace(instr, instr.mods.has(Mod::HI) ? Vec(instr.use(3)) : Vec(c, instr.use(3)));
      return;
    }
    if (b.bits == 0) return replace(instr, c);
    if (b.bits == 1 || b.bits == ~0U) {
      builder_.rewrite(instr, Opcode::IADD3, {}, {b.bits == 1 ? a : -a, c, kZero});
      simplifyAdd(instr);
    } else if (c.is(0) && std::has_single_bit(b.bits)) {
      builder_.rewrite(instr, Opcode::SHF, {Mod::L, Mod::U32}, {a, imm(std::countr_zero(b.bits)), kZero});
    }
  }

  void simplifyLogic(Instr& instr) {
    if (instr.defCount != 1) return;
    const bool onPredicates = instr.opcode == Opcode::PLOP3;
    if (onPredicates && !std::ranges::all_of(instr.uses().first(3), [](Operand s) { return isPredicate(s.file); }))
      return;
    TruthTable inputs;
    inputs.store(instr, inputs.result(instr));
    const uint32_t table = instr.use(3).bits;
    if (table == 0 || table == 0xff)
      return replace(instr, onPredicates ? ori::boolean(table != 0) : imm(table != 0 ? ~0U : 0));
    if (table == kLutA) return replace(instr, instr.use(0));
    if (onPredicates) {
      if (table == (~kLutA & 0xff)) replace(instr, inverted(instr.use(0)));
      return;
    }
    arrangeSources(instr);
    if (instr.use(3).bits != (kLutA & kLutB) || !instr.use(1).isImm()) return;
    const uint32_t ones = possibleOnes(fn_, instr.use(0));
    if ((ones & instr.use(1).bits) == 0) return replace(instr, kZero);
    if ((ones & ~instr.use(1).bits) == 0) replace(instr, instr.use(0));
  }

  void simplifyShift(Instr& instr) {
    if (!instr.use(1).isImm()) return;
    uint32_t& count = instr.use(1).bits;
    if (instr.mods == ori::Mods{Mod::R, Mod::S32, Mod::HI}) count = std::min(count, 31U);
    if (count == 0) return replace(instr, instr.use(instr.mods.has(Mod::HI) ? 2 : 0));
    if (possibleOnes(fn_, instr.def()) == 0) replace(instr, kZero);
  }

  void simplifyPermute(const Instr& instr) {
    if (!instr.use(1).isImm() || !instr.mods.empty()) return;
    const uint32_t selection = instr.use(1).bits & 0xffff;
    if (selection == 0x3210 || selection == 0x7654) return replace(instr, instr.use(selection == 0x3210 ? 0 : 2));
    if (selection != 0x8880 && selection != 0x9910) return;
    // A sign extension of what is extended already.
    const Instr* inner = fn_.defOf(instr.use(0));
    if (inner == nullptr || inner->isGuarded()) return;
    const bool loads = inner->opcode == Opcode::LDC || traits(inner->opcode).effects.reads != ori::kNoMemory;
    const bool fromByte = (loads && inner->mods.has(Mod::S8)) ||
                          (inner->is(Opcode::PRMT) && inner->mods.empty() && inner->use(1).is(0x8880));
    const bool fromHalf = loads && inner->mods.has(Mod::S16);
    const uint32_t limit = selection == 0x8880 ? 0x80 : 0x8000;
    if (fromByte || (fromHalf && selection == 0x9910) || possibleOnes(fn_, instr.use(0)) < limit)
      replace(instr, instr.use(0));
  }

  void simplifyField(Instr& instr) {
    if (instr.mods != ori::Mods{Mod::U32} || !instr.use(1).isImm()) return;
    const uint32_t mask = instr.use(1).bits >= 32 ? ~0U : (1U << instr.use(1).bits) - 1;
    builder_.rewrite(instr, Opcode::LOP3, {}, {instr.use(0), imm(mask), kZero, imm(kLutA & kLutB)});
    simplifyLogic(instr);
  }

  void simplifySelect(const Instr& instr) {
    if (instr.use(2).isImm() || instr.use(0) == instr.use(1)) replace(instr, instr.use(instr.use(2).is(0) ? 1 : 0));
  }

  void simplifyCompare(Instr& instr) {
    if (instr.defCount != 1 || !instr.mods.has(Mod::AND) || !instr.use(2).is(1)) return;
    const Operand a = instr.use(0);
    const Operand b = instr.use(1);
    if (instr.mods.has(Mod::EX)) {
      if (a == b) return replace(instr, instr.use(3));
      if (a.isImm() && b.isImm()) replace(instr, ori::boolean(compareConstants(instr.mods, a.bits, b.bits)));
      return;
    }
    if (a == b) return replace(instr, ori::boolean(compareConstants(instr.mods, 0, 0)));
    if (!b.isImm()) return;
    if (a.isImm()) return replace(instr, ori::boolean(compareConstants(instr.mods, a.bits, b.bits)));
    const Instr* def = fn_.defOf(a);
    if (def == nullptr || def->isGuarded()) return;
    if (def->is(Opcode::SEL)) return compareSelection(instr, *def);
    // Shifting out zeros changes no test for zero.
    if (b.is(0) && (instr.mods.has(Mod::EQ) || instr.mods.has(Mod::NE)) && isRightShift(*def) &&
        possibleOnes(fn_, def->use(2)) % (1U << def->use(1).bits) == 0)
      instr.use(0) = def->use(2);
  }

  /// A predicate that went through a number comes back as itself.
  void compareSelection(Instr& test, const Instr& choice) {
    const auto outcomeOf = [&](Operand side) -> std::optional<Operand> {
      const auto passes = [&](Operand constant) {
        return compareConstants(test.mods, constant.bits, test.use(1).bits);
      };
      if (side.isImm()) return ori::boolean(passes(side));
      const Instr* inner = fn_.defOf(side);
      if (inner == nullptr || !inner->is(Opcode::SEL) || inner->isGuarded() || !inner->use(0).isImm() ||
          !inner->use(1).isImm())
        return std::nullopt;
      const bool ifTrue = passes(inner->use(0));
      return ifTrue == passes(inner->use(1)) ? ori::boolean(ifTrue) : ifTrue ? inner->use(2) : inverted(inner->use(2));
    };
    const std::optional<Operand> ifTrue = outcomeOf(choice.use(0));
    const std::optional<Operand> ifFalse = ifTrue ? outcomeOf(choice.use(1)) : std::nullopt;
    if (!ifTrue || !ifFalse) return;
    constexpr uint32_t kChoice = ((kLutA & kLutB) | (~kLutA & ori::kLutC)) & 0xff;
    builder_.rewrite(test, Opcode::PLOP3, {}, {choice.use(2), *ifTrue, *ifFalse, imm(kChoice), kZero});
    simplifyLogic(test);
  }

  ori::Function& fn_;
  Forwarding forwarding_;
  std::vector<Instr*> unused_;
  ori::Builder builder_;
  bool sawSignChange_ = false;
};

}  // namespace

void forwardCopies(ori::Function& fn) {
  Forwarding forwarding(fn);
  for (const ori::Block& block : fn.blocks) {
    for (const Instr* instr : block.instrs) {
      forwarding.apply(*instr);
      if (instr->opcode == Opcode::MOV && !instr->isGuarded()) forwardIfCopy(*instr, forwarding);
    }
  }
  forwarding.applyToPhis();
  foldConstantBranches(fn);
  fn.chores.simplify |= !forwarding.isEmpty();
}

void simplify(ori::Function& fn) {
  Simplifier(fn).run();
  foldConstantBranches(fn);
  fn.chores.simplify = false;
  removeDeadCode(fn);
}

void simplifyAgain(ori::Function& fn) {
  if (fn.chores.simplify) simplify(fn);
}

void dropPlainCopies(ori::Function& fn) {
  if (!std::exchange(fn.chores.copies, false)) return;
  std::optional<Forwarding> forwarding;
  for (ori::Block& block : fn.blocks) {
    std::erase_if(block.instrs, [&](const Instr* instr) {
      if (!instr->is(Opcode::MOV) || instr->isGuarded() || !instr->def().isValue() || isUniform(instr->def().file))
        return false;
      const Operand source = instr->use(0);
      if (!source.isValue() || source.hasModifiers() || source.file != instr->def().file) return false;
      if (!forwarding) forwarding.emplace(fn);
      forwarding->forward(instr->def(), source);
      return true;
    });
  }
  if (forwarding) forwarding->applyEverywhere();
}

}  // namespace ptxng::opt
