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
    if (predicate.isValue()) l.write(l.elements(0).back(), predicate, ptx::Type::Pred);
  }

  Operand value;
  Operand predicate = kTrue;
};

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
  const ValueAndPredicate results(l);
  emitMasked(l, Opcode::MATCH, {all ? Mod::ALL : Mod::ANY, source.size() == 2 ? Mod::U64 : Mod::None},
             {results.value, all ? Vec(results.predicate) : Vec()}, source);
  results.write(l);
}

void lowerRedux(Lowering& l) {
  using enum ptx::Mod;
  if (isFloat(l.type())) l.unsupported();
  const Mod logic = l.has(Or) ? Mod::OR : l.has(Xor) ? Mod::XOR : Mod::None;
  const Mod operation = l.has(Add) ? Mod::SUM : l.has(Min) ? Mod::MIN : l.has(Max) ? Mod::MAX : logic;
  const Operand total = l.fn().newValue();
  emitMasked(l, Opcode::REDUX, {operation, isSigned(l.type()) ? Mod::S32 : Mod::None}, {total}, l.read(1));
  l.result(total);
}

void lowerElect(Lowering& l) {
  const ValueAndPredicate results(l);
  emitMasked(l, Opcode::ELECT, {}, {results.value, results.predicate}, kTrue);
  results.write(l);
}

void lowerWarpSync(Lowering& l) { emitMasked(l, Opcode::WARPSYNC, {}, {}); }

}  // namespace ptxng::lower
