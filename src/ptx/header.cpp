#include "ptx/header.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "ptx/constants.h"

namespace ptxng::ptx {
namespace {

constexpr uint8_t kVersions[] = {10, 11, 12, 13, 14, 15, 20, 21, 22, 23, 30, 31, 32, 40, 41,
                                 42, 43, 50, 51, 60, 61, 62, 63, 64, 65, 70, 71, 72, 73, 74,
                                 75, 76, 77, 78, 80, 81, 82, 83, 84, 85, 86, 87, 88, 90};

/// The least version for an SM without a suffix, with `a` and with `f`; 0 if there is no such target.
struct TargetVersions {
  uint8_t sm;
  uint8_t plain;
  uint8_t specific = 0;
  uint8_t family = 0;
};

constexpr TargetVersions kTargetVersions[] = {
    {10, 10},          {11, 10},          {12, 12},          {13, 12},          {20, 20},          {21, 20},
    {30, 30},          {32, 40},          {35, 31},          {37, 41},          {50, 40},          {52, 41},
    {53, 42},          {60, 50},          {61, 50},          {62, 50},          {70, 51},          {72, 61},
    {75, 63},          {80, 70},          {86, 71},          {87, 74},          {88, 73},          {89, 78},
    {90, 78, 80},      {100, 86, 86, 88}, {101, 86, 86, 88}, {103, 88, 88, 88}, {110, 90, 90, 90}, {120, 87, 87, 88},
    {121, 88, 88, 88},
};

void parseVersion(Scanner& in, Module& module) {
  if (!in.acceptDirective(".version")) {
    in.fatal(fmt::format("Missing .version directive at start of file '{}'", module.fileName));
  }
  if (!inClass(in.peek(), kDigit)) in.syntaxError();
  const std::string_view text = in.peekDotted();
  if (text.find('.') == std::string_view::npos) in.syntaxError();
  if (text.size() == 3 && inClass(text[2], kDigit)) module.version = (text[0] - '0') * 10 + (text[2] - '0');
  if (std::ranges::count(kVersions, module.version) == 0) {
    in.fatal(fmt::format("Unsupported .version {}; current version is '9.0'", text));
  }
  in.advance(text.size());
}

void setArchitecture(Scanner& in, Module& module, std::string_view name) {
  const bool known = name.starts_with("sm_") || name.starts_with("compute_");
  const std::string_view digits = name.substr(known ? name.find('_') + 1 : name.size());
  const char* end = digits.data() + digits.size();
  uint32_t sm = 0;
  const std::string_view suffix(std::from_chars(digits.data(), end, sm).ptr, end);
  const auto* row = std::ranges::find(kTargetVersions, sm, &TargetVersions::sm);
  uint32_t least = 0;
  if (row != std::end(kTargetVersions)) {
    if (suffix.empty()) least = row->plain;
    if (suffix == "a") least = row->specific;
    if (suffix == "f") least = row->family;
  }
  if (least == 0) in.fatal(fmt::format("Unsupported .target '{}'", name));
  if (module.version < least) {
    in.error(
        fmt::format("PTX .version {}.{} does not support .target {}", module.version / 10, module.version % 10, name));
  }
  module.targetName = name;
  module.targetSm = sm;
  module.targetSuffix = suffix.empty() ? '\0' : suffix[0];
}

void parseTargets(Scanner& in, Module& module) {
  do {
    const std::string_view name = in.peekName();
    if (name.empty()) in.syntaxError();
    if (name == "debug") {
      module.debug = true;
    } else if (name == "texmode_independent") {
      module.independentTextures = true;
    } else if (name == "map_f64_to_f32") {
      in.error("Target option 'map_f64_to_f32' is not supported");
    } else if (name != "texmode_unified") {
      setArchitecture(in, module, name);
    }
    in.advance(name.size());
  } while (in.accept(','));
}

}  // namespace

void parseHeader(Scanner& in, Module& module) {
  parseVersion(in, module);
  module.targetLine = in.line();
  while (in.acceptDirective(".target")) parseTargets(in, module);
  if (module.targetSm == 0) in.fatal(fmt::format("Missing .target directive at start of file '{}'", module.fileName));
  const uint32_t line = in.line();
  if (!in.acceptDirective(".address_size")) return;
  module.addressSize = parseCount(in);
  if (module.addressSize != 32 && module.addressSize != 64) {
    in.error(line, "Illegal value for .address_size directive (must be 32 or 64)");
  }
}

}  // namespace ptxng::ptx
