// One function's body, parsed and checked, in flat arrays.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "ptx/module.h"

namespace ptxng::ptx {

using RegId = Id<struct RegTag>;
using LabelId = Id<struct LabelTag>;
using LocId = Id<struct LocTag>;

enum class OperandKind : uint8_t {
  Register,       ///< reg(). `negated` for `!p` and for vmad's `-a`; selector() for video instructions.
  Immediate,      ///< bits(), already converted to `type` and zero-extended from its width. A predicate is 0 or 1.
  Sink,           ///< `_`
  Special,        ///< special(); `value` is the component (x is 0) or the number in a family such as `%envreg3`.
  Symbol,         ///< `base` and `index` name it, and `value` is an offset in bytes. It has a type if one was written.
  Address,        ///< `[base + value]`. `type` is that of the register, if the base is one.
  Label,          ///< label()
  Vector,         ///< `{a, b}`, or a whole vector register: Body::elements.
  Pair,           ///< `a|b`: Body::elements.
  Arguments,      ///< `(a, b)` of a call: Body::elements.
  Tuple,          ///< `[texture, sampler, {x, y}]` or `[tensorMap, {x, y}]`: Body::elements.
  BranchTargets,  ///< `index` into Body::branchTargets.
  CallTargets,    ///< `index` into Body::callTargets.
  Prototype,      ///< `index` into Body::prototypes.
};

/// The `.b0`, `.h10` or `.b3210` after a video instruction's register.
struct Selector {
  uint8_t laneBits = 0;  ///< 8 for `.b`, 16 for `.h`, 0 if there is no selector.
  uint8_t count = 0;     ///< How many digits were written.
  uint16_t digits = 0;   ///< One in each nibble, the last written lowest: 0x3210.
};

struct Operand {
  OperandKind kind = OperandKind::Sink;
  Base base = Base::None;
  Type type = Type::None;  ///< A register's declared type, or the type that an immediate was converted to.
  bool negated = false;
  uint32_t index = 0;
  int64_t value = 0;

  bool is(OperandKind other) const { return kind == other; }
  RegId reg() const { return RegId(index); }
  LabelId label() const { return LabelId(index); }
  VariableId variable() const { return VariableId(index); }
  FunctionId function() const { return FunctionId(index); }
  Special special() const { return static_cast<Special>(index); }
  uint64_t bits() const { return static_cast<uint64_t>(value); }
  /// An immediate, sign-extended from the width of its type.
  int64_t signedValue() const {
    const uint32_t unused = bitsOf(type) - 1 < 63 ? 64 - bitsOf(type) : 0;
    return static_cast<int64_t>(bits() << unused) >> unused;
  }
  Selector selector() const {
    return {static_cast<uint8_t>(value >> 24), static_cast<uint8_t>(value >> 16), static_cast<uint16_t>(value)};
  }
};
static_assert(sizeof(Operand) == 16);

class ModSet {
 public:
  constexpr bool has(Mod mod) const { return (words_[index(mod) / 64] >> (index(mod) % 64) & 1) != 0; }
  constexpr void add(Mod mod) { words_[index(mod) / 64] |= uint64_t{1} << (index(mod) % 64); }

 private:
  static constexpr size_t index(Mod mod) { return static_cast<size_t>(mod); }
  std::array<uint64_t, (static_cast<size_t>(Mod::Count) + 63) / 64> words_{};
};

/// What a dotted opcode such as `ld.global.nc.v4.f32` says. Instructions that are spelled alike share one.
struct Spelling {
  std::string_view text;
  ModSet mods;
  std::array<Mod, 12> ordered{};  ///< The modifiers in written order.
  std::array<Type, 5> types{};    ///< In written order, then None.
  std::array<Space, 2> spaces{};  ///< In written order (destination, source), then Generic.
  uint8_t modCount = 0;
  uint8_t typeCount = 0;
  uint8_t spaceCount = 0;
  uint16_t m = 0;  ///< The matrix shape; 0 where absent.
  uint16_t n = 0;
  uint16_t k = 0;
};

/// Operands stand in written order. A call always has (results), callee, (arguments), with empty lists where none were
/// written; an indirect call adds CallTargets, Prototype or the Symbol of a table of functions.
struct Instr {
  Opcode opcode = Opcode::Label;
  uint8_t vectorSize = 1;
  uint8_t operandCount = 0;
  bool guardNegated = false;
  RegId guard;  ///< Invalid if there is none.
  uint32_t line = 0;
  uint32_t firstOperand = 0;
  LocId loc;  ///< The latest `.loc`; invalid if there was none.
  const Spelling* spelling = nullptr;

