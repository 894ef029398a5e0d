#include "mercury/traits.h"

#include <fmt/format.h>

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
    // Of a warpgroup's product, the width is a number like any other, and the mark that ends a group is a control
    // field.
    if (mod == Mod::GSB0) continue;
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

}  // namespace ptxng::mercury
