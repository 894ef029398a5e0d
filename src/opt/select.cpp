// Instruction selection: each rule looks up from an instruction and takes in the work of those that feed it.
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "analysis/liveness.h"
#include "opt/evaluate.h"
#include "opt/forwarding.h"
#include "opt/passes.h"
#include "opt/truth_table.h"

namespace ptxng::opt {
namespace {

using ori::imm;
using ori::Instr;
using ori::kZero;
using ori::Mod;
using ori::Mods;
using ori::Opcode;
using ori::Operand;
using ori::Sign;
using ori::Vec;

void foldAddress(const ori::Function& fn, Instr& instr) {
  const std::string_view kinds = sourceKinds(instr);
  if (kinds.empty() || instr.useCount == 0 || instr.opcode == Opcode::QSPC) return;
  // Their pair is two addresses.
  if (instr.opcode == Opcode::STAS || instr.opcode == Opcode::REDAS) return;
  const bool inBank = kinds.front() == 'c';
  if (!inBank && kinds.front() != 'a' && kinds.front() != 'g') return;
  Operand* base = &instr.use(inBank ? 1 : 0);
  if (inBank && base->isImm()) {
    if (instr.mods.has(Mod::IL)) instr.use(0).bits = (instr.offset + base->bits) >> 16 & 0xf;
    instr.mods = instr.mods.without(Mod::IL);
    instr.offset = static_cast<int32_t>((instr.offset + std::exchange(base->bits, 0)) & 0xffff);
    return;
  }
  const Instr* sum = fn.defOf(*base);
  if (sum == nullptr || sum->opcode != Opcode::IADD3) return;
  int64_t offset = instr.offset;
  if (sum->form == ori::Form::Int64) {
    const std::optional<uint64_t> addend = constant64(&sum->use(2));
    if (!addend || !llvm::isInt<32>(static_cast<int64_t>(*addend))) return;
    if (base->width == 2 ? !defines(*sum, base) : sum->def().plain() != base->plain()) return;
    offset += static_cast<int64_t>(*addend);
  } else {
    if (base->width != 1 || !isPlainAdd(*sum) || !sum->use(1).isImm() || !sum->use(2).is(0)) return;
    if (sum->use(0).negate || sum->use(1).negate) return;
    offset += static_cast<int32_t>(sum->use(1).bits);
  }
  if (inBank ? !llvm::isUInt<15>(offset)
             : !llvm::isIntN(instr.opcode == Opcode::LDGSTS ? ori::kCopyDestinationOffsetBits : 24, offset))
    return;
  if (instr.mods.has(Mod::N256) && !ori::fitsSectorOffset(offset)) return;
  instr.offset = static_cast<int32_t>(offset);
  for (size_t slot = 0; slot < base->width; ++slot) base[slot].retarget(sum->use(slot));
}

void foldCopySource(const ori::Function& fn, Instr& copy) {
  Operand* base = &copy.use(1);
  const Instr* sum = fn.defOf(*base);
  if (sum == nullptr || sum->opcode != Opcode::IADD3 || sum->form != ori::Form::Int64 || !defines(*sum, base)) return;
  const std::optional<uint64_t> addend = constant64(&sum->use(2));
  const auto offset = static_cast<int64_t>(addend.value_or(0) + static_cast<int32_t>(copy.use(3).bits));
  if (!addend || !llvm::isIntN(ori::kCopySourceOffsetBits, offset)) return;
  copy.use(3).bits = static_cast<uint32_t>(offset);
  for (size_t slot = 0; slot < 2; ++slot) base[slot].retarget(sum->use(slot));
}

/// `(pointer + 16) + index` becomes `(pointer + index) + 16` where only accesses read it, so that they take the 16.
void addConstantsLast(ori::Function& fn) {
  constexpr unsigned kOffsetBits = 20;
  const auto isWideSum = [](const Instr* instr) {
    return instr != nullptr && instr->form == ori::Form::Int64 && instr->opcode == Opcode::IADD3;
  };
  ori::SlotMap<uint32_t> otherReads;
  ori::SlotMap<ori::BlockId> homes;
  const auto survey = [&] {
    otherReads = analysis::countUses(fn);
    homes = analysis::findHomes(fn);
    for (const ori::Block& block : fn.blocks) {
      for (const Instr* instr : block.instrs) {
        if (traits(instr->opcode).sources.starts_with('g') && instr->use(0).isValue())
          --otherReads[instr->use(0).value()];
      }
    }
  };
  std::vector<Instr*> code;
  ori::Builder builder(fn, code);
  for (ori::Block& block : fn.blocks) {
    code.clear();
    for (Instr* sum : block.instrs) {
      for (size_t slot = 0; slot <= 2 && isWideSum(sum) && !sum->use(2).negate && !constant64(&sum->use(2));
           slot += 2) {
        const Instr* inner = fn.defOf(sum->use(slot));
        if (!isWideSum(inner) || !defines(*inner, &sum->use(slot))) continue;
        const std::optional<uint64_t> constant = constant64(&inner->use(2));
        if (!constant || !llvm::isInt<kOffsetBits>(static_cast<int64_t>(*constant))) continue;
        if (homes.size() == 0) survey();
        if (otherReads[sum->def().value()] != 0 || homes[sum->def().value()] != homes[inner->def().value()]) continue;
        builder.setLine(sum->line);
        const Vec rest = builder.add64(Vec(inner->uses().first(2)), Vec(sum->uses().subspan(2 - slot, 2)));
        builder.rewrite(*sum, Opcode::IADD3, {}, {rest, ori::imm64(*constant)});
        sum->form = ori::Form::Int64;
      }
      code.push_back(sum);
    }
    if (code.size() != block.instrs.size()) block.instrs = code;
  }
}

bool isComplement(const Instr& instr) {
  return instr.is(Opcode::LOP3) && instr.defCount == 1 && instr.use(0).isValue() && !instr.use(0).hasModifiers() &&
         instr.use(3).is(~ori::kLutA & 0xff);
}

/// A 64-bit number that is 32 bits, extended.
struct Narrow {
  Operand value;
  Sign sign;
};

class Selector {
 public:
  explicit Selector(ori::Function& fn)
      : fn_(fn),
        uses_(analysis::countUses(fn)),
        homes_(analysis::findHomes(fn)),
        forwarding_(fn),
        builder_(fn, code_) {}

