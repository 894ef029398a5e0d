// The constant tables that tools/isa/tables.py makes of an ISA description.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "mercury/instruction.h"

namespace ptxng::mercury {

using Bits = __uint128_t;

constexpr Bits toBits(Word word) { return Bits{word.high} << 64 | word.low; }
constexpr Word toWord(Bits bits) { return {static_cast<uint64_t>(bits), static_cast<uint64_t>(bits >> 64)}; }

/// Modifiers lie in bits 32 to 95, so one machine word holds them all.
inline constexpr unsigned kWindowShift = 32;
constexpr uint64_t modifierWindow(Bits bits) { return static_cast<uint64_t>(bits >> kWindowShift); }

/// A run of bits. One of size 0 is absent.
struct Field {
  uint8_t start = 0;
  uint8_t size = 0;

  constexpr uint64_t limit() const { return uint64_t{1} << size; }
  constexpr uint64_t read(Bits bits) const { return static_cast<uint64_t>(bits >> start) & (limit() - 1); }
  constexpr Bits place(uint64_t value) const { return Bits{value & (limit() - 1)} << start; }
};

inline constexpr Field kOpcodeField{0, 12};
inline constexpr Field kUniformField{91, 1};
inline constexpr Field kGuardField{12, 3};
inline constexpr Field kGuardInvertField{15, 1};
inline constexpr Field kStallField{105, 4};
inline constexpr Field kKeepWarpField{109, 1};
inline constexpr Field kWriteScoreboardField{110, 3};
inline constexpr Field kReadScoreboardField{113, 3};
inline constexpr Field kWaitField{116, 6};

/// The index into `Isa::firstWithOpcode`.
constexpr uint64_t opcodeOf(Bits bits) {
  return kOpcodeField.read(bits) | kUniformField.read(bits) << kOpcodeField.size;
}

/// Consecutive rows of one of the tables.
struct Rows {
  uint16_t first = 0;
  uint16_t count = 0;
};

/// One value of a modifier field, with the modifiers that spell it.
struct Choice {
  uint64_t bits;    ///< In the modifier window.
  uint64_t filter;  ///< The `filterBit`s of `mods`.
  std::array<Mod, 3> mods;
  uint8_t count : 7;
  bool ordered : 1;  ///< The same modifiers in another order mean something else.
  uint8_t shown;     ///< The row of `Isa::names` that is printed in their place, or 0.
};

constexpr uint64_t filterBit(Mod mod) { return uint64_t{1} << (static_cast<unsigned>(mod) % 64); }

/// Where modifiers are printed: after the mnemonic, after an operand, as if they were an operand, or not at all.
enum class Place : uint8_t { Mnemonic, Suffix, Own, Nowhere };

struct ModifierGroup {
  uint64_t mask;
  Rows choices;  ///< The one without modifiers, if any, comes first.
  Place place;
};

enum class WidthOperator : uint8_t { Add, Multiply, Divide };

/// Changes an operand's width when the modifier window has `bits` under `mask`.
struct WidthTerm {
  uint64_t mask;
  uint64_t bits;
  WidthOperator op;
  uint8_t amount;
};

/// How an operand is printed.
enum class Style : uint8_t {
  Plain,
  Signed,
  Typed,  ///< Signed unless the instruction names an unsigned type.
  F32,
  F64,
  Half,  ///< One half, of the type that is named last.
  Halves,
  Set,          ///< `{3,1}`
  Channels,     ///< A texture's mask, which is not printed if it has all four.
  Predicates,   ///< A mask of predicates, likewise.
  Sign,         ///< `R0.SIGN`
  Bracket,      ///< `[UR4]`
  Policy,       ///< `desc[UR4]`
  Gdesc,        ///< `gdesc[UR4]`
  Wide,         ///< `[R2.64]`
  Narrow,       ///< `[RZ.U32+UR4]`
  Distance,     ///< A target as its distance from the next instruction.
  Uniform,      ///< `UPR`
  Consecutive,  ///< `[UR4], [UR5]`
  Tmem,         ///< `tmem[UR4+0x8]`
  Idesc,        ///< `tmem[UR4], idesc[UR5]`
};

/// What an operand that the encoder's caller leaves out becomes. Neutral is RZ, PT or zero.
enum class Omitted : uint8_t { Refused, Neutral, False };

/// Where one operand lies in the word. A flag's bit is 0 if the operand cannot have that flag.
struct Slot {
  OperandKind kind = OperandKind::None;
  Style style = Style::Plain;
  Omitted omitted = Omitted::Refused;
  Field reg;
  Field regHigh;  ///< The rest of a uniform register's number, where that is split.
  Field ureg;
  Field descriptor;
  Field bank;
  Field value;
  Field valueHigh;
  uint8_t negateBit = 0;
  uint8_t absoluteBit = 0;
  uint8_t invertBit = 0;
  uint8_t reuseBit = 0;
  Field selector;
  std::array<Selector, 4> selectors{};  ///< `None` after the first marks an illegal value.
  uint8_t width = 1;
  Rows widthTerms;
  bool hiddenIfNeutral = false;
  bool tight = false;     ///< No comma is printed before it.
  bool reversed = false;  ///< The field holds 7 minus the predicate's number.
  bool terse = false;     ///< A wide address does not print RZ.
  bool extended = false;  ///< The immediate's sign extends to 64 bits.
  uint8_t unitShift = 0;  ///< The value's field counts units of 2 to this power.
  bool relative = false;
};

/// An operand or a modifier group of a form, by its index there.
struct PrintItem {
  bool isGroup;
  uint8_t index;
};

struct Form {
  Word fixedMask;
  Word fixedBits;
  uint64_t sourceKinds;  ///< Four bits for each source, the first lowest.
  Mnemonic mnemonic;
  uint16_t nextWithOpcode;  ///< 0 ends the chain.
  Rows groups;
  Rows slots;  ///< In the order of `Instruction::operands`.
  Rows printItems;
  uint8_t resultCount;
  uint8_t requiredSources;
  OperandKind guardKind;
};

/// A name that nvdisasm prints for some architectures only. Rows of characters need no relocation.
using Name = std::array<char, 24>;

struct Isa {
  std::span<const Form> forms;  ///< Sorted by mnemonic. Row 0 is blank.
  const uint16_t* firstWithMnemonic;
  const uint16_t* firstWithOpcode;
  const ModifierGroup* groupRows;
  const Choice* choiceRows;
  const Slot* slotRows;
  const WidthTerm* widthRows;
  const PrintItem* printRows;
  std::span<const std::string_view> specialRegisters;
  const Name* names;
  const uint8_t* mnemonicNames;  ///< For each mnemonic its row of `names`, or 0.

  std::span<const ModifierGroup> groups(const Form& form) const { return rows(groupRows, form.groups); }
  std::span<const Slot> slots(const Form& form) const { return rows(slotRows, form.slots); }
  std::span<const PrintItem> printItems(const Form& form) const { return rows(printRows, form.printItems); }
  std::span<const Choice> choices(const ModifierGroup& group) const { return rows(choiceRows, group.choices); }
  std::span<const WidthTerm> widthTerms(const Slot& slot) const { return rows(widthRows, slot.widthTerms); }

 private:
  template <typename Row>
  static std::span<const Row> rows(const Row* table, Rows range) {
    return {table + range.first, range.count};
  }
};

/// The number of RZ, URZ or PT for a register of this kind.
constexpr uint8_t neutralRegister(OperandKind kind) {
  if (kind == OperandKind::UGpr) return kURZ;
  return kind == OperandKind::Pred || kind == OperandKind::UPred ? kPT : kRZ;
}

}  // namespace ptxng::mercury
