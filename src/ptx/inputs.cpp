#include "ptx/inputs.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "ptx/module_names.h"

namespace ptxng::ptx {
namespace {

auto targetOf(Module& module) {
  return std::tie(module.targetSm, module.targetSuffix, module.targetName, module.targetLine);
}

/// Returns false after a fatal message.
bool parseFurtherInput(Module& module, ModuleNames& names, const Input& input, uint32_t line,
                       Diagnostics& diagnostics) {
  const bool first = line == 1;
  Module earlier;
  targetOf(earlier) = targetOf(module);
  const uint32_t version = std::exchange(module.version, 0);
  const uint32_t addressSize = module.addressSize;
  const bool independentTextures = std::exchange(module.independentTextures, false);
  module.targetSm = 0;
  module.fileName = input.name;
  module.lineMarkers.push_back({line, 1, input.name});
  if (!parseText(module, names, input.text, line, diagnostics)) return false;

  if (!first && module.independentTextures != independentTextures) {
    diagnostics.report(Severity::Error, module.targetLine, "The inputs disagree about 'texmode_independent'");
  }
  module.version = std::max(module.version, version);
  module.addressSize = std::min(module.addressSize, addressSize);
  if (targetOf(earlier) > targetOf(module)) targetOf(module) = targetOf(earlier);
  return true;
}

}  // namespace

Module parseInputs(std::span<const Input> inputs, Diagnostics& diagnostics) {
  if (inputs.size() == 1) return parseModule(inputs.front().text, inputs.front().name, diagnostics);
  const auto names = std::make_shared<ModuleNames>();
  std::string& joined = names->madeUp.emplace_back();
  for (const Input& input : inputs) joined.append(withoutPadding(input.text)).push_back('\n');
  Module module;
  module.text = joined;
  module.names = names;
  size_t start = 0;
  uint32_t line = 1;
  for (const Input& input : inputs) {
    const std::string_view text = module.text.substr(start, withoutPadding(input.text).size());
    if (!parseFurtherInput(module, *names, {input.name, text}, line, diagnostics)) break;
    start += text.size() + 1;
    line += static_cast<uint32_t>(std::ranges::count(text, '\n')) + 1;
  }
  return module;
}

}  // namespace ptxng::ptx
