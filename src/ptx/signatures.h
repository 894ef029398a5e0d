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

enum class SelectorRule : uint8_t { None, Part, RequiredPart, Halves, Bytes, HalfMask, ByteMask };

struct OperandRule {
  uint64_t registerTypes = 0;  ///< A bit for each Type that a register may have.
  Role role = Role::Source;
  Type type = Type::None;
  uint8_t count = 0;  ///< The length of a vector; 0 for a scalar.
  Space space = Space::Generic;
  SelectorRule selector = SelectorRule::None;
  bool plain = false;  ///< A lone register of one of those types needs no further check.
  bool sink = false;
  bool pair = false;
  bool needsPair = false;
  bool symbol = false;
  bool special = false;
  bool minus = false;
  bool shared = false;        ///< A variable named here must be in shared memory, even if the address is generic.
  bool braces = false;        ///< A scalar may be written `{a}`.
  std::string_view values{};  ///< What an immediate may be, as in `4|8|16` or `24..256%8`; empty for anything.
};

struct Signature {
  std::vector<OperandRule> operands;
  std::vector<std::string> errors;  ///< From gates that the module's version or target does not pass.
};

struct ResolvedSpelling : Spelling {
  std::string storage;
  Opcode opcode = Opcode::Count;
  uint8_t vectorSize = 1;
  std::vector<Signature> signatures;
  std::vector<std::string> errors;  ///< If there are any, there is no signature.

  bool has(Mod mod) const { return mods.has(mod); }
};

/// Whether the first coordinate is an index into an array of textures or surfaces.
inline bool hasLayer(const ResolvedSpelling& spelling) {
  return spelling.has(Mod::A1d) || spelling.has(Mod::A2d) || spelling.has(Mod::Acube) ||
         spelling.has(Mod::ArrayMultisample);
}

/// A bit for each Type of register that can hold an operand of `type`.
uint64_t registerTypesFor(Type type, bool widerAllowed);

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
};

}  // namespace ptxng::ptx
