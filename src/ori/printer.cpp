#include <fmt/format.h>

#include "ori/spellings.h"
#include "ori/text.h"

namespace ptxng::ori {
namespace {

std::string slotName(Operand slot) {
  const auto file = static_cast<size_t>(slot.file);
  if (slot.isValue()) return fmt::format("{}{}", kValuePrefixes[file], slot.bits);
  if (slot.isReg()) return fmt::format("{}{}", kRegisterPrefixes[file], slot.bits);
  if (slot.isBank()) return fmt::format("c{:#x}", slot.bits);
  if (slot.isUndef()) return isPredicate(slot.file) ? "undefp" : "undef";
  if (isPredicate(slot.file)) return slot.bits != 0 ? "true" : "false";
  return slot.bits < 256 ? fmt::to_string(slot.bits) : fmt::format("{:#x}", slot.bits);
}

std::string operandText(std::span<const Operand> slots) {
  const Operand first = slots.front();
  std::string text = slotName(first);
  for (const Operand slot : slots.subspan(1)) text += " " + slotName(slot);
  if (slots.size() > 1) text = "{" + text + "}";
  if (first.absolute) text = "|" + text + "|";
  if (first.invert) text = (isPredicate(first.file) ? "!" : "~") + text;
  if (first.negate) text = "-" + text;
  if (first.selector != Selector::None) text += fmt::format(".{}", spelling(first.selector));
  if (first.reuse) text += ".reuse";
  return text;
}

std::string operandList(std::span<Operand> slots) {
  std::string text;
  forEachOperand(slots, [&](std::span<Operand> operand) { text += (text.empty() ? "" : ", ") + operandText(operand); });
  return text;
}

std::string attributeText(const Instr& instr) {
  std::string text;
  if (instr.offset != 0) text += fmt::format(" offset={}", instr.offset);
  const InstrFlags flags = instr.flags;
  const std::array<bool, kFlagNames.size()> set = {flags.contractible, flags.isVolatile, flags.spill,
                                                   flags.awaited,      flags.aligned,    flags.anchored};
  for (size_t flag = 0; flag < set.size(); ++flag) {
    if (set[flag]) text += fmt::format(" {}", kFlagNames[flag]);
  }
  const mercury::Control control = instr.control;
  constexpr uint8_t kNone = mercury::Control::kNoScoreboard;
  if (control.waitMask != 0) text += fmt::format(" wait={:#x}", control.waitMask);
  if (control.readScoreboard != kNone) text += fmt::format(" rd={}", +control.readScoreboard);
  if (control.writeScoreboard != kNone) text += fmt::format(" wr={}", +control.writeScoreboard);
  if (control.stall != 1) text += fmt::format(" stall={}", +control.stall);
  if (control.yield) text += " yield";
  if (instr.line != 0) text += fmt::format(" line={}", instr.line);
  return text.empty() ? text : " ;" + text;
}

std::string blockList(std::string_view label, std::span<const BlockId> blocks) {
  std::string text;
  for (const BlockId block : blocks) text += fmt::format("{}b{}", text.empty() ? label : ",", block.index());
  return text;
}

}  // namespace

std::string print(const Instr& instr) {
  std::string text;
  if (instr.defCount > 0) text = operandList(instr.defs()) + " = ";
  if (instr.isGuarded()) text += "@" + operandText({&instr.guard(), 1}) + " ";
  text += spelling(instr.opcode);
  if (instr.form != Form::Machine) text += fmt::format(".{}", kFormNames[static_cast<size_t>(instr.form)]);
  for (const Mod mod : instr.mods) text += fmt::format(".{}", spelling(mod));
  if (instr.useCount > 0) text += " " + operandList(instr.uses());
  if (instr.tiedCount > 0) text += " else " + operandList(instr.tied());
  return text + attributeText(instr);
}

std::string print(const Function& fn) {
  std::string text = fmt::format("func {} {}", fn.name, kStageNames[static_cast<size_t>(fn.stage)]);
  for (const ResourceField& field : kResourceFields) {
    const uint32_t value = fn.resources.*field.member;
    if (value != Resources().*field.member) text += fmt::format(" {}={}", field.name, value);
  }
  if (fn.resources.maxThreads[0] != 0)
    text += fmt::format(" {}={}", fn.resources.exactThreads ? "exactly" : "threads",
                        fmt::join(fn.resources.maxThreads, ","));
  text += '\n';
  for (const JumpTable& table : fn.jumpTables) {
    text += fmt::format("table {}: {}\n", table.bankOffset, fmt::join(table.successors, ","));
  }
  size_t index = 0;
  for (const Block& block : fn.blocks) {
    text +=
        fmt::format("b{}:{}{}{}{}{}{}\n", index++, blockList(" from=", block.preds), blockList(" to=", block.succs),
                    block.keepRolled ? " rolled" : "", block.cold ? " cold" : "", block.converged ? " converged" : "",
                    block.trips != 0 ? fmt::format(" trips={}", block.trips) : "");
    for (const Instr* instr : block.instrs) text += "  " + print(*instr) + '\n';
  }
  return text;
}

}  // namespace ptxng::ori
