#include "mercury/traits.h"

#include <fmt/format.h>

#include <llvm/ADT/Hashing.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <algorithm>

#include "mercury/isa.h"

namespace ptxng::mercury {
namespace {

constexpr auto kKindNames = std::to_array<std::string_view>(
    {"_", "R", "P", "UR", "UP", "Barrier", "SB", "PR", "SR", "I", "Const", "Mem", "Target"});

}  // namespace

std::vector<std::string> traits(const Isa& isa, const Instruction& instruction) {
  const std::string_view mnemonic = spelling(instruction.mnemonic);
  const Bits fixed = toBits(isa.forms[instruction.form].fixedBits);
  std::string modifiers(mnemonic);
  for (const Mod mod : instruction.mods) {
    // Of a warpgroup's product, the width is a number like any other, and a mark on a group or a batch is a
    // control field.
    if (mod == Mod::GSB0 || mod == Mod::OPENING || mod == Mod::CLOSING) continue;
    const std::string_view name = spelling(mod);
    modifiers +=
        name.starts_with("64x") ? fmt::format(".64xN{}", name.substr(name.rfind('x'))) : fmt::format(".{}", name);
  }
  std::string form = fmt::format("{} {:x} <-", mnemonic, opcodeOf(fixed));
  for (const Operand& use : instruction.uses()) form += fmt::format(" {}", kKindNames[static_cast<size_t>(use.kind)]);

  std::vector<std::string> lines = {modifiers, form};
  for (size_t index = 0; index < instruction.useCount; ++index) {
    const Operand& use = instruction.use(index);
    const auto add = [&](std::string_view flag) {
      lines.push_back(fmt::format("{} source {} {}", mnemonic, index, flag));
    };
    if (use.negate) add("neg");
    if (use.absolute) add("abs");
    if (use.invert && use.kind != OperandKind::Pred && use.kind != OperandKind::UPred) add("not");
    if (use.selector != Selector::None) add(spelling(use.selector));
  }
  const auto isReserved = [](const Operand& def) { return def.kind == OperandKind::UGpr && def.reg < 4; };
  if (std::ranges::any_of(instruction.defs(), isReserved)) lines.emplace_back("a result in UR0 to UR3");
  return lines;
}

uint64_t shapeHash(const Instruction& instruction) {
  llvm::hash_code hash =
      llvm::hash_combine(instruction.form, llvm::hash_combine_range(instruction.mods.begin(), instruction.mods.end()));
  for (const Operand& operand : std::span(instruction.operands).first(instruction.defCount + instruction.useCount)) {
    const bool reserved = operand.kind == OperandKind::UGpr && operand.reg < 4;
    hash = llvm::hash_combine(hash, operand.selector, bool{operand.negate}, bool{operand.absolute},
                              bool{operand.invert}, reserved);
  }
  return hash >> 1;
}

bool countsFor(std::string_view seenOn, uint32_t sm) {
  return llvm::any_of(llvm::split(seenOn, ' '), [sm](llvm::StringRef word) {
    uint32_t seen = 0;
    return !word.getAsInteger(10, seen) && seen / 10 == sm / 10 && seen <= sm;
  });
}

}  // namespace ptxng::mercury
