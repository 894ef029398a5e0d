// Operands and instructions of Ori.
//
// Every value is one register wide: 32 bits, or one predicate. A wider operand is a run of slots, which the allocator
// must place in adjacent, aligned registers. Packing and unpacking are therefore no instructions at all.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "ori/opcode.h"
#include "support/id.h"

namespace ptxng::ori {

using ValueId = Id<struct ValueTag>;
using BlockId = Id<struct BlockTag>;

enum class RegFile : uint8_t { Gpr, Pred, UGpr, UPred, Barrier };
inline constexpr size_t kRegFileCount = 5;

constexpr bool isPredicate(RegFile file) { return file == RegFile::Pred || file == RegFile::UPred; }
constexpr bool isUniform(RegFile file) { return file == RegFile::UGpr || file == RegFile::UPred; }

/// One slot. The first slot of an operand has its width and its modifiers.
struct Operand {
  /// A bit each, which is the quickest to test.
  enum class Kind : uint8_t {
    Undef = 0,  ///< Any bits will do. Once operands are legal, only phis and tied sources have it.
    Value = 1,
    Reg = 2,   ///< A machine register. Before allocation only reserved ones appear: see `kDescriptorRegister`.
    Imm = 4,   ///< 0 is RZ. In the predicate file 1 is PT and 0 is !PT. As a result, it is discarded.
    Bank = 8,  ///< A word of a constant bank: the bank times 65536, plus the offset. Only among legal sources.
  };

  uint32_t bits = 0;
  Kind kind : 4 = Kind::Undef;
  RegFile file : 4 = RegFile::Gpr;
  uint8_t width = 1;  ///< 0 in the later slots of a run.
  Selector selector = Selector::None;
  bool negate : 1 = false;
  bool absolute : 1 = false;  ///< Applies before `negate`.
  bool invert : 1 = false;    ///< `!p` or `~x`.
  bool reuse : 1 = false;
  uint8_t spare : 4 = 0;  ///< Leaves no padding, so that two slots compare as one word.

  static constexpr Operand ofValue(ValueId id, RegFile file) { return Operand{id.index(), Kind::Value, file}; }
  static constexpr Operand ofReg(uint32_t number, RegFile file) { return Operand{number, Kind::Reg, file}; }
  static constexpr Operand ofBank(uint32_t bank, uint32_t offset) { return Operand{bank << 16 | offset, Kind::Bank}; }
  static constexpr Operand undefined(RegFile file) { return Operand{0, Kind::Undef, file}; }

  constexpr bool isValue() const { return isOfKind(Kind::Value); }
  constexpr bool isReg() const { return isOfKind(Kind::Reg); }
  constexpr bool isImm() const { return isOfKind(Kind::Imm); }
  constexpr bool isBank() const { return isOfKind(Kind::Bank); }
  constexpr bool isUndef() const { return kind == Kind::Undef; }
  bool hasModifiers() const { return (word() & modifierBits()) != 0; }
  /// Whether it is exactly this constant, without modifiers.
  bool is(uint32_t constant) const {
    const uint64_t compared = Operand{~0U, Kind::Imm, RegFile::Gpr, 0}.word() | modifierBits();
    return (word() & compared) == Operand{constant, Kind::Imm, RegFile::Gpr, 0}.word();
  }
  constexpr ValueId value() const { return ValueId(bits); }

  /// The same value, register or constant as a plain one-slot operand.
  constexpr Operand plain() const { return Operand{bits, kind, file}; }
  /// Names what `other` names, keeping this slot's width and modifiers.
  constexpr void retarget(Operand other) {
    bits = other.bits;
    kind = other.kind;
    file = other.file;
    if (isImm() && isPredicate(file) && invert) {
      bits ^= 1;
      invert = false;
    }
  }

  bool operator==(const Operand& other) const { return word() == other.word(); }

