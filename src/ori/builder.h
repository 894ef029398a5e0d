// Appends instructions to a list.
#pragma once

#include <array>
#include <initializer_list>
#include <vector>

#include "ori/function.h"

namespace ptxng::ori {

/// One operand of up to eight slots, lowest first.
class Vec {
 public:
  Vec() = default;
  Vec(Operand only) : slots_{only}, size_(1) {}  // NOLINT(google-explicit-constructor): a slot is a narrow operand.
  Vec(Operand low, Operand high) : slots_{low, high}, size_(2) {}
  explicit Vec(std::span<const Operand> slots) {
    for (const Operand slot : slots) push(slot);
  }

  void push(Operand slot) {
    slot.width = 1;
    slots_.at(size_++) = slot;
  }
  size_t size() const { return size_; }
  Operand& operator[](size_t slot) { return slots_[slot]; }
  Operand operator[](size_t slot) const { return slots_[slot]; }
  Operand low() const { return slots_[0]; }
  Operand high() const { return slots_[1]; }
  const Operand* begin() const { return slots_.data(); }
  const Operand* end() const { return slots_.data() + size_; }

  Vec operator-() const {
    Vec result = *this;
    result[0] = -result[0];
    return result;
  }

 private:
  std::array<Operand, 8> slots_;
  uint8_t size_ = 0;
};

inline Vec magnitude(Vec operand) {
  operand[0] = magnitude(operand[0]);
  return operand;
}
inline Vec imm64(uint64_t bits) { return {imm(static_cast<uint32_t>(bits)), imm(static_cast<uint32_t>(bits >> 32))}; }
inline Operand stackPointer() { return Operand::ofReg(target::kStackPointer, RegFile::Gpr); }
inline Vec globalDescriptor() {
  return {Operand::ofReg(kDescriptorRegister, RegFile::UGpr), Operand::ofReg(kDescriptorRegister + 1, RegFile::UGpr)};
}

/// The inputs of a LOP3 or PLOP3: combine them with `&`, `|`, `^` and `~` to write its table.
inline constexpr uint32_t kLutA = 0xf0;
inline constexpr uint32_t kLutB = 0xcc;
inline constexpr uint32_t kLutC = 0xaa;

enum class Sign : uint8_t { Unsigned, Signed };

class Builder {
 public:
  using Operands = std::initializer_list<Vec>;

  Builder(Function& fn, std::vector<Instr*>& out) : fn_(fn), out_(&out) {}

  Function& fn() const { return fn_; }
  void appendTo(std::vector<Instr*>& out) { out_ = &out; }
  void setLine(uint32_t line) { line_ = line; }
  uint32_t line() const { return line_; }
  /// The instruction that was appended last, to set its flags, form or offset.
  Instr& last() const { return *out_->back(); }

  Vec newValues(size_t count, RegFile file = RegFile::Gpr);
  Operand newPredicate() { return fn_.newValue(RegFile::Pred); }

  /// An empty Vec is no operand.
  Instr& emit(Opcode opcode, Mods mods, Operands defs, Operands uses);
  /// Makes `instr` another operation with the same results and guard.
  void rewrite(Instr& instr, Opcode opcode, Mods mods, Operands uses);

  /// These emit an instruction with one new result: 32 bits, 64 bits, or a predicate.
  Operand op(Opcode opcode, Mods mods, Operands uses);
  Vec op64(Opcode opcode, Mods mods, Operands uses);
  Operand test(Opcode opcode, Mods mods, Operands uses);

  Operand copy(Operand source);
  Operand add(Operand a, Operand b, Operand c = kZero) { return op(Opcode::IADD3, {}, {a, b, c}); }
  Operand subtract(Operand a, Operand b) { return add(a, -b); }
  Operand multiply(Operand a, Operand b, Operand addend = kZero) { return op(Opcode::IMAD, {}, {a, b, addend}); }
  Vec multiplyWide(Sign sign, Operand a, Operand b, const Vec& addend = imm64(0));
  Operand multiplyHigh(Sign sign, Operand a, Operand b);
  Operand logic(uint32_t table, Operand a, Operand b, Operand c = kZero);
  Operand bitAnd(Operand a, Operand b) { return logic(kLutA & kLutB, a, b); }
  Operand bitOr(Operand a, Operand b) { return logic(kLutA | kLutB, a, b); }
  Operand bitXor(Operand a, Operand b) { return logic(kLutA ^ kLutB, a, b); }
  /// Counts above 31 shift everything out.
  Operand shiftLeft(Operand a, Operand count) { return op(Opcode::SHF, {Mod::L, Mod::U32}, {a, count, kZero}); }
  Operand shiftRight(Sign sign, Operand a, Operand count);
  Operand permute(Operand a, Operand b, uint32_t bytes) { return op(Opcode::PRMT, {}, {a, imm(bytes), b}); }
  /// The low `bits` (8, 16 or 32) of `a`, extended to 32.
  Operand extend(Sign sign, Operand a, uint32_t bits);
  Vec widen(Sign sign, Operand a);
  Operand minimum(Sign sign, Operand a, Operand b);
  Operand maximum(Sign sign, Operand a, Operand b);

  /// `relation` is one of EQ, NE, LT, LE, GT and GE; `a` and `b` have one slot or two.
  Operand compare(Mod relation, Sign sign, const Vec& a, const Vec& b);
  Operand predicateLogic(uint32_t table, Operand a, Operand b, Operand c = kTrue);
  /// Works for predicates too.
  Operand select(Operand condition, Operand ifTrue, Operand ifFalse);
  Vec select(Operand condition, const Vec& ifTrue, const Vec& ifFalse);

  Vec add64(const Vec& a, const Vec& b);
  Vec subtract64(const Vec& a, const Vec& b) { return add64(a, -b); }
  Vec multiply64(const Vec& a, const Vec& b);
  Vec multiplyHigh64(Sign sign, const Vec& a, const Vec& b);
  /// Counts above 63 shift everything out.
  Vec shiftLeft64(const Vec& a, Operand count);
  Vec shiftRight64(Sign sign, const Vec& a, Operand count);

  Vec loadConstant(uint32_t bank, uint32_t offset, size_t slots = 1);
  /// The 32 bits that a relocation of this cubin::RelocationType puts into a MOV. It is a CVTA until it is encoded.
  Operand relocated(uint32_t type, Symbol symbol, int64_t addend = 0) {
    const Vec wide = imm64(addend);
    return op(Opcode::CVTA, {},
              {imm(type), imm(static_cast<uint32_t>(symbol.kind)), imm(symbol.index), wide.low(), wide.high()});
  }
  /// `name` as nvdisasm prints it, such as `SR_TID.X`.
  Operand specialRegister(std::string_view name) const;
  Operand readSpecial(std::string_view name) { return op(Opcode::S2R, {}, {specialRegister(name)}); }

 private:
  Function& fn_;
  std::vector<Instr*>* out_;
  uint32_t line_ = 0;
};

constexpr Mod unsignedMod(Sign sign) { return sign == Sign::Unsigned ? Mod::U32 : Mod::None; }

}  // namespace ptxng::ori
