#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "mercury/codec.h"
#include "mercury/isa.h"

namespace ptxng::mercury {
namespace {

std::string signedHex(int64_t value) { return fmt::format("{:#x}", value); }

/// nvdisasm puts a space after the values that it spells out.
std::string floatText(uint64_t bits, int exponentBits, int fractionBits) {
  const uint64_t fraction = bits & ((uint64_t{1} << fractionBits) - 1);
  const int largest = (1 << exponentBits) - 1;
  const int exponent = static_cast<int>(bits >> fractionBits) & largest;
  const bool negative = ((bits >> (exponentBits + fractionBits)) & 1) != 0;
  if (exponent == largest) {
    const char* const nan = (fraction >> (fractionBits - 1)) != 0 ? "QNAN" : "SNAN";
    return fmt::format("{}{} ", negative ? '-' : '+', fraction == 0 ? "INF" : nan);
  }
  const uint64_t significand = fraction | (exponent != 0 ? uint64_t{1} << fractionBits : 0);
  if (significand == 0) return negative ? "-0.0 " : "0";
  const double size = std::ldexp(static_cast<double>(significand), std::max(exponent, 1) - largest / 2 - fractionBits);
  const double value = negative ? -size : size;
  return size >= 1e9 ? fmt::format("{:.20e}", value) : fmt::format("{:.20g}", value);
}

std::string immediateText(const Instruction& instruction, Style style, int64_t value) {
  const auto half = [&](int64_t bits) {
    bool isBf16 = instruction.mods.has(Mod::BF16_V2);
    for (const Mod mod : instruction.mods) isBf16 = mod == Mod::BF16 || (isBf16 && mod != Mod::F16);
    return isBf16 ? floatText(bits & 0xffff, 8, 7) : floatText(bits & 0xffff, 5, 10);
  };
  switch (style) {
    case Style::Signed:
      return signedHex(static_cast<int32_t>(value));
    case Style::Typed:
      return signedHex(instruction.mods.has(Mod::U32) || instruction.mods.has(Mod::U64) ? value
                                                                                        : static_cast<int32_t>(value));
    case Style::F32:
      return floatText(value, 8, 23);
    case Style::F64:
      return floatText(value, 11, 20);
    case Style::Half:
      return half(value);
    case Style::Halves:
      return half(value >> 16) + ", " + half(value);
    case Style::Channels:
      return value == 0xf ? "" : signedHex(value);
    case Style::Predicates:
      return value == 0xff ? "" : signedHex(value);
    case Style::Set: {
      std::string members;
      for (int bit = 5; bit >= 0; --bit) {
        if (((value >> bit) & 1) != 0) members += fmt::format("{}{}", members.empty() ? "" : ",", bit);
      }
      return members.empty() ? "" : "{" + members + "}";
    }
    default:
      return signedHex(value);
  }
}

std::string registerText(OperandKind kind, uint8_t number) {
  const bool uniform = kind == OperandKind::UGpr || kind == OperandKind::UPred;
  const bool predicate = kind == OperandKind::Pred || kind == OperandKind::UPred;
  const std::string file = std::string(uniform ? "U" : "") + (predicate ? "P" : "R");
  if (number == neutralRegister(kind)) return file + (predicate ? "T" : "Z");
  return file + std::to_string(number);
}

std::string selectorText(const Operand& operand) {
  return operand.selector == Selector::None ? "" : fmt::format(".{}", spelling(operand.selector));
}

std::string addressText(const Slot& slot, const Operand& operand) {
  std::string text;
  const auto add = [&text](const std::string& part) { text += (text.empty() ? "" : "+") + part; };
  const bool hasIndex = operand.ureg != kAbsent && !(slot.hiddenIfNeutral && operand.ureg == kURZ);
  if (slot.style == Style::Tmem && operand.ureg == kURZ && operand.value != 0)
    return fmt::format("[{:#x}]", static_cast<uint32_t>(operand.value));
  if (slot.style == Style::Narrow) add("RZ.U32");
  const bool suffixed = operand.selector != Selector::None && operand.selector != Selector::Policy &&
                        (operand.reg != kRZ || (hasIndex && operand.selector != Selector::U32));
  const bool wide = slot.style == Style::Wide;
  if (operand.reg != kRZ || suffixed || (wide && !(slot.terse && hasIndex)) || (!hasIndex && operand.value == 0)) {
    add(registerText(OperandKind::Gpr, operand.reg) + (wide ? ".64" : "") + (suffixed ? selectorText(operand) : ""));
  }
  if (hasIndex) add(registerText(OperandKind::UGpr, operand.ureg));
  if (operand.value != 0) {
    const bool isAbsolute =
        text.empty() && operand.kind == OperandKind::Mem && slot.value.size != 0 && slot.style != Style::Signed;
    add(signedHex(isAbsolute ? static_cast<int64_t>(operand.value & (slot.value.limit() - 1)) : operand.value));
  }
  return "[" + text + "]";
}

std::string bareText(const Isa& isa, const Instruction& instruction, const Slot& slot, const Operand& operand,
                     uint32_t address) {
  switch (operand.kind) {
    case OperandKind::None:
      return "_";
    case OperandKind::Barrier:
      return fmt::format("B{}", operand.reg);
    case OperandKind::Scoreboard:
      return fmt::format("SB{}", operand.reg);
    case OperandKind::PredFile:
      return slot.style == Style::Uniform ? "UPR" : "PR";
    case OperandKind::Special: {
      const std::string_view name = specialRegisterName(isa, static_cast<uint8_t>(operand.value));
      return name.empty() ? fmt::format("SR{}", operand.value) : std::string(name);
    }
    case OperandKind::Imm:
      if (slot.value.size + slot.valueHigh.size == 64)
        return fmt::format("{:#x}", static_cast<uint64_t>(operand.value));
      return immediateText(instruction, slot.style, operand.value);
    case OperandKind::Const:
      if (slot.reg.size == 0 && operand.reg == kRZ &&
          (operand.ureg == kAbsent || (slot.hiddenIfNeutral && operand.ureg == kURZ))) {
        return fmt::format("c[{:#x}]{}[{:#x}]", operand.bank, slot.style == Style::Halves ? " " : "", operand.value);
      }
      return fmt::format("c[{:#x}]{}", operand.bank, addressText(slot, operand));
    case OperandKind::Mem:
      // Where a descriptor can be marked as a policy, only such a one is printed.
      if (operand.descriptor == kAbsent ||
          (slot.selectors[1] == Selector::Policy && operand.selector == Selector::None))
        return addressText(slot, operand);
      return fmt::format("desc[{}]{}", registerText(OperandKind::UGpr, operand.descriptor), addressText(slot, operand));
    case OperandKind::Target:
      return signedHex(slot.style == Style::Distance ? operand.value - address - kInstructionBytes : operand.value);
    default:
      return registerText(operand.kind, operand.reg);
  }
}

std::string operandText(const Isa& isa, const Instruction& instruction, const Slot& slot, const Operand& operand,
                        uint32_t address) {
  std::string text = bareText(isa, instruction, slot, operand, address);
  if (slot.style == Style::Bracket) return "[" + text + "]";
  if (slot.style == Style::Policy) return "desc[" + text + "]";
  if (slot.style == Style::Gdesc) return "gdesc[" + text + "]";
  if (slot.style == Style::Consecutive) return fmt::format("[{}], [UR{}]", text, operand.reg + 1);
  if (slot.style == Style::Idesc)
    return fmt::format("tmem[{}], idesc[{}]", text, registerText(operand.kind, std::min<int>(operand.reg + 1, kURZ)));
  if (slot.style == Style::Tmem) return operand.kind == OperandKind::Mem ? "tmem" + text : "tmem[" + text + "]";
  if (operand.kind == OperandKind::Mem) return text;
  const std::string selector = selectorText(operand);
  const bool selectsFirst = operand.kind == OperandKind::UGpr || operand.kind == OperandKind::Const ||
                            (slot.reuseBit == 0 && slot.selector.size == 1);
  if (selectsFirst) text += selector;
  if (operand.absolute) text = "|" + text + "|";
  if (operand.negate) text.insert(0, "-");
  const bool predicate = operand.kind == OperandKind::Pred || operand.kind == OperandKind::UPred;
  if (operand.invert) text.insert(0, predicate ? "!" : "~");
  // Yielding gives the flags of the control field another meaning, but not the one that sparse metadata has elsewhere.
  const bool flagInControlField = slot.reuseBit >= 122;
  if (operand.reuse && !(instruction.control.yield && flagInControlField)) text += ".reuse";
  if (!selectsFirst) text += selector;
  return slot.style == Style::Sign ? text + ".SIGN" : text;
}

std::string headText(const Isa& isa, const Instruction& instruction) {
  const Operand& guard = instruction.guard;
  const bool always = guard.reg == kPT && !guard.invert;
  const uint8_t name = isa.mnemonicNames[static_cast<size_t>(instruction.mnemonic)];
  return (always ? "" : "@" + operandText(isa, instruction, {}, guard, 0) + " ") +
         std::string(name != 0 ? isa.names[name].data() : spelling(instruction.mnemonic));
}

/// The name that nvdisasm gives to a multiplication that only moves, shifts or adds.
std::string_view multiplyAlias(const Instruction& instruction) {
  if (instruction.mnemonic != Mnemonic::IMAD || !instruction.mods.without(Mod::U32).empty()) return "";
  const Operand& factor = instruction.use(1);
  const Operand& addend = instruction.use(2);
  if (factor.kind == OperandKind::UGpr || addend.kind == OperandKind::UGpr) return "";
  const auto isZero = [](const Operand& operand) { return operand.kind == OperandKind::Gpr && operand.reg == kRZ; };
  if (isZero(instruction.use(0)) || isZero(factor)) return ".MOV";
  if (factor.kind != OperandKind::Imm) return "";
  const auto multiplier = static_cast<uint32_t>(factor.value);
  if (multiplier == 0) return ".MOV";
  if (multiplier == 1) return isZero(addend) ? ".MOV" : ".IADD";
  const bool shifts = std::has_single_bit(multiplier) && multiplier != 0x10000 && multiplier != 0x80000000;
  return shifts && isZero(addend) ? ".SHL" : "";
}

/// The decoder lists modifiers group by group, so each group's are the longest of its choices that comes next.
std::string takeModifiers(const Isa& isa, const ModifierGroup& group, std::span<const Mod>& rest) {
  Choice taken{};
  for (const Choice& choice : isa.choices(group)) {
    if (choice.count >= taken.count && choice.count <= rest.size() &&
        std::equal(rest.begin(), rest.begin() + choice.count, choice.mods.begin())) {
      taken = choice;
    }
  }
  std::string text;
  for (const Mod mod : rest.first(taken.count)) text += fmt::format(".{}", spelling(mod));
  rest = rest.subspan(taken.count);
  return taken.shown != 0 ? isa.names[taken.shown].data() : text;
}

}  // namespace

std::string print(const Isa& isa, const Instruction& instruction, uint32_t address) {
  if (instruction.form == 0) return describe(instruction);
  const Form& form = isa.forms[instruction.form];
  std::string text = headText(isa, instruction) + std::string(multiplyAlias(instruction));
  std::span<const Mod> rest(instruction.mods.begin(), instruction.mods.end());
  for (const ModifierGroup& group : isa.groups(form)) {
    if (group.place == Place::Nowhere) takeModifiers(isa, group, rest);
    if (group.place == Place::Mnemonic) text += takeModifiers(isa, group, rest);
  }
  const char* separator = " ";
  for (const PrintItem item : isa.printItems(form)) {
    std::string part;
    if (item.isGroup) {
      const ModifierGroup& group = isa.groups(form)[item.index];
      const std::string names = takeModifiers(isa, group, rest);
      if (group.place == Place::Suffix) text += names;
      if (group.place == Place::Own && !names.empty()) part = names.substr(1);
    } else {
      const Slot& slot = isa.slots(form)[item.index];
      const Operand& operand = instruction.operands[item.index];
      const bool neutral =
          operand.kind == OperandKind::Imm ? operand.value == 0 : operand.reg == neutralRegister(operand.kind);
      if (slot.hiddenIfNeutral && neutral && !operand.invert && operand.kind != OperandKind::Mem &&
          operand.kind != OperandKind::Const)
        continue;
      if (slot.tight) separator = " ";
      part = operandText(isa, instruction, slot, operand, address);
    }
    if (part.empty()) continue;
    text += separator + part;
    separator = ", ";
  }
  if (text.back() == ' ') text.pop_back();
  return text;
}

std::string describe(const Instruction& instruction) {
  const Isa& isa = sm90Isa();
  std::string text = headText(isa, instruction);
  for (const Mod mod : instruction.mods) text += fmt::format(".{}", spelling(mod));
  const auto list = [&](std::span<const Operand> operands) {
    const char* separator = " ";
    for (const Operand& operand : operands) {
      text += separator + operandText(isa, instruction, {}, operand, 0);
      separator = ", ";
    }
  };
  list(instruction.defs());
  if (instruction.defCount != 0) text += " =";
  list(instruction.uses());
  return text;
}

}  // namespace ptxng::mercury
