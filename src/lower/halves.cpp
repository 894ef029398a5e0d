// Arithmetic and comparisons on f16, bf16 and their pairs.
#include "lower/compare.h"
#include "lower/floats.h"

namespace ptxng::lower {
namespace {

using ori::Selector;

bool isHalfPair(ptx::Type type) { return type == ptx::Type::F16x2 || type == ptx::Type::Bf16x2; }
bool isBrainFloat(ptx::Type type) { return type == ptx::Type::Bf16 || type == ptx::Type::Bf16x2; }
Mod halfFormat(ptx::Type type) { return isBrainFloat(type) ? Mod::BF16_V2 : Mod::None; }

/// A scalar goes to both lanes, since the upper half of its register is garbage.
Operand readLanes(Lowering& l, size_t number, ptx::Type type) {
  const Operand value = l.read(number, type).low();
  return isHalfPair(type) ? value : part(value, Selector::H0_H0);
}

Mod combinerOf(const Lowering& l) { return l.has(ptx::Mod::Or) ? Mod::OR : l.has(ptx::Mod::Xor) ? Mod::XOR : Mod::AND; }
Operand combinedPredicate(Lowering& l) { return l.operandCount() > 3 ? l.read32(3) : kTrue; }

Operand compareHalves(Lowering& l, ptx::Type type) {
  return l.test(Opcode::HSETP2, {halfFormat(type), relationOf(l), flushOf(l), Mod::AND},
                {readLanes(l, 1, type), readLanes(l, 2, type), kTrue});
}

}  // namespace

bool isHalf(ptx::Type type) { return type == ptx::Type::F16 || type == ptx::Type::Bf16 || isHalfPair(type); }

Operand packHalves(Lowering& l, Operand high, Operand low) {
  if (l.supports(Mnemonic::F2FP)) return l.op(Opcode::F2FP, {Mod::F16, Mod::F32, Mod::PACK_AB}, {high, low});
  const Operand lower = l.op(Opcode::F2F, {Mod::F16, Mod::F32}, {low});
  return l.permute(lower, l.op(Opcode::F2F, {Mod::F16, Mod::F32}, {high}), 0x5410);
}

void lowerHalfArithmetic(Lowering& l) {
  using enum ptx::Opcode;
  const ptx::Opcode opcode = l.instr().opcode;
  const Mods mods = {halfFormat(l.type()), modIf(l, ptx::Mod::Oob, Mod::OOB), flushOf(l),
                     modIf(l, ptx::Mod::Sat, Mod::SAT), modIf(l, ptx::Mod::Relu, Mod::RELU)};
  const Operand a = readLanes(l, 1, l.type());
  if (opcode == Neg || opcode == Abs)
    return l.result(l.op(Opcode::HADD2, mods, {opcode == Neg ? -a : magnitude(a), -kZero}));

  const Operand b = readLanes(l, 2, l.type());
  if (opcode == Fma) return l.result(l.op(Opcode::HFMA2, mods, {a, b, readLanes(l, 3, l.type())}));
  if (opcode == Min || opcode == Max) {
    const bool magnitudes = l.has(ptx::Mod::Abs);
    return l.result(
        l.op(Opcode::HMNMX2,
             mods.with(modIf(l, ptx::Mod::PropagateNan, Mod::NaN)).with(modIf(l, ptx::Mod::Xorsign, Mod::XORSIGN)),
             {magnitudes ? magnitude(a) : a, magnitudes ? magnitude(b) : b, ori::boolean(opcode == Min)}));
  }
  const Operand value = l.op(opcode == Mul ? Opcode::HMUL2 : Opcode::HADD2, mods, {a, opcode == Sub ? -b : b});
  l.last().flags.contractible = !l.has(ptx::Mod::Rn) && !(opcode == Mul && mods.has(Mod::SAT));
  l.result(value);
}

void lowerHalfSetp(Lowering& l) {
  const ptx::Type type = l.type();
  if (!isHalfPair(type)) return finishSetp(l, compareHalves(l, type));
  const std::array outcomes = {l.newPredicate(), l.newPredicate()};
  l.emit(Opcode::HSETP2, {halfFormat(type), relationOf(l), flushOf(l), combinerOf(l)}, {outcomes[0], outcomes[1]},
         {readLanes(l, 1, type), readLanes(l, 2, type), combinedPredicate(l)});
  for (size_t lane = 0; lane < l.elements(0).size(); ++lane)
    l.write(l.elements(0)[lane], outcomes.at(lane), ptx::Type::Pred);
}

void lowerHalfSet(Lowering& l) {
  const ptx::Type type = l.type(1);
  if (!isInteger(l.type()) && l.type() != type) return finishSet(l, compareHalves(l, type));
  const Mods mods = {halfFormat(type), l.type() == type ? Mod::BF : Mod::None, relationOf(l), flushOf(l),
                     combinerOf(l)};
  l.result(l.op(Opcode::HSET2, mods, {readLanes(l, 1, type), readLanes(l, 2, type), combinedPredicate(l)}));
}

void lowerHalfFunction(Lowering& l, Mod function) {
  const Mods mods = {function, isBrainFloat(l.type()) ? Mod::BF16 : Mod::F16};
  const Operand a = l.read32(1);
  const Operand low = l.op(Opcode::MUFU, mods, {a});
  l.result(isHalfPair(l.type()) ? l.permute(low, l.op(Opcode::MUFU, mods, {part(a, Selector::H1)}), 0x5410) : low);
}

}  // namespace ptxng::lower
