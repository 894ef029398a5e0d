// Runs the phases over a function, with the recipe, dumps, checks and timers that the user asked for.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include <array>
#include <bitset>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "explain/record.h"
#include "ori/function.h"
#include "phases/history.h"
#include "phases/recipe.h"
#include "phases/table.h"
#include "profile/profile.h"

namespace ptxng::phases {

/// Indexed as `allPhases`.
using PhaseSet = std::bitset<kPhaseCount>;

struct Options {
  PhaseSet dumpBefore;
  PhaseSet dumpAfter;
  PhaseSet disabled;  ///< A required phase runs all the same.
  bool verifyEach = false;
  bool timeEach = false;
  bool explain = false;
  bool keepHistory = false;
  void (*plantFault)(ori::Function&, std::string_view phase) = nullptr;
  std::optional<uint32_t> limit;
  std::optional<uint64_t> randomRecipe;
  Recipe recipe;
  profile::Profile profile;
  profile::KernelCounts calleeCounts;  ///< The sum over all kernels, since they share the code of a callee.

  /// Whether a function's name and place matter to nothing, and its report has only times.
  bool treatsAllAlike() const {
    return dumpBefore.none() && dumpAfter.none() && !explain && !keepHistory && plantFault == nullptr && !limit &&
           !randomRecipe && recipe.empty() && profile.kernels.empty();
  }
};

struct Report {
  std::string dumps;
  std::array<std::chrono::nanoseconds, kPhaseCount> times{};
  std::optional<explain::Record> record;  ///< With `explain`.
  std::vector<History> histories;         ///< With `keepHistory`: its own, then those of its callees.
  bool limited = false;                   ///< The number of its phases had a limit.
  uint32_t twins = 0;                     ///< The kernels that took the code of another instead of running the phases.

  void addTimes(const Report& other);
};

/// Takes what `lower` gives to finished code. Above -O3 it does so several times, and returns the best with its report.
/// A CompileError passes through, and `report` keeps the dumps so far.
ori::Function compileFunction(llvm::function_ref<ori::Function()> lower, const Options& options, Report& report);

/// A line for each phase: index, name, gate, status, role and window.
std::string listPhases();

/// A line for each phase that ran, with its time and share.
std::string formatTimes(const Report& report);

}  // namespace ptxng::phases
