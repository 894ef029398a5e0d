#include "driver/architecture.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

#include <array>

namespace ptxng::driver {
namespace {

constexpr std::array<uint32_t, 12> kKnownSms = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
constexpr uint32_t kFirstAcceleratedSm = 90;
constexpr uint32_t kFirstFamilySm = 100;

std::string smName(uint32_t sm, char suffix) {
  return suffix != 0 ? fmt::format("sm_{}{}", sm, suffix) : fmt::format("sm_{}", sm);
}

}  // namespace

std::optional<Architecture> parseArchitecture(std::string_view name) {
  llvm::StringRef rest = name;
  Architecture architecture{.checkOnly = rest.consume_front("compute_") || rest.consume_front("lto_")};
  if (!architecture.checkOnly && !rest.consume_front("sm_")) return {};
  if (rest.starts_with("0") || rest.consumeInteger(10, architecture.sm)) return {};
  if (!llvm::is_contained(kKnownSms, architecture.sm)) return {};
  if (rest.empty()) return architecture;
  if ((rest == "a" && architecture.sm >= kFirstAcceleratedSm) || (rest == "f" && architecture.sm >= kFirstFamilySm)) {
    architecture.suffix = rest.front();
    return architecture;
  }
  return {};
}

std::string targetConflict(const Architecture& architecture, uint32_t targetSm, char targetSuffix) {
  if (targetSm > architecture.sm) return "SM version specified by .target is higher than default SM version assumed";
  const std::string target = smName(targetSm, targetSuffix);
  if (targetSm == 101) targetSm = 110;  // Its later name.
  if (targetSuffix == 'a' && architecture.sm != targetSm) {
    return fmt::format("Program with .target '{}' cannot be compiled to future architecture", target);
  }
  if (targetSuffix == 'a' && architecture.suffix != 'a') {
    return fmt::format("PTX with .target '{}' cannot be compiled for architecture '{}'", target,
                       smName(architecture.sm, architecture.suffix));
  }
  if (targetSuffix == 'f' && architecture.sm / 10 != targetSm / 10) {
    return fmt::format("Program with .target '{}' cannot be compiled to different SM-family architecture", target);
  }
  return {};
}

}  // namespace ptxng::driver
