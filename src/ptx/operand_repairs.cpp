// Brings operands that have matched into the shapes that the lowerings expect.
#include <fmt/format.h>
#include <llvm/ADT/SmallVector.h>

#include "ptx/operand_checks.h"

namespace ptxng::ptx {

void OperandChecker::warnUnchecked(std::string_view consequence) {
  diagnostics_.report(
      Severity::Warning, line_,
      fmt::format("Argument {} of instruction '{}' has no meaning, though ptxas leaves it unchecked; {}", position_,
                  nameOf(spelling_->opcode), consequence));
}

void OperandChecker::leaveOut() {
  warnUnchecked("the instruction is left out");
  kept_ = false;
}

/// Nothing writes it before, and nothing reads it after.
Operand OperandChecker::unusedRegister(Type type) {
  const Type held = type == Type::Pred ? type : bitsTypeOf(bitsOf(type));
  const RegId id = body_.registers.add({.name = "%undefined", .type = held});
  return {.kind = OperandKind::Register, .base = Base::Register, .type = held, .index = id.index()};
}

void OperandChecker::finishValue(Operand& value, const OperandRule& rule, bool inVector) {
  const bool isResult = rule.role == Role::Result;
  if (value.is(OperandKind::Immediate) && !isResult) {
    const bool isBits = isFloat(value.type) ? bitsOf(value.type) == bitsOf(rule.type) : !isFloat(rule.type);
    if (!isBits && !literalFits(value, rule.type)) warnUnchecked("its bits are taken as they are");
    return convertLiteral(value, rule.type);
  }
  if (value.is(OperandKind::Symbol) && !isResult && !inVector) return checkAddressTaken(value, rule);
  if (value.is(OperandKind::Sink) || (value.is(OperandKind::Special) && !isResult)) return;
  const bool isUsable = value.is(OperandKind::Register) && (value.type == Type::Pred) == (rule.type == Type::Pred) &&
                        bitsOf(value.type) >= bitsOf(rule.type) && !(inVector && value.value != 0);
  if (isUsable) return;
  warnUnchecked(isResult ? "that result is discarded" : "its value is undefined");
  value = unusedRegister(rule.type);
}

void OperandChecker::finishAddress(Operand& address, const OperandRule& rule) {
  if (!address.is(OperandKind::Address)) {
    const bool isNumber = address.is(OperandKind::Immediate) && !isFloat(address.type);
    const bool isPointer = address.is(OperandKind::Register) && isIntegerOrBits(address.type);
    if (!isNumber && !isPointer && !address.is(OperandKind::Symbol)) return leaveOut();
    address.kind = OperandKind::Address;
  }
  const bool isWide = rule.space == Space::Generic || rule.space == Space::Global;
  if (isWide && address.base == Base::Register && !rule.narrow && !rule.tensorMemory)
    noteAddressWidth(bitsOf(address.type));
}

void OperandChecker::finishTuple(Operand& tuple, const OperandRule& rule) {
  const std::span<Operand> coordinates = elementsOf(elementsOf(tuple).back());
  for (Operand& coordinate : coordinates) {
    const bool isLayer = hasLayer(*spelling_) && &coordinate == coordinates.data();
    if (coordinate.is(OperandKind::Immediate)) convertLiteral(coordinate, isLayer ? Type::U32 : rule.type);
  }
}

/// A scalar in the place of a vector becomes its first element.
void OperandChecker::widenScalar(Operand& scalar, const OperandRule& rule) {
  llvm::SmallVector<Operand, 8> elements(rule.count, scalar);
  if (!scalar.is(OperandKind::Sink)) {
    warnUnchecked("all elements but the first are undefined");
    for (size_t at = 1; at < elements.size(); ++at) elements[at] = unusedRegister(rule.type);
  }
  scalar = {.kind = OperandKind::Vector, .index = static_cast<uint32_t>(body_.elementPool.size()), .value = rule.count};
  body_.elementPool.insert(body_.elementPool.end(), elements.begin(), elements.end());
}

void OperandChecker::finish(Operand& operand, const OperandRule& rule) {
  if (rule.role == Role::Address) return finishAddress(operand, rule);
  if (rule.role == Role::Tuple) return finishTuple(operand, rule);
  if (!holdsValue(rule.role)) return;
  if (operand.is(OperandKind::Pair)) {
    if (rule.needsPair || !elementsOf(operand)[1].is(OperandKind::Sink)) return finish(elementsOf(operand)[0], rule);
    operand = elementsOf(operand)[0];
  }
  if (rule.count > 0 && !operand.is(OperandKind::Vector)) widenScalar(operand, rule);
  if (!operand.is(OperandKind::Vector)) return finishValue(operand, rule, false);
  if (operand.value < rule.count) return leaveOut();
  if (rule.count == 0 && operand.value > 1) warnUnchecked("only its first element counts");
  operand.value = std::max<int64_t>(rule.count, 1);
  for (Operand& element : elementsOf(operand)) finishValue(element, rule, rule.count > 0 || element.value != 0);
  if (rule.count == 0) operand = elementsOf(operand)[0];
}

void OperandChecker::finishAll(Instr& instr, const Signature& signature) {
  Operand* operands = body_.operandPool.data() + instr.firstOperand;
  for (position_ = 0; position_ < instr.operandCount; ++position_) {
    Operand& operand = operands[position_];
    const OperandRule& rule = signature.operands[position_];
    if (operand.is(OperandKind::Register) && hasType(rule.plainTypes, operand.type)) continue;
    if (isIgnored(operand, rule)) {
      warnUnchecked("it and those after it are ignored");
      instr.operandCount = static_cast<uint8_t>(position_);
      return;
    }
    finish(operand, rule);
  }
}

}  // namespace ptxng::ptx
