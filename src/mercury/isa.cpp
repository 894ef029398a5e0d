#include "mercury/isa.h"

#include <algorithm>

#include "mercury/codec.h"

namespace ptxng::mercury {
namespace {

struct Family {
  uint32_t firstSm;
  uint32_t lastSm;
  Isa isa;
};

#include "sass_tables.inc"

}  // namespace

const Isa& sm90Isa() { return kFamilies[0].isa; }

const Isa* findIsa(uint32_t sm) {
  const auto* found =
      std::ranges::find_if(kFamilies, [sm](const Family& each) { return each.firstSm <= sm && sm <= each.lastSm; });
  return found == std::end(kFamilies) ? nullptr : &found->isa;
}

bool hasMnemonic(const Isa& isa, Mnemonic mnemonic) {
  const uint16_t* const range = &isa.firstWithMnemonic[static_cast<size_t>(mnemonic)];
  return range[0] != range[1];
}

std::optional<uint8_t> findSpecialRegister(const Isa& isa, std::string_view name) {
  const auto found = std::find(isa.specialRegisters.begin(), isa.specialRegisters.end(), name);
  if (name.empty() || found == isa.specialRegisters.end()) return std::nullopt;
  return static_cast<uint8_t>(found - isa.specialRegisters.begin());
}

std::string_view specialRegisterName(const Isa& isa, uint8_t number) { return isa.specialRegisters[number]; }

}  // namespace ptxng::mercury
