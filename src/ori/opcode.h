// Ori's opcodes, and the facts about each that phases share.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "mercury/modifiers.h"

namespace ptxng::ori {

using mercury::Mod;
using mercury::Mods;
using mercury::Selector;

enum class Opcode : uint16_t {
#define ORI_OPCODE(name) name,
#include "ori/opcodes.def"
#undef ORI_OPCODE
};
inline constexpr size_t kOpcodeCount = static_cast<size_t>(Opcode::LAST) + 1;

/// What the bits of a source mean, which decides what a negation or an immediate is.
enum class Number : uint8_t { Bits, Int, F32, F64, Half };

/// How the sources can change places without changing the result.
enum class Symmetry : uint8_t { None, FirstTwo, AllThree, LookupTable, Comparison, Selection };

/// Sets of memory spaces.
enum Spaces : uint8_t { kNoMemory = 0, kGlobal = 1, kShared = 2, kLocal = 4, kAnyMemory = 7 };

struct alignas(4) Effects {
  uint8_t reads = kNoMemory;
  uint8_t writes = kNoMemory;
  bool orders : 1 = false;      ///< A fence: no memory access crosses it.
  bool convergent : 1 = false;  ///< Depends on which lanes run it together; stays in order among its kind.
  bool isVolatile : 1 = false;  ///< Never removed, repeated, or reordered with another volatile instruction.
  bool control : 1 = false;     ///< Changes which instruction or which lanes run next: nothing crosses it.
  bool mayFault : 1 = false;    ///< Must not run where the program would not have run it.

  /// Whether it must run even if nothing reads its results.
  constexpr bool observable() const { return writes != kNoMemory || orders || isVolatile || control; }
  /// Whether its results depend on its sources alone.
  constexpr bool pure() const { return !observable() && reads == kNoMemory && !convergent; }
};

struct OpcodeTraits {
  mercury::Mnemonic mnemonic = mercury::Mnemonic::Count;  ///< `Count` if no target of ours has the opcode.
  /// A letter for each source operand, in nvdisasm's order:
  ///   r register   f register, uniform register or immediate, but only one f of an instruction is not a register
  ///   i register or immediate   u uniform register   p predicate   k literal   b barrier register
  ///   s special register's number   a address, plus `offset`   g such an address whose descriptor is the last source
  ///   c constant bank (a literal), whose index register is the next source, x, plus `offset`
  ///   A address in a uniform register, plus `offset`   G a second address, whose own offset (o) and descriptor follow
  ///   d the global descriptor, or each half of a cache policy in its place (see `cachePolicyOf`)
  ///   B scoreboard's number   n a literal for a later phase or the cubin's records, which is not encoded
  ///   v register other than RZ   h such a register or a word of a bank, which is encoded as two literals
  ///   w uniform register, or anything that src/warp/staging.cpp copies to one   z uniform register or URZ
  /// Trailing predicates may be left out.
  std::string_view sources;
  Number number = Number::Bits;
  Symmetry symmetry = Symmetry::None;
  Effects effects;
  Mod implied = Mod::None;  ///< A modifier that the opcode's name already says.
};

extern const std::array<OpcodeTraits, kOpcodeCount> kOpcodeTraits;
inline const OpcodeTraits& traits(Opcode opcode) { return kOpcodeTraits[static_cast<size_t>(opcode)]; }
std::string_view spelling(Opcode opcode);
std::optional<Opcode> findOpcode(std::string_view text);

}  // namespace ptxng::ori