  void run() {
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      block_ = ori::BlockId(index);
      code_.clear();
      for (Instr* instr : fn_.blocks[block_].instrs) {
        forwarding_.apply(*instr);
        builder_.setLine(instr->line);
        if (!instr->isGuarded()) visit(*instr);
        arrangeSources(*instr);
        code_.push_back(instr);
      }
      fn_.blocks[block_].instrs = code_;
    }
    forwarding_.applyToPhis();
  }

 private:
  /// The instruction of this block that makes `operand` for at most `readers` slots: taking in its work repeats none.
  Instr* feeder(Operand operand, uint32_t readers = 1) const {
    if (!operand.isValue() || !uses_.contains(operand.value())) return nullptr;
    if (uses_[operand.value()] > readers || homes_[operand.value()] != block_) return nullptr;
    Instr* def = fn_.defOf(operand);
    return def->isGuarded() ? nullptr : def;
  }

  void visit(Instr& instr) {
    if (instr.form == ori::Form::Int64)
      return instr.opcode == Opcode::SHF ? selectWideShift(instr) : selectWideAdd(instr);
    if (isPlainAdd(instr)) return selectAdd(instr);
    switch (instr.opcode) {
      case Opcode::IMAD_WIDE:
        return widenConstantFactor(instr);
      case Opcode::LOP3:
        return mergeLogic(instr);
      case Opcode::PLOP3:
        if (!combineIntoComparison(instr)) mergeLogic(instr);
        return;
      case Opcode::ISETP:
        return testLogicResult(instr);
      case Opcode::FADD:
        return fuseMultiply(instr, Opcode::FMUL, Opcode::FFMA);
      case Opcode::FADD2:
        return fuseMultiply(instr, Opcode::FMUL2, Opcode::FFMA2);
      case Opcode::FMNMX:
        return chainExtremes(instr);
      case Opcode::DADD:
        return fuseMultiply(instr, Opcode::DMUL, Opcode::DFMA);
      case Opcode::HADD2:
        return fuseMultiply(instr, Opcode::HMUL2, Opcode::HFMA2);
      default:
        return;
    }
  }

  std::optional<Narrow> asNarrow(const Operand* pair) const {
    if (!pair[0].isValue()) return std::nullopt;
    if (pair[1].is(0)) return Narrow{pair[0].plain(), Sign::Unsigned};
    const Instr* signs = fn_.defOf(pair[1]);
    const bool extends = signs != nullptr && isRightShift(*signs) && signs->mods.has(Mod::S32) &&
                         signs->use(1).is(31) && signs->use(2) == pair[0].plain();
    return extends ? std::optional(Narrow{pair[0].plain(), Sign::Signed}) : std::nullopt;
  }

