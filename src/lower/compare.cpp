// Moves, selections and integer comparisons.
#include "lower/compare.h"

namespace ptxng::lower {
namespace {

constexpr auto kRelations = std::to_array<std::pair<ptx::Mod, Mod>>({
    {ptx::Mod::Eq, Mod::EQ},
    {ptx::Mod::Ne, Mod::NE},
    {ptx::Mod::Lt, Mod::LT},
    {ptx::Mod::Le, Mod::LE},
    {ptx::Mod::Gt, Mod::GT},
    {ptx::Mod::Ge, Mod::GE},
    {ptx::Mod::Lo, Mod::LT},
    {ptx::Mod::Ls, Mod::LE},
    {ptx::Mod::Hi, Mod::GT},
    {ptx::Mod::Hs, Mod::GE},
    {ptx::Mod::Equ, Mod::EQU},
    {ptx::Mod::Neu, Mod::NEU},
    {ptx::Mod::Ltu, Mod::LTU},
    {ptx::Mod::Leu, Mod::LEU},
    {ptx::Mod::Gtu, Mod::GTU},
    {ptx::Mod::Geu, Mod::GEU},
    {ptx::Mod::Num, Mod::NUM},
    {ptx::Mod::Nan, Mod::NaN},
});

Operand compareIntegers(Lowering& l, ptx::Type type) {
  const Mod relation = relationOf(l);
  // Equality does not care for the sign, and loads extend with zeros more often.
  if ((relation == Mod::EQ || relation == Mod::NE) && type == ptx::Type::S16) type = ptx::Type::U16;
  const Vec a = l.readExtended(1, type);
  return l.compare(relation, signOf(type), a, l.readExtended(2, type));
}

uint32_t truthOf(ptx::Type type) {
  switch (type) {
    case ptx::Type::F32:
      return 0x3f800000;
    case ptx::Type::F16:
      return 0x3c00;
    case ptx::Type::Bf16:
      return 0x3f80;
    default:
      return ~0U;
  }
}

}  // namespace

Mod relationOf(const Lowering& l) {
  const auto* row = std::ranges::find_if(kRelations, [&](const auto& relation) { return l.has(relation.first); });
  if (row == kRelations.end()) l.unsupported();
  return row->second;
}

Operand combineOutcome(Lowering& l, Operand outcome) {
  if (l.operandCount() < 4) return outcome;
  const uint32_t table = l.has(ptx::Mod::And) ? kLutA & kLutB : l.has(ptx::Mod::Or) ? kLutA | kLutB : kLutA ^ kLutB;
  return l.predicateLogic(table, outcome, l.read32(3));
}

void finishSetp(Lowering& l, Operand outcome) {
  const std::span<const ptx::Operand> results = l.elements(0);
  const Operand first = combineOutcome(l, outcome);
  if (results.size() == 2) l.write(results[1], combineOutcome(l, inverted(outcome)), ptx::Type::Pred);
  l.write(results[0], first, ptx::Type::Pred);
}

void finishSet(Lowering& l, Operand outcome) {
  l.result(l.select(combineOutcome(l, outcome), imm(truthOf(l.type())), kZero));
}

void lowerMov(Lowering& l) {
  if (l.instr().vectorSize == 1) return l.write(l.operand(0), l.read(1), l.type());
  std::vector<Vec> values;
  for (const ptx::Operand& source : l.elements(1)) values.push_back(l.read(source, l.type()));
  if (values.size() != l.elements(0).size()) l.unsupported();
  for (size_t index = 0; index < values.size(); ++index) l.write(l.elements(0)[index], values[index], l.type());
}

void lowerSetp(Lowering& l) { finishSetp(l, compareIntegers(l, l.type())); }

void lowerSet(Lowering& l) { finishSet(l, compareIntegers(l, l.type(1))); }

void lowerSelp(Lowering& l) {
  const Vec ifTrue = l.read(1);
  const Vec ifFalse = l.read(2);
  l.result(l.select(l.read32(3), ifTrue, ifFalse));
}

void lowerSlct(Lowering& l) {
  const Vec ifTrue = l.read(1);
  const Vec ifFalse = l.read(2);
  const Operand chooser = l.read32(3);
  const Mods mods = {Mod::GE, l.has(ptx::Mod::Ftz) ? Mod::FTZ : Mod::None, Mod::AND};
  const Operand first = l.test(isFloat(l.type(1)) ? Opcode::FSETP : Opcode::ISETP, mods, {chooser, kZero, kTrue});
  l.result(l.select(first, ifTrue, ifFalse));
}

}  // namespace ptxng::lower
