#include "ptx/header.h"

#include <fmt/format.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>

#include "ptx/constants.h"
#include "ptx/forms.h"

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
    {75, 63},          {80, 70},          {82, 62},          {86, 71},          {87, 74},          {88, 73},
    {89, 78},          {90, 78, 80},      {100, 86, 86, 88}, {101, 86, 86, 88}, {103, 88, 88, 88}, {110, 90, 90, 90},
    {120, 87, 87, 88}, {121, 88, 88, 88},
};

void parseVersion(Scanner& in, Module& module) {
  if (!in.acceptDirective(".version")) {
    if (in.acceptDirective(".target")) in.name();
    in.fatal(fmt::format("Missing .version directive at start of file '{}'", module.fileName));
  }
  if (!inClass(in.peek(), kDigit)) in.syntaxError();
  const std::string_view text = in.peekDotted();
  if (text.find('.') == std::string_view::npos) in.syntaxError();
  const auto [majorText, minorText] = llvm::StringRef(text).split('.');
  uint8_t major = 0;
  uint8_t minor = 0;
  if (!majorText.getAsInteger(10, major) && !minorText.getAsInteger(10, minor) && minor < 10)
    module.version = major * 10 + minor;
  if (std::ranges::count(kVersions, module.version) == 0) {
    in.fatal(fmt::format("Unsupported .version {}; current version is '9.0'", text));
  }
  in.advance(text.size());
}

/// 0 if there is no such target.
uint32_t leastVersionOf(uint32_t sm, char suffix) {
  const auto* row = std::ranges::find(kTargetVersions, sm, &TargetVersions::sm);
  if (row == std::end(kTargetVersions)) return 0;
  return suffix == '\0' ? row->plain : suffix == 'a' ? row->specific : suffix == 'f' ? row->family : 0;
}

void setArchitecture(Scanner& in, Module& module, std::string_view name) {
  llvm::StringRef rest = name;
  uint32_t sm = 0;
  const bool isNumbered = (rest.consume_front("sm_") || rest.consume_front("compute_")) && !rest.consumeInteger(10, sm);
  const char suffix = rest.empty() ? '\0' : rest.front();
  if (!isNumbered || rest.size() > 1 || leastVersionOf(sm, suffix) == 0)
    in.fatal(fmt::format("Unsupported .target '{}'", name));
  module.targetName = name;
  module.targetSm = sm;
  module.targetSuffix = suffix;
}

/// `textureMode` is the one that the header has named so far.
void parseTargetList(Scanner& in, Module& module, std::string_view& textureMode) {
  do {
    const std::string_view name = in.peekName();
    if (name.empty()) in.syntaxError();
    if (name == "debug") {
      require(in, module, name, {30});
      module.debug = true;
    } else if (name == "texmode_independent" || name == "texmode_unified") {
      require(in, module, name, {15});
      if (!textureMode.empty() && textureMode != name) in.error(fmt::format("Conflicting .target option '{}'", name));
      textureMode = name;
      module.independentTextures = name == "texmode_independent";
    } else if (name == "map_f64_to_f32") {  // It has no effect on a machine that has doubles.
      if (module.targetSm >= 13) in.error(fmt::format("Conflicting .target option '{}'", name));
    } else {
      setArchitecture(in, module, name);
    }
    if (module.targetSm == 0)
      in.fatal(fmt::format("Target architecture not defined at start of file '{}'", module.fileName));
    in.advance(name.size());
  } while (in.accept(','));
}

}  // namespace

void parseTargets(Scanner& in, Module& module) {
  std::string_view textureMode = module.independentTextures ? "texmode_independent" : "texmode_unified";
  parseTargetList(in, module, textureMode);
}

void checkTargetVersion(Scanner& in, const Module& module) {
  if (module.version >= leastVersionOf(module.targetSm, module.targetSuffix)) return;
  in.error(module.targetLine, fmt::format("PTX .version {}.{} does not support .target {}", module.version / 10,
                                          module.version % 10, module.targetName));
}

void parseHeader(Scanner& in, Module& module) {
  parseVersion(in, module);
  module.targetLine = in.line();
  for (std::string_view textureMode; in.acceptDirective(".target");) parseTargetList(in, module, textureMode);
  if (module.targetSm == 0) in.fatal(fmt::format("Missing .target directive at start of file '{}'", module.fileName));
  const uint32_t line = in.line();
  if (!in.acceptDirective(".address_size")) return;
  require(in, module, ".address_size directive", {23}, line);
  module.addressSize = parseCount(in);
  if (module.addressSize != 32 && module.addressSize != 64) {
    in.error(line, "Illegal value for .address_size directive (must be 32 or 64)");
    module.addressSize = 64;
  }
}

}  // namespace ptxng::ptx
