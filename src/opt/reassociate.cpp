// `(x + 1) * 4 + b` is `x * 4 + b` plus 4: the constant goes into the access, and neighbours then share the rest.
#include <llvm/ADT/DenseMap.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "analysis/liveness.h"
#include "opt/accesses.h"
#include "opt/evaluate.h"
#include "opt/passes.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Opcode;
using ori::Operand;

constexpr uint32_t kDeepestSum = 4;
constexpr unsigned kOffsetBits = 20;

class ConstantExtractor {
 public:
  explicit ConstantExtractor(ori::Function& fn) : fn_(fn), reads_(analysis::countUses(fn)) {}

  /// Returns whether it changed an address.
  bool run() {
    for (const ori::Block& block : fn_.blocks) {
      for (const Instr* instr : block.instrs) {
        if (takesNarrowAddress(*instr) && instr->use(0).isValue()) --reads_[instr->use(0).value()];
      }
    }
    bool changed = false;
    for (ori::Block& block : fn_.blocks) {
      code_.clear();
      for (Instr* instr : block.instrs) {
        if (isLinear(*instr)) extract(*instr);
        code_.push_back(instr);
        if (!takesNarrowAddress(*instr) || !instr->use(0).isValue() || !reads_.contains(instr->use(0).value()) ||
            reads_[instr->use(0).value()] != 0)
          continue;
        const Split split = splitOf(instr->use(0));
        const int64_t offset = int64_t{instr->offset} + static_cast<int32_t>(split.constant);
        if (split.constant == 0 || !llvm::isInt<kOffsetBits>(offset)) continue;
        instr->use(0) = split.rest;
        instr->offset = static_cast<int32_t>(offset);
        changed = true;
      }
      block.instrs = code_;
    }
    return changed;
  }

 private:
  /// A value is `rest + constant`.
  struct Split {
    Operand rest;
    uint32_t constant = 0;
    uint32_t depth = 0;
  };

  static bool takesNarrowAddress(const Instr& instr) {
    using enum Opcode;
    constexpr std::array kOpcodes = {LDS, STS, LDL, STL, LDSM, STSM, LDGSTS};
    return traits(instr.opcode).effects.mayFault && std::ranges::find(kOpcodes, instr.opcode) != kOpcodes.end();
  }

  static bool isLinear(const Instr& instr) {
    if (instr.defCount != 1 || instr.isGuarded() || instr.form != ori::Form::Machine) return false;
    return isPlainAdd(instr) || isLeftShift(instr) ||
           (instr.mods.empty() &&
            (instr.opcode == Opcode::LEA || (instr.opcode == Opcode::IMAD && instr.use(1).isImm())));
  }

  Split splitOf(Operand operand) const {
    if (operand.isImm()) return {ori::kZero, operand.bits};
    const auto found = operand.isValue() ? splits_.find(operand.bits) : splits_.end();
    return found == splits_.end() ? Split{operand.plain()} : found->second;
  }

  /// What the source in `slot` is multiplied by; zero for one that is itself a factor.
  static uint32_t factorOf(const Instr& instr, size_t slot) {
    switch (instr.opcode) {
      case Opcode::IADD3:
        return 1;
      case Opcode::SHF:
        return slot == 0 ? 1U << instr.use(1).bits : 0;
      case Opcode::LEA:
        return std::array{1U << instr.use(2).bits, 1U, 0U}[slot];
      default:
        return std::array{instr.use(1).bits, 0U, 1U}[slot];
    }
  }

  /// Puts a twin without constants before `instr`. Most twins are never read, and die.
  void extract(const Instr& instr) {
    Split whole;
    std::array<Operand, 3> rests = {instr.use(0), instr.use(1), instr.use(2)};
    for (size_t slot = 0; slot < rests.size(); ++slot) {
      const Split part = splitOf(rests[slot]);
      const uint32_t factor = factorOf(instr, slot);
      if (factor == 0 || part.depth == kDeepestSum || part.constant == 0 || rests[slot].invert) continue;
      whole.constant += part.constant * (rests[slot].negate ? 0 - factor : factor);
      whole.depth = std::max(whole.depth, part.depth + 1);
      rests[slot].retarget(part.rest);
    }
    if (whole.constant == 0) return;
    if (instr.opcode == Opcode::IADD3 && rests[0].isValue() && !rests[0].negate && rests[1].is(0) && rests[2].is(0)) {
      whole.rest = rests[0];
    } else {
      Instr& twin = *code_.emplace_back(fn_.clone(instr));
      std::ranges::copy(rests, twin.uses().begin());
      whole.rest = twin.def();
    }
    splits_[instr.def().bits] = whole;
  }

  ori::Function& fn_;
  /// Other than as an address. A sum that is needed anyway is best left whole.
  ori::SlotMap<uint32_t> reads_;
  llvm::DenseMap<uint32_t, Split> splits_;
  std::vector<Instr*> code_;
};

}  // namespace

void reassociateAddresses(ori::Function& fn) {
  if (!fn.mayContain(Opcode::LDS) && !fn.mayContain(Opcode::STS) && !fn.mayContain(Opcode::LDL) &&
      !fn.mayContain(Opcode::LDSM))
    return;
  const size_t valueCount = fn.values.size();
  const bool changed = ConstantExtractor(fn).run();
  fn.chores.deadCode |= changed || fn.values.size() != valueCount;
  removeDeadCodeAgain(fn);
  if (changed) numberValues(fn);
}

}  // namespace ptxng::opt