  bool has(Mod mod) const { return spelling->mods.has(mod); }
  Type type(size_t position = 0) const { return spelling->types[position]; }
  Space space(size_t position = 0) const { return spelling->spaces[position]; }
  std::span<const Mod> mods() const { return {spelling->ordered.data(), spelling->modCount}; }
  /// The first of `choices` that is present, or Mod::Count.
  Mod which(std::initializer_list<Mod> choices) const {
    for (const Mod mod : choices) {
      if (has(mod)) return mod;
    }
    return Mod::Count;
  }
};
static_assert(sizeof(Instr) == 32);

/// A scalar register. Only those that the body mentions, and parameters, get an id.
struct Register {
  static constexpr uint32_t kUnnumbered = ~0U;
  std::string_view name;          ///< `%r` for `%r5` of `%r<9>`.
  uint32_t number = kUnnumbered;  ///< 5 for that one.
  Type type = Type::None;
  uint8_t component = 0;  ///< In a vector register, whose components have consecutive ids.
  VariableId ofModule;    ///< Valid if the module declares it, so that all functions share it.
};

struct Label {
  std::string_view name;
  uint32_t position = 0;  ///< The index of its Opcode::Label in Body::instrs.
};

/// `.loc`
struct Location {
  uint32_t file = 0;
  uint32_t line = 0;
  uint32_t column = 0;
  std::string_view functionName;  ///< The label in `.debug_str`; empty unless inlined.
  int64_t functionNameOffset = 0;
  uint32_t inlinedFile = 0;
  uint32_t inlinedLine = 0;
  uint32_t inlinedColumn = 0;
};

/// `.callprototype`
struct Prototype {
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  bool noReturn = false;
};

struct Body {
  std::vector<Instr> instrs;
  IdMap<RegId, Register> registers;
  IdMap<LabelId, Label> labels;
  IdMap<VariableId, Variable> variables;  ///< Each declaration in each scope has its own.
  IdMap<LocId, Location> locations;
  std::vector<RegId> parameterRegisters;  ///< For each of the function's parameters; invalid unless in Space::Reg.
  std::vector<RegId> resultRegisters;
  std::vector<std::vector<LabelId>> branchTargets;
  std::vector<std::vector<FunctionId>> callTargets;
  std::vector<Prototype> prototypes;
  std::vector<std::string_view> pragmas;  ///< Without quotes.
  uint32_t endLine = 0;                   ///< Of the closing brace.
  Diagnostics whenCompiled;               ///< What a run that only checks does not report.

  std::vector<Operand> operandPool;
  std::vector<Operand> elementPool;
  std::shared_ptr<const void> spellings;  ///< Keeps each Instr::spelling alive.

  std::span<const Operand> operands(const Instr& instr) const {
    return {operandPool.data() + instr.firstOperand, instr.operandCount};
  }
  /// The members of a Vector, Pair, Arguments or Tuple. Any other operand is its own only element.
  std::span<const Operand> elements(const Operand& operand) const {
    if (operand.kind < OperandKind::Vector || operand.kind > OperandKind::Tuple) return {&operand, 1};
    return {elementPool.data() + operand.index, static_cast<size_t>(operand.value)};
  }
  Type typeOf(RegId reg) const { return registers[reg].type; }
};

/// Parses and checks a defined function. Threads may share the module. Use the result only if nothing failed.
Body parseBody(const Module& module, FunctionId function, Diagnostics& diagnostics);

/// The variable, parameter or result that a Symbol or Address names; null for a register, function or absolute address.
const Variable* variableOf(const Operand& operand, const Module& module, const Function& function, const Body& body);

}  // namespace ptxng::ptx
