// Shorter forms of 64-bit sums, which show only once those are expanded.
#include <algorithm>
#include "opt/evaluate.h"
#include "opt/passes.h"
#include "ori/builder.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

bool isPlainRegister(Operand slot) { return slot.isValue() && slot.file == ori::RegFile::Gpr && !slot.hasModifiers(); }

/// The register whose sign `operand` is, in every bit.
std::optional<Operand> signSource(const ori::Function& fn, Operand operand) {
  const Instr* shift = isPlainRegister(operand) ? fn.defOf(operand) : nullptr;
  if (shift == nullptr || !isRightShift(*shift) || !shift->mods.has(Mod::S32) || !shift->use(1).is(31) ||
      !isPlainRegister(shift->use(2)))
    return std::nullopt;
  return shift->use(2);
}

/// The high word of an addition of two numbers, with one carry.
bool addsHighWords(const Instr& instr) {
  return instr.is(Opcode::IADD3) && instr.mods.has(Mod::X) && instr.defCount == 1 && instr.useCount == 5 &&
         !instr.isGuarded() && instr.use(2).is(0) && instr.use(3).isValue() && instr.use(4).is(0) &&
         std::ranges::none_of(instr.uses(), &Operand::hasModifiers);
}

class SumShortener {
 public:
  explicit SumShortener(ori::Function& fn) : fn_(fn), builder_(fn, unused_) {}

  void run() {
    for (const ori::Block& block : fn_.blocks) {
      for (Instr* instr : block.instrs) {
        if (addsHighWords(*instr)) {
          extendInSum(*instr);
        } else if (instr->is(Opcode::LEA) && instr->mods == ori::Mods{Mod::HI, Mod::X} && !instr->isGuarded() &&
                   signSource(fn_, instr->use(2)) == instr->use(0)) {
          extendInShift(*instr, instr->use(0), instr->use(1), instr->use(3), instr->use(4));
        }
      }
    }
  }

 private:
  void extendInShift(Instr& instr, Operand narrow, Operand addend, Operand count, Operand carry) {
    builder_.rewrite(instr, Opcode::LEA, {Mod::HI, Mod::X, Mod::SX32}, {narrow, addend, count, carry});
    fn_.chores.deadCode = true;
  }

  /// Doubling a sign-extended number leaves its high word as it is.
  void extendInSum(Instr& sum) {
    for (const size_t side : {0, 1}) {
      const std::optional<Operand> narrow = signSource(fn_, sum.use(side));
      if (narrow) return extendInShift(sum, *narrow, sum.use(1 - side), ori::imm(1), sum.use(3));
    }
  }

  ori::Function& fn_;
  std::vector<Instr*> unused_;
  ori::Builder builder_;
};

}  // namespace

void shortenWideSums(ori::Function& fn) { SumShortener(fn).run(); }

}  // namespace ptxng::opt
