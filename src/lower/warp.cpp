// Operations among the lanes of a warp. Each keeps its mask: src/warp decides how those lanes meet.
#include "lower/lowering.h"

namespace ptxng::lower {
namespace {

void emitMasked(Lowering& l, Opcode opcode, Mods mods, Lowering::Operands defs, const Vec& a = {}, const Vec& b = {},
                const Vec& c = {}) {
  // The forms from before PTX 6.0 have no mask, and take whichever lanes are active.
  const bool mayLackMask = opcode == Opcode::SHFL || opcode == Opcode::VOTE;
  if (mayLackMask && !l.has(ptx::Mod::Sync)) {
    l.emit(opcode, mods, defs, {a, b, c});
    return;
  }
  const Operand mask = l.read32(l.operandCount() - 1);
  l.emit(opcode, mods, defs, {a, b, c, mask}).form = ori::Form::Masked;
}

/// The results of an instruction whose first operand is `d` or `d|p`.
struct ValueAndPredicate {
  explicit ValueAndPredicate(Lowering& l) : value(l.fn().newValue()) {
    if (l.elements(0).size() == 2) predicate = l.newPredicate();
  }

  void write(Lowering& l) const {
    l.write(l.elements(0).front(), value, ptx::Type::B32);
    if (l.elements(0).size() == 2) l.write(l.elements(0).back(), predicate, ptx::Type::Pred);
  }

  Operand value;
  Operand predicate = kTrue;
};

/// On sm_75, which is the one without REDUX, lanes outside the mask may take part and must be counted out.
bool countsBystanders(const Lowering& l) { return !l.supports(mercury::Mnemonic::REDUX); }

Operand amongMembers(Lowering& l, Operand lanes) {
  return l.has(ptx::Mod::Sync) ? l.bitAnd(lanes, l.read32(l.operandCount() - 1)) : lanes;
}

Operand membersWith(Lowering& l, Operand condition) {
  const Operand ballot = l.fn().newValue();
  emitMasked(l, Opcode::VOTE, {Mod::ANY}, {ballot, kTrue}, condition);
  return amongMembers(l, ballot);
}

void voteByBallots(Lowering& l) {
  using enum ptx::Mod;
  const Operand condition = l.read32(1);
  Operand lanes = membersWith(l, l.has(All) ? inverted(condition) : condition);
  if (l.has(Uni)) lanes = l.minimum(Sign::Unsigned, lanes, membersWith(l, inverted(condition)));
  l.result(l.has(Ballot) ? lanes : l.compare(l.has(Any) ? Mod::NE : Mod::EQ, Sign::Unsigned, lanes, kZero));
}

}  // namespace

void lowerShuffle(Lowering& l) {
  using enum ptx::Mod;

  const Mod mode = l.has(Up) ? Mod::UP : l.has(Down) ? Mod::DOWN : l.has(Bfly) ? Mod::BFLY : Mod::IDX;
  const ValueAndPredicate results(l);
  const Operand source = l.read32(1);
  const Operand lane = l.read32(2);
  emitMasked(l, Opcode::SHFL, {mode}, {results.value, results.predicate.isValue() ? Vec(results.predicate) : Vec()},
             source, lane, l.read32(3));
  results.write(l);
}

void lowerVote(Lowering& l) {
  using enum ptx::Mod;
  if (countsBystanders(l)) return voteByBallots(l);
  const Operand ballot = l.has(Ballot) ? l.fn().newValue() : kZero;
  const Operand verdict = l.has(Ballot) ? kTrue : l.newPredicate();
  const Mod mode = l.has(All) ? Mod::ALL : l.has(Uni) ? Mod::EQ : Mod::ANY;
  emitMasked(l, Opcode::VOTE, {mode}, {ballot, verdict}, l.read32(1));
  l.result(l.has(Ballot) ? ballot : verdict);
}

void lowerActiveMask(Lowering& l) {
  const Operand lanes = l.fn().newValue();
  l.emit(Opcode::VOTE, {Mod::ANY}, {lanes, kTrue}, {kTrue});
  l.result(lanes);
}

void lowerMatch(Lowering& l) {
  const Vec source = l.read(1);
  const bool all = l.has(ptx::Mod::All);
  ValueAndPredicate results(l);
  if (countsBystanders(l)) {
    emitMasked(l, Opcode::MATCH, {Mod::ANY, source.size() == 2 ? Mod::U64 : Mod::None}, {results.value}, source);
    results.value = amongMembers(l, results.value);
    if (all) {
      results.predicate = l.compare(Mod::EQ, Sign::Unsigned, results.value, membersWith(l, kTrue));
      results.value = l.select(results.predicate, results.value, kZero);
    }
    return results.write(l);
  }
  emitMasked(l, Opcode::MATCH, {all ? Mod::ALL : Mod::ANY, source.size() == 2 ? Mod::U64 : Mod::None},
             {results.value, all ? Vec(results.predicate) : Vec()}, source);
  results.write(l);
}

void lowerRedux(Lowering& l) {
  using enum ptx::Mod;
  const Mod logic = l.has(Or) ? Mod::OR : l.has(Xor) ? Mod::XOR : Mod::None;
  const Mod extreme = l.has(Abs) ? (l.has(Min) ? Mod::MINABS : Mod::MAXABS) : l.has(Min) ? Mod::MIN : Mod::MAX;
  const Mod operation = l.has(Add) ? Mod::SUM : l.has(Min) || l.has(Max) ? extreme : logic;
  const Mod type = isFloat(l.type()) ? Mod::F32 : isSigned(l.type()) ? Mod::S32 : Mod::None;
  const Operand total = l.fn().newValue();
  emitMasked(l, Opcode::REDUX, {operation, type, l.has(PropagateNan) ? Mod::NaN : Mod::None}, {total}, l.read(1));
  l.result(total);
}

void lowerElect(Lowering& l) {
  const ValueAndPredicate results(l);
  emitMasked(l, Opcode::ELECT, {}, {results.value, results.predicate}, kTrue);
  results.write(l);
}

void lowerWarpSync(Lowering& l) { emitMasked(l, Opcode::WARPSYNC, {}, {}); }

}  // namespace ptxng::lower
