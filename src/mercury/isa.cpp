#include "mercury/isa.h"

#include <algorithm>

#include "mercury/codec.h"

namespace ptxng::mercury {
namespace sm90 {
namespace {

#include "sm90_tables.inc"

constexpr Isa kIsa = {kForms, kFirstWithMnemonic, kFirstWithOpcode, kGroups,          kChoices,
                      kSlots, kWidthTerms,        kPrintItems,      kSpecialRegisters};

}  // namespace
}  // namespace sm90

const Isa& sm90Isa() { return sm90::kIsa; }

std::optional<uint8_t> findSpecialRegister(const Isa& isa, std::string_view name) {
  const auto found = std::find(isa.specialRegisters.begin(), isa.specialRegisters.end(), name);
  if (name.empty() || found == isa.specialRegisters.end()) return std::nullopt;
  return static_cast<uint8_t>(found - isa.specialRegisters.begin());
}

std::string_view specialRegisterName(const Isa& isa, uint8_t number) { return isa.specialRegisters[number]; }

}  // namespace ptxng::mercury
