// What the lowerings of floating-point instructions share.
#pragma once

#include <bit>

#include "lower/lowering.h"

namespace ptxng::lower {

inline constexpr uint32_t kSignBit = 0x80000000;

/// The machine's name for the instruction's `.rz`, `.rm` or `.rp`. Rounding to nearest has none.
Mod roundingOf(const Lowering& l);
inline Mod modIf(const Lowering& l, ptx::Mod written, Mod mod) { return l.has(written) ? mod : Mod::None; }
inline Mod flushOf(const Lowering& l) { return modIf(l, ptx::Mod::Ftz, Mod::FTZ); }

inline Operand immF32(float value) { return imm(std::bit_cast<uint32_t>(value)); }
/// `value` with the sign bit of `sign`.
inline Operand withSign(Lowering& l, Operand value, Operand sign) {
  return l.logic((kLutA & ~kLutB) | (kLutC & kLutB), value, imm(kSignBit), sign);
}

/// Arithmetic in single or double precision. None of it ever fuses.
class Floats {
 public:
  Floats(Lowering& l, ptx::Type type) : l_(l), wide_(type == ptx::Type::F64) {}

  bool wide() const { return wide_; }
  Vec constant(double value) const {
    return wide_ ? imm64(std::bit_cast<uint64_t>(value)) : Vec(immF32(static_cast<float>(value)));
  }

  Vec add(const Vec& a, const Vec& b, Mods mods = {}) const { return op(Opcode::FADD, Opcode::DADD, mods, {a, b}); }
  Vec mul(const Vec& a, const Vec& b, Mods mods = {}) const { return op(Opcode::FMUL, Opcode::DMUL, mods, {a, b}); }
  Vec fma(const Vec& a, const Vec& b, const Vec& c, Mods mods = {}) const {
    return op(Opcode::FFMA, Opcode::DFMA, mods, {a, b, c});
  }
  /// Turns the modifiers of `a` into a value.
  Vec apply(const Vec& a, Mods mods = {}) const { return wide_ ? add(-constant(0), a) : add(a, -constant(0), mods); }

  /// Whether the relation holds, and `also`.
  Operand test(Mods relation, const Vec& a, const Vec& b, Operand also = kTrue) const {
    return l_.test(wide_ ? Opcode::DSETP : Opcode::FSETP, relation.with(Mod::AND), {a, b, also});
  }
  Operand isNan(const Vec& a) const { return test({Mod::NaN}, a, a); }

  /// The machine's estimates. In double precision they read and give a high word only.
  Vec estimateReciprocal(const Vec& a) const { return estimate(Mod::RCP, Mod::RCP64H, a); }
  Vec estimateReciprocalRoot(const Vec& a) const { return estimate(Mod::RSQ, Mod::RSQ64H, a); }

 private:
  Vec op(Opcode narrow, Opcode wide, Mods mods, ori::Builder::Operands uses) const {
    return wide_ ? l_.op64(wide, mods, uses) : Vec(l_.op(narrow, mods, uses));
  }
  Vec estimate(Mod narrow, Mod wide, const Vec& a) const {
    return wide_ ? Vec(kZero, l_.op(Opcode::MUFU, {wide}, {a.high()})) : Vec(l_.op(Opcode::MUFU, {narrow}, {a}));
  }

  Lowering& l_;
  bool wide_;
};

/// Whether the type is f16, bf16 or a pair of either.
bool isHalf(ptx::Type type);
/// Two floats, each rounded to the nearest f16.
Operand packHalves(Lowering& l, Operand high, Operand low);
/// The halves' side of handlers that all floating-point types share.
void lowerHalfArithmetic(Lowering& l);
void lowerHalfSetp(Lowering& l);
void lowerHalfSet(Lowering& l);
void lowerHalfFunction(Lowering& l, Mod function);

/// `div.approx` and `div.full`, `rcp.approx`, and `sqrt.approx`.
void lowerApproximateDivide(Lowering& l);
void lowerApproximateReciprocal(Lowering& l);
void lowerApproximateRoot(Lowering& l);

}  // namespace ptxng::lower
