// -O4 and -O5 compile a kernel again with other knobs, and keep each change that the estimate favours.
#include <algorithm>
#include <array>
#include <utility>

#include "ori/cfg.h"
#include "phases/estimate.h"
#include "phases/run.h"
#include "support/diagnostics.h"

namespace ptxng::phases {
namespace {

struct Variation {
  uint8_t level;
  bool needsLoop;
  std::array<std::string_view, 2> assignments;
};

/// The most promising come first, since the budget may end the search.
constexpr auto kVariations = std::to_array<Variation>({
    {4, true, {"unroll-factor=8", "unroll-size=512"}},
    {4, false, {"schedule=max-memory-clause"}},
    {4, false, {"schedule=max-ilp"}},
    {4, false, {"schedule=max-occupancy"}},
    {4, false, {"predicate-load-size=40"}},
    {4, true, {"full-unroll-size=1024"}},
    {4, false, {"bank-constants=64"}},
    {5, true, {"unroll-factor=4", "unroll-size=640"}},
    {5, false, {"predicate-size=20"}},
    {5, false, {"occupancy-gain=100"}},
    {5, false, {"recompute-percent=0"}},
    {5, false, {"recompute-percent=30"}},
    {5, false, {"schedule=min-registers"}},
});

/// The finished instructions of all trials of one kernel, at -O4 and -O5.
constexpr std::array<size_t, 2> kWorkBudgets = {30'000, 200'000};
/// The estimate is rough, so a change must promise this much.
constexpr double kLeastGain = 1.01;

/// What the user has set is not varied.
bool overrules(const Variation& variation, const ori::Knobs& chosen) {
  return std::ranges::any_of(variation.assignments, [&](std::string_view assignment) {
    return !assignment.empty() && !ori::hasDefault(chosen, assignment.substr(0, assignment.find('=')));
  });
}

}  // namespace

ori::Function compileFunction(llvm::function_ref<ori::Function()> lower, const Options& options, Report& report) {
  ori::Function best = lower();
  const bool hasLoop = best.options.optLevel > 3 && ori::hasCycle(best);
  const ori::Knobs chosen = runPhases(best, options, {}, report);
  const uint8_t level = best.options.optLevel;
  // A search would hide the fault that a limit is to find.
  if (level <= 3 || !best.isKernel || report.limited) return best;

  double cycles = estimateCycles(best);
  size_t work = 0;
  std::vector<std::string_view> kept;
  for (const Variation& variation : kVariations) {
    if (work + best.code.length > kWorkBudgets.at(level - 4)) break;
    if (variation.level > level || (variation.needsLoop && !hasLoop) || overrules(variation, chosen)) continue;
    std::vector<std::string_view> trial = kept;
    std::ranges::remove_copy(variation.assignments, std::back_inserter(trial), std::string_view());
    ori::Function candidate = lower();
    Report own;
    try {
      runPhases(candidate, options, trial, own);
    } catch (const CompileError& error) {
      // A variation may need more registers or a larger frame than there is; a fault of ours must still be seen.
      if (std::string_view(error.what()).starts_with("Internal error")) throw;
      work += best.code.length;
      continue;
    }
    work += candidate.code.length;
    report.addTimes(own);
    const double estimate = estimateCycles(candidate);
    if (estimate * kLeastGain >= cycles || candidate.resources.spillStoreBytes > best.resources.spillStoreBytes)
      continue;
    own.times = report.times;
    report = std::move(own);
    best = std::move(candidate);
    cycles = estimate;
    kept = std::move(trial);
  }
  return best;
}

}  // namespace ptxng::phases