  void selectWideShift(Instr& instr) {
    const std::optional<Narrow> narrow = asNarrow(&instr.use(0));
    if (!narrow || instr.use(2).bits > 30) return;
    builder_.rewrite(instr, Opcode::IMAD_WIDE, {unsignedMod(narrow->sign)},
                     {narrow->value, imm(1U << instr.use(2).bits), ori::imm64(0)});
  }

  /// `(x * a) * b` with constants, where the inner product is a shift that cannot overflow.
  void widenConstantFactor(const Instr& instr) const {
    const Instr* shift = feeder(instr.use(0));
    if (shift == nullptr || !isLeftShift(*shift) || !instr.use(1).isImm()) return;
    const uint32_t count = shift->use(1).bits;
    const uint64_t factor = uint64_t{instr.use(1).bits} << count;
    if (!llvm::isUInt<31>(factor) || !llvm::isUInt<31>(uint64_t{possibleOnes(fn_, shift->use(0))} << count)) return;
    instr.use(0) = shift->use(0);
    instr.use(1) = imm(static_cast<uint32_t>(factor));
  }

  void selectWideAdd(Instr& instr) {
    if (instr.use(2).negate) return;
    const auto pairAt = [&](size_t slot) { return Vec(instr.use(slot), instr.use(slot + 1)); };
    for (const size_t slot : {2, 0}) {
      const Instr* def = fn_.defOf(instr.use(slot));
      if (def == nullptr || def->isGuarded() || !defines(*def, &instr.use(slot))) continue;
      const Vec other = pairAt(2 - slot);
      // One wide multiply is never more than the two instructions of an addition, so it may be repeated.
      if (def->is(Opcode::IMAD_WIDE) && def->useCount == 4 && constant64(&def->use(2)) == uint64_t{0} &&
          !other.low().isImm()) {
        return builder_.rewrite(instr, Opcode::IMAD_WIDE, def->mods, {def->use(0), def->use(1), other});
      }
      if (def->form == ori::Form::Int64 && def->opcode == Opcode::SHF && def->use(2).bits < 32) {
        const Operand carry = builder_.newPredicate();
        const Operand low = fn_.newValue();
        builder_.emit(Opcode::LEA, {}, {low, carry}, {def->use(0), other.low(), def->use(2)});
        const Operand high =
            builder_.op(Opcode::LEA, {Mod::HI, Mod::X}, {def->use(0), other.high(), def->use(1), def->use(2), carry});
        forwarding_.forward(instr.def(0), low);
        return forwarding_.forward(instr.def(1), high);
      }
    }
    for (const size_t slot : {2, 0}) {
      const std::optional<Narrow> narrow = asNarrow(&instr.use(slot));
      const Vec other = pairAt(2 - slot);
      if (!narrow || !other.low().isValue() || !other.high().isValue() || asNarrow(other.begin())) continue;
      return builder_.rewrite(instr, Opcode::IMAD_WIDE, {unsignedMod(narrow->sign)}, {narrow->value, imm(1), other});
    }
  }

  void selectAdd(Instr& instr) {
    if (!instr.use(2).is(0)) return;
    for (const size_t slot : {0, 1}) {
      if (addToProduct(instr, instr.use(slot), instr.use(1 - slot))) return;
    }
    for (const size_t slot : {0, 1}) {
      const Operand term = instr.use(slot);
      const Instr* inner = feeder(term);
      if (inner != nullptr && isComplement(*inner) && !term.negate) {
        const Operand other = instr.use(1 - slot);
        return builder_.rewrite(
            instr, Opcode::IADD3, {},
            {-inner->use(0), imm(other.isImm() ? other.bits - 1 : ~0U), other.isImm() ? kZero : other});
      }
      if (inner == nullptr || !isPlainAdd(*inner) || !inner->use(2).is(0)) continue;
      const Operand other = instr.use(1 - slot);
      const Operand a = term.negate ? -inner->use(0) : inner->use(0);
      const Operand b = term.negate ? -inner->use(1) : inner->use(1);
      if ((a.negate && b.negate && other.negate) || (b.isImm() && other.isImm())) continue;
      return builder_.rewrite(instr, Opcode::IADD3, {}, {a, b, other});
    }
  }

