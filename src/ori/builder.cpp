#include "ori/builder.h"

#include "mercury/codec.h"
#include "support/diagnostics.h"

namespace ptxng::ori {
namespace {

size_t countSlots(Builder::Operands operands) {
  size_t count = 0;
  for (const Vec& operand : operands) count += operand.size();
  return count;
}

void fillSlots(Builder::Operands operands, Operand* slots) {
  for (const Vec& operand : operands) {
    for (size_t slot = 0; slot < operand.size(); ++slot, ++slots) {
      *slots = operand[slot];
      slots->width = static_cast<uint8_t>(slot == 0 ? operand.size() : 0);
    }
  }
}

}  // namespace

Vec Builder::newValues(size_t count, RegFile file) {
  Vec values;
  while (values.size() < count) values.push(fn_.newValue(file));
  return values;
}

Instr& Builder::emit(Opcode opcode, Mods mods, Operands defs, Operands uses) {
  Instr* instr = fn_.newInstr(opcode, countSlots(defs), countSlots(uses));
  instr->mods = mods;
  instr->line = line_;
  fillSlots(defs, instr->slots);
  fillSlots(uses, instr->slots + instr->defCount);
  fn_.recordDefs(*instr);
  out_->push_back(instr);
  return *instr;
}

void Builder::rewrite(Instr& instr, Opcode opcode, Mods mods, Operands uses) {
  fn_.reshape(instr, instr.defCount, countSlots(uses), instr.tiedCount);
  fn_.setOpcode(instr, opcode);
  instr.form = Form::Machine;
  instr.mods = mods;
  fillSlots(uses, instr.slots + instr.defCount);
}

Operand Builder::op(Opcode opcode, Mods mods, Operands uses) {
  const Operand result = fn_.newValue();
  emit(opcode, mods, {result}, uses);
  return result;
}

Vec Builder::op64(Opcode opcode, Mods mods, Operands uses) {
  const Vec result = newValues(2);
  emit(opcode, mods, {result}, uses);
  return result;
}

Operand Builder::test(Opcode opcode, Mods mods, Operands uses) {
  const Operand result = newPredicate();
  emit(opcode, mods, {result}, uses);
  return result;
}

Operand Builder::copy(Operand source) {
  return isPredicate(source.file) ? test(Opcode::MOV, {}, {source}) : op(Opcode::MOV, {}, {source});
}

Vec Builder::multiplyWide(Sign sign, Operand a, Operand b, const Vec& addend) {
  return op64(Opcode::IMAD_WIDE, {unsignedMod(sign)}, {a, b, addend});
}

Operand Builder::multiplyHigh(Sign sign, Operand a, Operand b) {
  return op(Opcode::IMAD, {Mod::HI, unsignedMod(sign)}, {a, b, imm64(0)});
}

Operand Builder::logic(uint32_t table, Operand a, Operand b, Operand c) {
  return op(Opcode::LOP3, {}, {a, b, c, imm(table & 0xff)});
}

Operand Builder::shiftRight(Sign sign, Operand a, Operand count) {
  return op(Opcode::SHF, {Mod::R, sign == Sign::Signed ? Mod::S32 : Mod::U32, Mod::HI}, {kZero, count, a});
}

Operand Builder::extend(Sign sign, Operand a, uint32_t bits) {
  if (bits >= 32) return a;
  if (sign == Sign::Unsigned) return bitAnd(a, imm((1U << bits) - 1));
  return permute(a, kZero, bits == 8 ? 0x8880 : 0x9910);
}

Vec Builder::widen(Sign sign, Operand a) { return {a, sign == Sign::Signed ? shiftRight(sign, a, imm(31)) : kZero}; }

Operand Builder::minimum(Sign sign, Operand a, Operand b) {
  return op(Opcode::VIMNMX, {unsignedMod(sign)}, {a, b, kTrue});
}

Operand Builder::maximum(Sign sign, Operand a, Operand b) {
  return op(Opcode::VIMNMX, {unsignedMod(sign)}, {a, b, kFalse});
}

Operand Builder::compare(Mod relation, Sign sign, const Vec& a, const Vec& b) {
  if (a.size() == 1) return test(Opcode::ISETP, {relation, unsignedMod(sign), Mod::AND}, {a, b, kTrue});
  const Operand low = compare(relation, Sign::Unsigned, a.low(), b.low());
  return test(Opcode::ISETP, {relation, unsignedMod(sign), Mod::AND, Mod::EX}, {a.high(), b.high(), kTrue, low});
}

Operand Builder::predicateLogic(uint32_t table, Operand a, Operand b, Operand c) {
  return test(Opcode::PLOP3, {}, {a, b, c, imm(table & 0xff), kZero});
}

Operand Builder::select(Operand condition, Operand ifTrue, Operand ifFalse) {
  if (isPredicate(ifTrue.file)) return predicateLogic((kLutA & kLutB) | (~kLutA & kLutC), condition, ifTrue, ifFalse);
  return op(Opcode::SEL, {}, {ifTrue, ifFalse, condition});
}

Vec Builder::select(Operand condition, const Vec& ifTrue, const Vec& ifFalse) {
  Vec result;
  for (size_t slot = 0; slot < ifTrue.size(); ++slot) result.push(select(condition, ifTrue[slot], ifFalse[slot]));
  return result;
}

Vec Builder::add64(const Vec& a, const Vec& b) {
  const Vec sum = op64(Opcode::IADD3, {}, {a, b});
  last().form = Form::Int64;
  return sum;
}

Vec Builder::multiply64(const Vec& a, const Vec& b) {
  const Vec product = multiplyWide(Sign::Unsigned, a.low(), b.low());
  const Operand cross = multiply(a.high(), b.low(), product.high());
  return {product.low(), multiply(a.low(), b.high(), cross)};
}

Vec Builder::multiplyHigh64(Sign sign, const Vec& a, const Vec& b) {
  // Schoolbook, in an order where no partial sum can overflow 64 bits.
  const Operand lowest = multiplyHigh(Sign::Unsigned, a.low(), b.low());
  const Vec first = multiplyWide(Sign::Unsigned, a.high(), b.low(), {lowest, kZero});
  const Vec second = multiplyWide(Sign::Unsigned, a.low(), b.high(), {first.low(), kZero});
  const Vec top = multiplyWide(Sign::Unsigned, a.high(), b.high(), {first.high(), kZero});
  Vec product = add64(top, {second.high(), kZero});
  if (sign == Sign::Unsigned) return product;
  // Read as unsigned, a negative factor is 2^64 too large, which added the other factor to the high half.
  for (const auto& [factor, other] : {std::pair{a, b}, std::pair{b, a}}) {
    const Operand negative = shiftRight(Sign::Signed, factor.high(), imm(31));
    const Operand low = bitAnd(other.low(), negative);
    product = subtract64(product, {low, bitAnd(other.high(), negative)});
  }
  return product;
}

Vec Builder::shiftLeft64(const Vec& a, Operand count) {
  if (count.isImm() && count.bits < 64) {
    const Vec shifted = op64(Opcode::SHF, {}, {a, count});
    last().form = Form::Int64;
    return shifted;
  }
  const Operand low = shiftLeft(a.low(), count);
  return {low, op(Opcode::SHF, {Mod::L, Mod::U64, Mod::HI}, {a.low(), count, a.high()})};
}

Vec Builder::shiftRight64(Sign sign, const Vec& a, Operand count) {
  const Operand low =
      count.isImm() && count.bits >= 32
          ? shiftRight(sign, a.high(), imm(count.bits - 32))
          : op(Opcode::SHF, {Mod::R, sign == Sign::Signed ? Mod::S64 : Mod::U64}, {a.low(), count, a.high()});
  return {low, shiftRight(sign, a.high(), count)};
}

Vec Builder::loadConstant(uint32_t bank, uint32_t offset, size_t slots) {
  const Vec result = newValues(slots);
  emit(Opcode::LDC, {slots == 2 ? Mod::N64 : Mod::None}, {result}, {imm(bank), kZero}).offset =
      static_cast<int32_t>(offset);
  return result;
}

Operand Builder::specialRegister(std::string_view name) const {
  const std::optional<uint8_t> number = mercury::findSpecialRegister(fn_.target->isa(), name);
  if (!number) throw CompileError(line_, "Internal error: no special register " + std::string(name));
  return imm(*number);
}

}  // namespace ptxng::ori
