// The words of PTX as enums: opcodes, modifiers, types, state spaces and special registers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ptxng::ptx {

enum class Opcode : uint8_t {
  Label,   ///< Pseudo-instruction: places the label that is its only operand.
  Pragma,  ///< Pseudo-instruction: its only operand is an immediate that indexes Body::pragmas.
#define PTX_OPCODE(name, spelling) name,
#include "ptx/opcodes.def"
  Count
};

enum class Mod : uint16_t {
#define PTX_MODIFIER(name, spelling) name,
#include "ptx/modifiers.def"
  Count
};

enum class Type : uint8_t {
  None,
#define PTX_TYPE(name, spelling, bits, typeClass) name,
#include "ptx/types.def"
  Count
};

enum class TypeClass : uint8_t { None, Predicate, Bits, Unsigned, Signed, Float, Packed, Opaque };

/// `.shared::cta` is Shared. `.param::entry` and `.param::func` are Param. An instruction without a space is Generic.
enum class Space : uint8_t { Generic, Reg, Global, Const, Local, Shared, SharedCluster, Param, Tex };

enum class Special : uint8_t {
#define PTX_SPECIAL(name, ...) name,
#include "ptx/special_registers.def"
  Count
};

struct TypeInfo {
  uint16_t bits;
  TypeClass typeClass;
};

inline constexpr TypeInfo kTypeInfo[] = {
    {0, TypeClass::None},
#define PTX_TYPE(name, spelling, bits, typeClass) {bits, TypeClass::typeClass},
#include "ptx/types.def"
};

constexpr uint32_t bitsOf(Type type) { return kTypeInfo[static_cast<size_t>(type)].bits; }
constexpr uint32_t bytesOf(Type type) { return (bitsOf(type) + 7) / 8; }
constexpr TypeClass classOf(Type type) { return kTypeInfo[static_cast<size_t>(type)].typeClass; }
constexpr bool isSigned(Type type) { return classOf(type) == TypeClass::Signed; }
constexpr bool isInteger(Type type) { return isSigned(type) || classOf(type) == TypeClass::Unsigned; }
/// Scalar floating point only: `.f16x2` and its like are TypeClass::Packed.
constexpr bool isFloat(Type type) { return classOf(type) == TypeClass::Float; }

/// Spellings, without a leading dot.
std::string_view nameOf(Opcode opcode);
std::string_view nameOf(Mod mod);
std::string_view nameOf(Type type);
std::string_view nameOf(Space space);
std::string_view nameOf(Special special);

}  // namespace ptxng::ptx