  bool addToProduct(Instr& instr, Operand term, Operand addend) {
    const Instr* def = feeder(term);
    if (def == nullptr || addend.negate) return false;
    const bool multiplies = def->is(Opcode::IMAD) && def->mods.empty() && def->use(2).is(0);
    if (isLeftShift(*def) && !term.negate) {
      builder_.rewrite(instr, Opcode::LEA, {}, {def->use(0), addend, def->use(1)});
    } else if (isRightShift(*def) && !term.negate && def->use(1).bits > 0) {
      const Operand count = imm(32 - def->use(1).bits);
      if (def->mods.has(Mod::S32)) {
        builder_.rewrite(instr, Opcode::LEA, {Mod::HI, Mod::SX32}, {def->use(2), addend, count});
      } else {
        builder_.rewrite(instr, Opcode::LEA, {Mod::HI}, {def->use(2), addend, kZero, count});
      }
    } else if ((isLeftShift(*def) || multiplies) && def->use(1).isImm() && !addend.isImm()) {
      const uint32_t factor = multiplies ? def->use(1).bits : 1U << def->use(1).bits;
      builder_.rewrite(instr, Opcode::IMAD, {}, {def->use(0), imm(term.negate ? 0 - factor : factor), addend});
    } else if (multiplies && !term.negate && !def->use(1).isImm()) {
      builder_.rewrite(instr, Opcode::IMAD, {}, {def->use(0), def->use(1), addend});
    } else {
      return false;
    }
    return true;
  }

  void mergeLogic(const Instr& instr) const {
    if (instr.defCount != 1) return;
    for (size_t merged = 0; merged < 3; ++merged) {
      const Instr* inner = feeder(instr.use(merged), kLogicReaders);
      if (inner == nullptr || !inner->is(instr.opcode) || inner->defCount != 1) continue;
      if (instr.opcode == Opcode::PLOP3 && !isPredicate(inner->use(0).file)) continue;
      TruthTable inputs;
      std::array<uint32_t, 3> columns{};
      for (size_t slot = 0; slot < 3; ++slot) {
        const Operand source = instr.use(slot);
        columns[slot] = slot == merged ? inputs.result(*inner) ^ (source.invert ? 0xff : 0) : inputs.input(source);
      }
      size_t constants = 0;
      for (size_t index = 0; index < inputs.size(); ++index) constants += inputs[index].isImm() ? 1 : 0;
      if (inputs.overflowed() || constants > 1) continue;
      inputs.store(instr, ori::applyLut(instr.use(3).bits, columns[0], columns[1], columns[2]) & 0xff);
    }
  }

  /// A comparison can combine its outcome with one more predicate.
  bool combineIntoComparison(Instr& instr) {
    using ori::kLutA;
    using ori::kLutB;
    if (instr.defCount != 1 || !instr.use(2).is(1) || !instr.use(1).isValue()) return false;
    for (const size_t slot : {1, 0}) {
      const Instr* test = feeder(instr.use(slot));
      if (test == nullptr || instr.use(slot).invert || test->defCount != 1 || !test->mods.has(Mod::AND)) continue;
      if (test->opcode != Opcode::ISETP && test->opcode != Opcode::FSETP && test->opcode != Opcode::DSETP) continue;
      const size_t width = test->use(0).width;
      if (!test->use(2 * width).is(1)) continue;
      const uint32_t table =
          slot == 0 ? instr.use(3).bits : ori::applyLut(instr.use(3).bits, kLutB, kLutA, 0xff) & 0xff;
      for (const bool invertOther : {false, true}) {
        const uint32_t other = invertOther ? ~kLutB : kLutB;
        for (const auto& [combiner, combined] :
             {std::pair{Mod::AND, kLutA & other}, {Mod::OR, kLutA | other}, {Mod::XOR, kLutA ^ other}}) {
          const bool complemented = table == (~combined & 0xff);
          if (table != (combined & 0xff) && !complemented) continue;
          Instr& joined = *fn_.newInstr(test->opcode, 1, test->useCount);
          joined.line = test->line;
          joined.mods = test->mods.without(Mod::AND).add(combiner);
          std::ranges::copy(test->uses(), joined.uses().begin());
          joined.use(2 * width) = invertOther ? inverted(instr.use(1 - slot)) : instr.use(1 - slot);
          joined.def() = builder_.newPredicate();
          fn_.recordDefs(joined);
          code_.push_back(&joined);
          forwarding_.forward(instr.def(), complemented ? inverted(joined.def()) : joined.def());
          return true;
        }
      }
    }
    return false;
  }