 private:
  constexpr bool isOfKind(Kind one) const { return (static_cast<uint8_t>(kind) & static_cast<uint8_t>(one)) != 0; }
  uint64_t word() const { return std::bit_cast<uint64_t>(*this); }
  static uint64_t modifierBits() {
    return Operand{.width = 0, .selector = Selector{0xff}, .negate = true, .absolute = true, .invert = true}.word();
  }
};
static_assert(sizeof(Operand) == 8);

constexpr Operand imm(uint32_t bits) { return Operand{bits, Operand::Kind::Imm, RegFile::Gpr}; }
constexpr Operand boolean(bool value) { return Operand{value ? 1U : 0U, Operand::Kind::Imm, RegFile::Pred}; }
inline constexpr Operand kZero = imm(0);
inline constexpr Operand kTrue = boolean(true);
inline constexpr Operand kFalse = boolean(false);
constexpr Operand zeroOf(RegFile file) { return isPredicate(file) ? kFalse : kZero; }

constexpr Operand operator-(Operand operand) {
  operand.negate = !operand.negate;
  return operand;
}
/// Logical not of a predicate, bitwise not of anything else.
constexpr Operand inverted(Operand operand) {
  if (operand.isImm()) {
    operand.bits ^= isPredicate(operand.file) ? 1U : ~0U;
  } else {
    operand.invert = !operand.invert;
  }
  return operand;
}
constexpr Operand magnitude(Operand operand) {
  operand.absolute = true;
  operand.negate = false;
  return operand;
}
constexpr Operand part(Operand operand, Selector selector) {
  operand.selector = selector;
  return operand;
}

/// UR4 and UR5 hold the global memory descriptor throughout, as R1 holds the stack pointer. Neither is allocated.
inline constexpr uint32_t kDescriptorRegister = 4;
/// The uniform registers that `Form::PerLane` and `Form::PerValue` use. A function with either allocates none of them.
inline constexpr uint32_t kFirstStagingRegister = 48;
inline constexpr uint32_t kStagingRegisterCount = 14;
/// For results and operands that pass through a uniform register. It is never allocated.
inline constexpr uint32_t kUniformScratchRegister = kFirstStagingRegister + kStagingRegisterCount;

/// The widths of the signed offsets of an LDGSTS.
inline constexpr uint32_t kCopyDestinationOffsetBits = 20;
inline constexpr uint32_t kCopySourceOffsetBits = 12;

/// What an instruction is, if it is not yet the machine's.
enum class Form : uint8_t {
  Machine,
  Phi,     ///< `MOV.PHI`: one plain source for each predecessor, in their order. Phis lead their block.
  Int64,   ///< `IADD3.I64 a, b`, where b may be negated, and `SHF.I64 a, k`, a left shift by a constant below 64.
  Masked,  ///< A warp operation whose last source is the mask of lanes that must meet at it.
  /// The sources, one slot each, are yet to be copied to uniform registers; the last is a literal with a bit for each
  /// slot that starts an operand. It runs once for each lane. Results, if any, are the predicates of that loop.
  PerLane,
  PerValue,  ///< The same, but once for all the lanes whose sources are equal.
  Abi,       ///< A call, a return or the arrival of arguments: see abi.h.
  Mark,      ///< `INTRINSIC.MARK`, which only tells the debug tables something: see debug_facts.h.
};

struct InstrFlags {
  bool contractible : 1 = false;  ///< A multiply or add that may fuse with another such.
  bool isVolatile : 1 = false;
  bool spill : 1 = false;     ///< Added by the allocator; touches spill slots only.
  bool awaited : 1 = false;   ///< Nothing after it may start until its result has arrived, as an acquire needs.
  bool aligned : 1 = false;   ///< The whole warp must be together here.
  bool anchored : 1 = false;  ///< No instruction may be moved across it.

  constexpr bool operator==(const InstrFlags&) const = default;
};

/// Its slots are results, sources, tied sources and the guard, in that order. Register results precede predicates.
///
/// A guarded instruction in SSA form has a tied source for each result slot: what the result is where the guard is
/// false. The allocator gives the two one register and removes the tied sources.
struct Instr {
  Opcode opcode = Opcode::NOP;
  Form form = Form::Machine;
  InstrFlags flags;
  uint8_t defCount = 0;
  uint8_t tiedCount = 0;
  mercury::Control control;
  uint32_t useCount = 0;
  /// An address's constant part; a BRX's jump table; a number that pairs a BSSY with its BSYNC, or a collective
  /// WARPSYNC with its end; and, once blocks are laid out, the block that a BRA jumps to.
  int32_t offset = 0;
  uint32_t line = 0;
  Mods mods;
  Operand* slots = nullptr;

  std::span<Operand> defs() const { return {slots, defCount}; }
  std::span<Operand> uses() const { return {slots + defCount, useCount}; }
  std::span<Operand> tied() const { return {slots + defCount + useCount, tiedCount}; }
  Operand& guard() const { return slots[defCount + useCount + tiedCount]; }
  /// All that it reads: sources, tied sources and the guard.
  std::span<Operand> inputs() const { return {slots + defCount, useCount + tiedCount + 1}; }
  Operand& def(size_t slot = 0) const { return slots[slot]; }
  Operand& use(size_t slot) const { return slots[defCount + slot]; }

  bool is(Opcode wanted) const { return opcode == wanted && form == Form::Machine; }
  bool isPhi() const { return form == Form::Phi; }
  bool isMark() const { return form == Form::Mark; }
  bool isStaged() const { return form == Form::PerLane || form == Form::PerValue; }
  bool isGuarded() const { return !guard().is(1); }
  /// The machine's name and suffixes for it.
  mercury::Mnemonic mnemonic() const { return traits(opcode).mnemonic; }
  Mods machineMods() const { return mods.with(traits(opcode).implied); }
};
static_assert(sizeof(Instr) == 48);

/// `effectsOf`, where the opcode alone may not tell.
Effects adjustedEffects(const Instr& instr);

/// The one answer to what an instruction does besides computing its results.
inline Effects effectsOf(const Instr& instr) {
  const Effects usual = traits(instr.opcode).effects;
  const bool unusual = usual.mayFault || instr.opcode == Opcode::LDC || instr.form >= Form::Masked ||
                       instr.flags.isVolatile || instr.flags.awaited || instr.flags.anchored;
  return unusual ? adjustedEffects(instr) : usual;
}

/// Makes these slots one operand.
inline void makeRun(std::span<Operand> slots) {
  for (Operand& slot : slots) slot.width = &slot == slots.data() ? slots.size() : 0;
}

/// Calls `visit` with each whole operand of `slots`, as a span.
template <typename Visit>
void forEachOperand(std::span<Operand> slots, Visit visit) {
  for (size_t slot = 0; slot < slots.size(); slot += slots[slot].width) visit(slots.subspan(slot, slots[slot].width));
}

}  // namespace ptxng::ori
