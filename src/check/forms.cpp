// nvdisasm prints words that a GPU may refuse, so our compiler keeps to what ptxas was seen to emit.
#include <fmt/format.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/Hashing.h>

#include <algorithm>

#include "check/checks.h"
#include "mercury/traits.h"

namespace ptxng::check {
namespace {

/// Sorted. Rows of characters, unlike pointers, cost a program nothing when it starts.
constexpr char kSeenTraits[][64] = {
#include "check/sm90_seen.inc"
};

/// Instructions that agree in this have the same traits.
uint64_t shapeHash(const mercury::Instruction& instruction) {
  llvm::hash_code hash =
      llvm::hash_combine(instruction.form, llvm::hash_combine_range(instruction.mods.begin(), instruction.mods.end()));
  for (const mercury::Operand& operand :
       std::span(instruction.operands).first(instruction.defCount + instruction.useCount)) {
    const bool reserved = operand.kind == mercury::OperandKind::UGpr && operand.reg < 4;
    hash = llvm::hash_combine(hash, operand.selector, bool{operand.negate}, bool{operand.absolute},
                              bool{operand.invert}, reserved);
  }
  return hash >> 1;
}

}  // namespace

void checkForms(const Program& program, Report& report) {
  llvm::DenseSet<uint64_t> judged;
  for (uint32_t index = 0; index < program.size(); ++index) {
    if (!program[index].decoded || !judged.insert(shapeHash(program[index].instruction)).second) continue;
    for (const std::string& trait : mercury::traits(program.target().isa(), program[index].instruction)) {
      if (std::binary_search(std::begin(kSeenTraits), std::end(kSeenTraits), trait, std::less<std::string_view>()))
        continue;
      report.add(Fault::UnseenForm, index,
                 fmt::format("ptxas was never seen to emit '{}', as in `{}`", trait, program.text(index)));
    }
  }
}

}  // namespace ptxng::check
