#include "driver/steering.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <llvm/Support/MathExtras.h>
#include <algorithm>

namespace ptxng::driver {
namespace {

phases::PhaseSet phasesNamed(const std::vector<std::string>& names) {
  phases::PhaseSet set;
  for (const std::string& name : names) {
    if (name == "all") {
      set.set();
    } else if (const std::optional<size_t> index = phases::findPhase(name)) {
      set.set(*index);
    } else {
      throw CompileError(0, fmt::format("Unknown phase '{}'; --list-phases names them", name));
    }
  }
  return set;
}

phases::PhaseSet phasesToDisable(const std::vector<std::string>& names) {
  phases::PhaseSet set = phasesNamed(names);
  const bool all = llvm::is_contained(names, "all");
  for (const auto [index, phase] : llvm::enumerate(phases::allPhases())) {
    const bool named = llvm::any_of(names, [&](llvm::StringRef name) { return name.equals_insensitive(phase.name); });
    if (named && phase.required)
      throw CompileError(0, fmt::format("Phase '{}' cannot be disabled, since correct code needs it", phase.name));
    if (all && !named) set[index] = phase.isOptional();
  }
  return set;
}

/// Takes the counts of this module's kernels, unless their PTX has changed since.
void addProfile(const UserFile& file, const ptx::Module& module, phases::Options& result, Log& log) {
  std::vector<llvm::StringRef> lines;
  llvm::append_range(lines, llvm::split(module.text, '\n'));
  const auto isCurrent = [&](const profile::LineCount& row) {
    return row.line <= lines.size() && profile::checkOf(lines[row.line - 1]) == row.check;
  };
  bool namesKernel = false;
  profile::KernelCounts sum;
  for (const profile::KernelCounts& counts : profile::parseProfile(file.text, file.name).kernels) {
    const ptx::FunctionId id = module.findFunction(counts.name);
    if (!id.valid()) continue;
    namesKernel = true;
    if (std::ranges::all_of(counts.lines, isCurrent)) {
      result.profile.add(counts);
      sum.warps = llvm::SaturatingAdd(sum.warps, counts.warps);
      llvm::append_range(sum.lines, counts.lines);
    } else {
      log.add(Severity::Warning, module.functions[id].line,
              fmt::format("The PTX of '{}' has changed since profile '{}' was taken; its counts are ignored",
                          counts.name, file.name));
    }
  }
  std::ranges::sort(sum.lines, {}, &profile::LineCount::line);
  result.calleeCounts.add(sum);
  if (!namesKernel)
    log.add(Severity::Warning, 0, fmt::format("Profile '{}' counts no kernel of this module", file.name));
}

}  // namespace

phases::Options phaseOptions(const Options& options, const ptx::Module& module, Log& log) {
  phases::Options result = {.dumpBefore = phasesNamed(options.dumpBefore),
                            .dumpAfter = phasesNamed(options.dumpAfter),
                            .disabled = phasesToDisable(options.disabledPhases),
                            .verifyEach = options.verifyEach || options.verify,
                            .timeEach = options.timePhases,
                            .explain = options.explain || options.hooks.onExplanation,
                            .keepHistory = options.hooks.onHistory != nullptr,
                            .plantFault = options.plantFault,
                            .limit = options.phaseLimit,
                            .randomRecipe = options.randomRecipe};
  for (const UserFile& file : options.recipes) result.recipe.addFile(file.text, file.name);
  for (const std::string& text : options.recipeTexts) result.recipe.addFlag(text);
  result.recipe.check([&](std::string_view name) { return module.findFunction(name).valid(); });
  for (const UserFile& file : options.profiles) addProfile(file, module, result, log);
  return result;
}

}  // namespace ptxng::driver
