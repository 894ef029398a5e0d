// One machine instruction with its fields taken apart: what the encoder takes and the decoder gives.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "mercury/modifiers.h"

namespace ptxng::mercury {

inline constexpr uint8_t kBlockZRegister = 39;  ///< SR_CTAID.Z
inline constexpr uint8_t kRZ = 255;
inline constexpr uint8_t kURZ = 255;  ///< All ones, however wide the field.
inline constexpr uint8_t kPT = 7;     ///< UPT too.
inline constexpr uint8_t kAbsent = 254;
inline constexpr uint32_t kInstructionBytes = 16;

enum class OperandKind : uint8_t {
  None,
  Gpr,
  Pred,
  UGpr,
  UPred,
  Barrier,     ///< A convergence barrier, B0 to B15, in `reg`.
  Scoreboard,  ///< SB0 to SB5 in `reg`.
  PredFile,    ///< `PR` or `UPR`: all predicates at once.
  Special,     ///< A special register; `value` is its number in the hardware.
  Imm,         ///< `value` is the field's bits, zero-extended: an f32, an f64's high word, or both halves of a pair.
  Const,       ///< `c[bank][reg or ureg + value]`; `reg` is RZ without an index.
  Mem,         ///< `desc[descriptor][reg + ureg + value]`; `width` is 2 for a 64-bit address.
  Target,      ///< `value` is a code address, in bytes from the start of the section.
};

struct Operand {
  OperandKind kind = OperandKind::None;
  uint8_t reg = kRZ;
  uint8_t width = 1;  ///< The registers from `reg` up that it reads or writes. The decoder fills it in.
  uint8_t ureg = kAbsent;
  uint8_t descriptor = kAbsent;
  uint8_t bank = 0;
  Selector selector = Selector::None;
  bool negate : 1 = false;    ///< `-x`
  bool absolute : 1 = false;  ///< `|x|`
  bool invert : 1 = false;    ///< `~x`, or `!p`
  bool reuse : 1 = false;
  int64_t value = 0;

  /// Of an address: the general registers that it reads, and the logarithm of the factor on them.
  constexpr uint8_t baseWidth() const { return selector == Selector::U32 ? 1 : width; }
  constexpr uint32_t baseShift() const {
    return selector == Selector::X4 ? 2 : selector == Selector::X8 ? 3 : selector == Selector::X16 ? 4 : 0;
  }
  constexpr bool operator==(const Operand&) const = default;
};

/// Results come first: the register results, then the predicate results, each in printed order. Sources follow in
/// printed order. The decoder gives every operand of the form, those that nvdisasm hides included. The encoder lets
/// unwanted results be left out (they become RZ or PT), and trailing predicate sources, which become neutral.
///
/// `IMAD.MOV`, `IMAD.SHL` and `IMAD.IADD` are only ways to print an IMAD: the printer adds them, `mods` never has them.
struct Instruction {
  static constexpr size_t kMaxOperands = 10;

  Mnemonic mnemonic = Mnemonic::NOP;
  Mods mods;
  Control control;
  uint16_t form = 0;  ///< The row of the ISA table. The decoder fills it in.
  uint8_t defCount = 0;
  uint8_t useCount = 0;
  Operand guard = {.kind = OperandKind::Pred, .reg = kPT};
  std::array<Operand, kMaxOperands> operands;

  std::span<Operand> defs() { return {operands.data(), defCount}; }
  std::span<Operand> uses() { return {operands.data() + defCount, useCount}; }
  std::span<const Operand> defs() const { return {operands.data(), defCount}; }
  std::span<const Operand> uses() const { return {operands.data() + defCount, useCount}; }
  const Operand& def(size_t index) const { return operands[index]; }
  const Operand& use(size_t index) const { return operands[defCount + index]; }

  /// All results are added before the first source.
  void addDef(const Operand& operand) { operands.at(defCount++) = operand; }
  void addUse(const Operand& operand) { operands.at(defCount + useCount++) = operand; }
};

/// An instruction's 128 bits.
struct Word {
  uint64_t low = 0;
  uint64_t high = 0;

  constexpr bool operator==(const Word&) const = default;
};

}  // namespace ptxng::mercury
