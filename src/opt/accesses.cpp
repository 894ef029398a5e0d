#include "opt/accesses.h"

#include <algorithm>

namespace ptxng::opt {

std::optional<PlainAccess> asPlainAccess(ori::Instr& instr) {
  using enum ori::Opcode;
  using ori::Mod;
  constexpr std::array kOpcodes = {LDG, LDS, LDL, LD, STG, STS, STL, ST};
  constexpr auto kSizes = std::to_array<std::pair<Mod, uint32_t>>(
      {{Mod::U8, 1}, {Mod::S8, 1}, {Mod::U16, 2}, {Mod::S16, 2}, {Mod::N64, 8}, {Mod::N128, 16}});
  const ori::Effects& effects = traits(instr.opcode).effects;
  if (!effects.mayFault || std::ranges::find(kOpcodes, instr.opcode) == kOpcodes.end()) return std::nullopt;
  if (instr.form != ori::Form::Machine || instr.isGuarded() || instr.flags != ori::InstrFlags()) return std::nullopt;
  PlainAccess access = {&instr, static_cast<uint8_t>(effects.reads | effects.writes), effects.writes != ori::kNoMemory,
                        4};
  for (size_t index = 0; index < ori::Mods::kCapacity && instr.mods[index] != Mod::None; ++index) {
    const Mod mod = instr.mods[index];
    if (mod == Mod::E || mod == Mod::CONSTANT) continue;
    const auto* size = std::ranges::find(kSizes, mod, &std::pair<Mod, uint32_t>::first);
    if (size == kSizes.end()) return std::nullopt;
    access.bytes = size->second;
  }
  if ((access.space & ori::kGlobal) != 0 && !instr.uses().back().isReg()) return std::nullopt;
  return access;
}

bool isSynchronisationPoint(const ori::Effects& effects) {
  return effects.orders || effects.isVolatile || effects.convergent || effects.control;
}

}  // namespace ptxng::opt
