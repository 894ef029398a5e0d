// Resolves a dotted opcode against the instruction table, once per module, into the operand lists that it can take.
#pragma once

#include <array>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "ptx/body.h"
#include "ptx/forms.h"
#include "ptx/name_table.h"

namespace ptxng::ptx {

/// The letters are those of forms.def.
enum class Role : char {
  Result = 'd',
  Source = 's',
  RegisterSource = 'r',
  Immediate = 'i',
  Address = 'a',
  Tuple = 't',
  Handle = 'h',
  Label = 'l',
  BranchTargets = 'b',
  Sink = '_',
};

constexpr bool isIntegerOrBits(Type type) { return isInteger(type) || classOf(type) == TypeClass::Bits; }
constexpr Type bitsTypeOf(uint32_t width) {
  using enum Type;
  return width <= 8 ? B8 : width == 16 ? B16 : width == 32 ? B32 : width == 64 ? B64 : B128;
}

constexpr bool holdsValue(Role role) {
  return role == Role::Result || role == Role::Source || role == Role::RegisterSource || role == Role::Immediate;
}

enum class SelectorRule : uint8_t { None, Part, Halves, Bytes, HalfMask, ByteMask };

/// What an operand can be, other than a plain register. The bits are in the order of the letters `ifdsvpx_`.
enum Oddity : uint8_t {
  kIntegerLiteral = 1,
  kSingleLiteral = 2,
  kDoubleLiteral = 4,
  kSpecialRegister = 8,
  kVariable = 16,
  kPredicate = 32,
  kSelectedPart = 64,
  kSink = 128,
};

/// docs/front-end.md explains the flags.
struct OperandRule {
  uint64_t registerTypes = 0;  ///< A bit for each Type that a register may have.
  uint64_t vectorTypes = 0;    ///< The same for the type that the elements of a vector have in common.
  uint64_t plainTypes = 0;     ///< A lone register of one of these needs no further check.
  uint64_t baseTypes = 0;      ///< Of the register in an address.
  Role role = Role::Source;
  Type type = Type::None;
  uint8_t count = 0;  ///< The length of a vector; 0 for a scalar.
  Space space = Space::Generic;
  SelectorRule selector = SelectorRule::None;
  uint8_t literals = 0;        ///< The Oddity of literals that may stand alone.
  uint8_t vectorLiterals = 0;  ///< Of those that may fill a vector.
  uint8_t oddities = 0;        ///< What may stand among the registers of a vector.
  bool sink = false;
  bool pair = false;
  bool needsPair = false;
  bool symbol = false;
  bool special = false;
  bool minus = false;
  bool braces = false;
  bool list = false;
  bool scalar = false;
  bool padded = false;
  bool mayBeShort = false;
  bool mixed = false;
  bool each = false;
  bool offset = false;
  bool ignored = false;
  bool power = false;
  bool fraction = false;
  bool shared = false;
  bool global = false;
  bool opaque = false;
  bool absolute = false;
  bool narrow = false;
  bool tensorMemory = false;
  std::string_view values{};  ///< What an immediate may be, as in `4|8|16` or `24..256%8`; empty for anything.
};

enum class Effect : uint8_t { AsWritten, RoundsToNearest, None };

struct Signature {
  std::vector<OperandRule> operands;
  std::vector<std::string> errors;  ///< From gates that the module's version or target does not pass.
  Effect effect = Effect::AsWritten;
};

struct ResolvedSpelling : Spelling {
  std::string storage;
  Opcode opcode = Opcode::Count;
  uint8_t vectorSize = 1;
  std::vector<Signature> signatures;
  std::vector<std::string> errors;  ///< If there are any, there is no signature.
  std::vector<std::string> warnings;
  std::vector<Quirk> quirks;  ///< Those that apply to its operands.

  bool has(Mod mod) const { return mods.has(mod); }
};

/// Whether the first coordinate is an index into an array of textures or surfaces.
inline bool hasLayer(const ResolvedSpelling& spelling) {
  return spelling.has(Mod::A1d) || spelling.has(Mod::A2d) || spelling.has(Mod::Acube) ||
         spelling.has(Mod::ArrayMultisample);
}

/// A bit for each Type of register that can hold an operand of `type`.
uint64_t registerTypesFor(Type type, bool widerAllowed);

/// The Oddity of the literals that can stand for a value of `type`.
uint8_t literalsFor(Type type);

/// Adds the operand lists that a row's operand column describes.
void addSignatures(ResolvedSpelling& spelling, std::string_view operands, const std::vector<std::string>& errors,
                   const Module& module);

/// Checks the few relations between words that rows cannot state briefly. Adds to the spelling's errors.
void checkCombinations(ResolvedSpelling& spelling, const Module& module);

/// Safe to use from several threads. Its results live as long as it does.
class SpellingCache {
 public:
  const ResolvedSpelling& resolve(const HashedName& text, const Module& module);

 private:
  void fill(ResolvedSpelling& spelling, const Module& module);

  std::mutex mutex_;
  NameTable<const ResolvedSpelling*> known_;
  std::deque<ResolvedSpelling> spellings_;
  std::array<std::vector<Form>, static_cast<size_t>(Opcode::Count)> forms_;
  std::array<std::vector<Quirk>, static_cast<size_t>(Opcode::Count)> quirks_;
};

}  // namespace ptxng::ptx
