// Reads and writes PTX operands.
#include "lower/lowering.h"
#include "lower/packing.h"

namespace ptxng::lower {

Variable Lowering::registerVariable(ptx::RegId reg) {
  Variable& first = calls_.back().registers[reg];
  if (first.valid()) return first;
  const ptx::Type declared = body().typeOf(reg);
  first = newVariable(declared == ptx::Type::Pred ? ori::RegFile::Pred : ori::RegFile::Gpr);
  for (size_t slot = 1; slot < slotsOf(declared); ++slot) newVariable();
  return first;
}

Variable Lowering::carry() {
  if (!carry_.valid()) carry_ = newVariable(ori::RegFile::Pred);
  return carry_;
}

const ptx::Variable* Lowering::variableOf(const ptx::Operand& operand) const {
  return ptx::variableOf(operand, module_, function(), body());
}

Vec Lowering::read(const ptx::Operand& source, ptx::Type type) {
  const size_t slots = slotsOf(type);
  Vec value;
  switch (source.kind) {
    case ptx::OperandKind::Register: {
      const Variable first = registerVariable(source.reg());
      if (debugging() && !isKnownHere(first)) markRegister(source.reg());
      if (source.type == ptx::Type::Pred) {
        value.push(source.negated ? inverted(get(first)) : get(first));
        return value;
      }
      while (value.size() < std::min(slots, slotsOf(source.type)))
        value.push(get(Variable(first.index() + value.size())));
      break;
    }
    case ptx::OperandKind::Immediate:
      if (source.type == ptx::Type::Pred) {
        value.push(ori::boolean((source.bits() != 0) != source.negated));
        return value;
      }
      value = imm64(source.bits());
      break;
    case ptx::OperandKind::Special:
      value = readSpecialRegister(*this, source);
      if (isPredicate(value.low().file) && source.negated) value = inverted(value.low());
      break;
    case ptx::OperandKind::Symbol:
      value = symbolAddress(source);
      break;
    case ptx::OperandKind::Vector: {
      const std::span<const ptx::Operand> parts = body().elements(source);
      value = readPacked(*this, parts, bitsType(bitsOf(type) / static_cast<uint32_t>(parts.size())));
      break;
    }
    case ptx::OperandKind::Sink:
      break;
    default:
      unsupported();
  }
  while (value.size() < slots) value.push(kZero);
  if (value.size() > slots) value = Vec(std::span(value.begin(), slots));
  return value;
}

Vec Lowering::readExtended(size_t number, ptx::Type type) {
  const Vec value = read(number, type);
  if (bitsOf(type) >= 32) return value;
  if (!value.low().isImm()) return extend(signOf(type), value.low(), bitsOf(type));
  const uint32_t unused = 32 - bitsOf(type);
  const uint32_t top = value.low().bits << unused;
  return imm(isSigned(type) ? static_cast<uint32_t>(static_cast<int32_t>(top) >> unused) : top >> unused);
}

void Lowering::write(const ptx::Operand& destination, const Vec& value, ptx::Type type, bool extended) {
  if (destination.is(ptx::OperandKind::Sink)) return;
  if (destination.is(ptx::OperandKind::Vector)) {
    const std::span<const ptx::Operand> parts = body().elements(destination);
    return writeUnpacked(*this, parts, value, bitsType(bitsOf(type) / static_cast<uint32_t>(parts.size())));
  }
  if (!destination.is(ptx::OperandKind::Register)) unsupported();

  Vec whole = value;
  if (bitsOf(destination.type) > bitsOf(type) && !extended) whole[0] = extend(signOf(type), whole[0], bitsOf(type));
  while (whole.size() < slotsOf(destination.type)) whole.push(widen(signOf(type), whole[whole.size() - 1]).high());
  const Variable first = registerVariable(destination.reg());
  if (debugging()) assigned_.push_back(destination.reg());
  const bool onlyAssignment = !debugging() && calls_.back().assignments[destination.reg()] == 1;
  for (size_t slot = 0; slot < slotsOf(destination.type); ++slot) {
    const Variable variable(first.index() + slot);
    set(variable, whole[slot]);
    if (onlyAssignment && whole[slot].isImm()) fixConstant(variable, whole[slot].plain());
  }
}

}  // namespace ptxng::lower
