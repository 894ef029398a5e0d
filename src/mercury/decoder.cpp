#include <llvm/Support/Endian.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "mercury/codec.h"
#include "mercury/isa.h"

namespace ptxng::mercury {
namespace {

bool decodeModifiers(const Isa& isa, const Form& form, uint64_t window, Mods& mods) {
  mods = {};
  size_t count = 0;
  for (const ModifierGroup& group : isa.groups(form)) {
    const std::span<const Choice> choices = isa.choices(group);
    const Choice* choice = choices.data();
    const Choice* const end = choice + choices.size();
    while (choice != end && choice->bits != (window & group.mask)) ++choice;
    if (choice == end) return false;
    count += choice->count;
    if (count > Mods::kCapacity) return false;
    for (size_t index = 0; index < choice->count; ++index) mods.add(choice->mods[index]);
  }
  return true;
}

uint8_t decodeWidth(const Isa& isa, const Slot& slot, uint64_t window) {
  unsigned width = slot.width;
  unsigned divisor = 1;
  for (const WidthTerm& term : isa.widthTerms(slot)) {
    if ((window & term.mask) != term.bits) continue;
    if (term.op == WidthOperator::Add) width += term.amount;
    if (term.op == WidthOperator::Multiply) width *= term.amount;
    if (term.op == WidthOperator::Divide) divisor *= term.amount;
  }
  return static_cast<uint8_t>(std::max(width / divisor, 1U));
}

int64_t decodeValue(const Slot& slot, Bits bits, uint32_t address) {
  const uint64_t raw = slot.value.read(bits) | slot.valueHigh.read(bits) << slot.value.size;
  const bool isOffset =
      slot.relative || slot.extended || slot.kind == OperandKind::Mem || slot.kind == OperandKind::Const;
  int64_t value = isOffset ? llvm::SignExtend64(raw, slot.value.size + slot.valueHigh.size) : static_cast<int64_t>(raw);
  value <<= slot.unitShift;
  return slot.relative ? value + address + kInstructionBytes : value;
}

/// Reads the fields that lie within one half of a word, which is far cheaper than shifting 128 bits.
class Halves {
 public:
  /// Bit 0 is cleared, so that an absent flag reads as false.
  explicit Halves(Word word) : halves_{word.low & ~uint64_t{1}, word.high} {}

  uint8_t number(Field field) const { return static_cast<uint8_t>(from(field.start) & (field.limit() - 1)); }
  uint8_t number(Field field, uint8_t absent) const { return field.size != 0 ? number(field) : absent; }
  uint8_t uniform(Field field) const {
    const uint8_t found = number(field);
    return field.size == 0 ? kAbsent : found == field.limit() - 1 ? kURZ : found;
  }
  bool flag(uint8_t bit) const { return (from(bit) & 1) != 0; }

 private:
  uint64_t from(uint8_t bit) const { return halves_[bit / 64] >> (bit % 64); }

  std::array<uint64_t, 2> halves_;
};

bool decodeOperand(const Isa& isa, const Slot& slot, Bits bits, const Halves& halves, uint32_t address,
                   Operand& operand) {
  operand.kind = slot.kind;
  operand.reg = slot.kind == OperandKind::UGpr ? halves.uniform(slot.reg) : halves.number(slot.reg, kRZ);
  if (slot.regHigh.size != 0) operand.reg = halves.number(slot.reg) | halves.number(slot.regHigh) << slot.reg.size;
  operand.width = slot.widthTerms.count != 0 ? decodeWidth(isa, slot, modifierWindow(bits)) : slot.width;
  operand.negate = halves.flag(slot.negateBit);
  operand.absolute = halves.flag(slot.absoluteBit);
  operand.invert = halves.flag(slot.invertBit);
  operand.reuse = halves.flag(slot.reuseBit);
  if (slot.reversed) operand.reg ^= kPT;
  if (slot.value.size != 0) {
    operand.value = decodeValue(slot, bits, address);
    operand.ureg = halves.uniform(slot.ureg);
    operand.descriptor = halves.uniform(slot.descriptor);
    operand.bank = halves.number(slot.bank);
  }
  const uint8_t selector = halves.number(slot.selector);
  operand.selector = slot.selectors[selector];
  return selector == 0 || operand.selector != Selector::None;
}

bool decodeAs(const Isa& isa, const Form& form, Bits bits, uint32_t address, Instruction& instruction) {
  if ((bits & toBits(form.fixedMask)) != toBits(form.fixedBits)) return false;
  if (!decodeModifiers(isa, form, modifierWindow(bits), instruction.mods)) return false;
  const Halves halves(toWord(bits));
  Operand* operand = instruction.operands.data();
  for (const Slot& slot : isa.slots(form)) {
    if (decodeOperand(isa, slot, bits, halves, address, *operand++)) continue;
    instruction.operands = {};
    return false;
  }
  instruction.mnemonic = form.mnemonic;
  instruction.defCount = form.resultCount;
  instruction.useCount = static_cast<uint8_t>(form.slots.count - form.resultCount);
  instruction.guard.reg = static_cast<uint8_t>(kGuardField.read(bits));
  instruction.guard.invert = kGuardInvertField.read(bits) != 0;
  if (instruction.guard.reg != kPT || instruction.guard.invert) instruction.guard.kind = form.guardKind;
  instruction.control = {.stall = static_cast<uint8_t>(kStallField.read(bits)),
                         .yield = kKeepWarpField.read(bits) == 0,
                         .writeScoreboard = static_cast<uint8_t>(kWriteScoreboardField.read(bits)),
                         .readScoreboard = static_cast<uint8_t>(kReadScoreboardField.read(bits)),
                         .waitMask = static_cast<uint8_t>(kWaitField.read(bits))};
  return true;
}

}  // namespace

Word wordAt(std::span<const uint8_t> code, uint32_t address) {
  return {llvm::support::endian::read64le(&code[address]), llvm::support::endian::read64le(&code[address + 8])};
}

std::optional<Instruction> decode(const Isa& isa, Word word, uint32_t address) {
  const Bits bits = toBits(word);
  std::optional<Instruction> result(std::in_place);
  uint16_t row = isa.firstWithOpcode[opcodeOf(bits)];
  while (row != 0 && !decodeAs(isa, isa.forms[row], bits, address, *result)) row = isa.forms[row].nextWithOpcode;
  result->form = row;
  if (row == 0) result.reset();
  return result;
}

}  // namespace ptxng::mercury
