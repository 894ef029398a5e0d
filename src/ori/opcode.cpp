#include "ori/opcode.h"

#include <algorithm>
#include <array>

namespace ptxng::ori {
namespace {

using mercury::Mnemonic;

constexpr std::array<std::string_view, kOpcodeCount> kOpcodeSpellings = {
#define ORI_OPCODE(name) #name,
#include "ori/opcodes.def"
#undef ORI_OPCODE
};
static_assert(kOpcodeCount == 322);

constexpr Effects kPure;
constexpr Effects kWarp = {.convergent = true};
constexpr Effects kTimely = {.isVolatile = true};
constexpr Effects kFence = {.orders = true};
constexpr Effects kControl = {.control = true};
constexpr Effects kCall = {
    .reads = kAnyMemory, .writes = kAnyMemory, .orders = true, .convergent = true, .isVolatile = true, .control = true};
constexpr Effects kWarpFence = {.orders = true, .convergent = true};
constexpr Effects kWarpControl = {.orders = true, .convergent = true, .control = true};
constexpr Effects loadsFrom(Spaces spaces) { return {.reads = spaces, .mayFault = true}; }
constexpr Effects storesTo(Spaces spaces) { return {.writes = spaces, .mayFault = true}; }
constexpr Effects updates(Spaces spaces) {
  return {.reads = spaces, .writes = spaces, .isVolatile = true, .mayFault = true};
}
constexpr Effects together(Effects effects) {
  effects.convergent = true;
  return effects;
}

constexpr Effects kCopyToShared = {.reads = kGlobal, .writes = kShared, .mayFault = true};
constexpr Effects kTensorAccess = {.convergent = true, .isVolatile = true};
constexpr Effects kSignal = {.reads = kShared, .writes = kShared, .orders = true, .isVolatile = true, .mayFault = true};

}  // namespace

constexpr std::array<OpcodeTraits, kOpcodeCount> kOpcodeTraits = [] {
  std::array<OpcodeTraits, kOpcodeCount> table{};
#define TRAITS(opcode, mnemonic, sources, number, symmetry, effects, implied)                \
  table[static_cast<size_t>(Opcode::opcode)] = {Mnemonic::mnemonic, sources, Number::number, \
                                                Symmetry::symmetry, effects, Mod::implied};
#include "ori/traits.def"
#undef TRAITS
  return table;
}();

std::string_view spelling(Opcode opcode) { return kOpcodeSpellings[static_cast<size_t>(opcode)]; }

std::optional<Opcode> findOpcode(std::string_view text) {
  const auto* found = std::find(kOpcodeSpellings.begin(), kOpcodeSpellings.end(), text);
  if (found == kOpcodeSpellings.end()) return std::nullopt;
  return static_cast<Opcode>(found - kOpcodeSpellings.begin());
}

}  // namespace ptxng::ori