  /// LOP3 can also say whether its result is nonzero.
  void testLogicResult(const Instr& instr) {
    const Mods test = instr.mods.without(Mod::U32);
    const bool equal = test == Mods{Mod::EQ, Mod::AND};
    if ((!equal && test != Mods{Mod::NE, Mod::AND}) || instr.defCount != 1 || !instr.use(1).isImm() ||
        !instr.use(2).is(1))
      return;
    const Instr* logic = feeder(instr.use(0));
    if (logic == nullptr || !logic->is(Opcode::LOP3) || logic->defCount != 1) return;
    const uint32_t wanted = instr.use(1).bits;
    if (wanted != 0 && (!std::has_single_bit(wanted) || possibleOnes(fn_, logic->def()) != wanted)) return;
    const Operand nonzero = builder_.newPredicate();
    builder_.emit(Opcode::LOP3, {}, {kZero, nonzero}, {logic->use(0), logic->use(1), logic->use(2), logic->use(3)});
    forwarding_.forward(instr.def(), equal == (wanted == 0) ? inverted(nonzero) : nonzero);
  }

  void chainExtremes(Instr& instr) {
    if (!fn_.target->has(mercury::Mnemonic::FMNMX3) || instr.mods.has(Mod::XORSIGN) || !instr.use(2).isImm()) return;
    for (const size_t slot : {0, 1}) {
      const Instr* inner = feeder(instr.use(slot));
      if (inner == nullptr || !inner->is(Opcode::FMNMX) || instr.use(slot).hasModifiers()) continue;
      const Operand other = instr.use(1 - slot);
      if (inner->mods != instr.mods || inner->use(2) != instr.use(2) || !other.isValue() || !inner->use(1).isValue())
        continue;
      return builder_.rewrite(instr, Opcode::FMNMX3, instr.mods, {inner->use(0), inner->use(1), other, instr.use(2)});
    }
  }

  void fuseMultiply(Instr& instr, Opcode multiply, Opcode fused) {
    if (!fn_.options.fuseMultiplyAdd || !instr.flags.contractible) return;
    const size_t width = instr.use(0).width;
    for (const size_t slot : {size_t{0}, width}) {
      const Operand term = instr.use(slot);
      const Instr* product = feeder(term, kProductReaders);
      if (product == nullptr || !product->is(multiply) || !product->flags.contractible) continue;
      if (!defines(*product, &instr.use(slot)) || term.absolute || product->mods != instr.mods.without(Mod::SAT))
        continue;
      const auto lanesAlike = [&](Operand factor) {
        return factor.selector != ori::Selector::None ||
               (factor.isImm() && factor.bits >> 16 == (factor.bits & 0xffff));
      };
      if (term.selector != ori::Selector::None && !std::ranges::all_of(product->uses(), lanesAlike)) continue;
      const Vec a(product->uses().first(width));
      return builder_.rewrite(
          instr, fused, instr.mods,
          {term.negate ? -a : a, Vec(product->uses().last(width)), Vec(instr.uses().subspan(width - slot, width))});
    }
  }

  /// With a few readers the feeder usually dies as well; with many, its sources would only live longer.
  static constexpr uint32_t kLogicReaders = 2;
  static constexpr uint32_t kProductReaders = 2;

  ori::Function& fn_;
  ori::SlotMap<uint32_t> uses_;
  ori::SlotMap<ori::BlockId> homes_;
  Forwarding forwarding_;
  std::vector<Instr*> code_;
  ori::Builder builder_;
  ori::BlockId block_;
};

}  // namespace

void foldAddresses(ori::Function& fn) {
  addConstantsLast(fn);
  for (const ori::Block& block : fn.blocks) {
    for (Instr* instr : block.instrs) {
      for (Operand before; instr->useCount > 0 && std::exchange(before, instr->use(0)) != instr->use(0);)
        foldAddress(fn, *instr);
      if (instr->opcode == Opcode::LDGSTS) foldCopySource(fn, *instr);
    }
  }
  removeDeadCode(fn);
}

void selectInstructions(ori::Function& fn) { Selector(fn).run(); }

}  // namespace ptxng::opt
