// Runs the phases over a function, with the dumps, checks and timers that the user asked for.
#pragma once

#include <array>
#include <bitset>
#include <chrono>
#include <optional>
#include <string>

#include "explain/record.h"
#include "ori/function.h"
#include "phases/table.h"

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
  void (*plantFault)(ori::Function&, std::string_view phase) = nullptr;
};

struct Report {
  std::string dumps;
  std::array<std::chrono::nanoseconds, kPhaseCount> times{};
  std::optional<explain::Record> record;  ///< With `explain`. `add` leaves it alone.

  void add(const Report& other);
};

/// Takes `fn` from lowered Ori to `fn.code`. A CompileError passes through, and `report` keeps the dumps so far.
void runPhases(ori::Function& fn, const Options& options, Report& report);

/// A line for each phase: index, name, gate, status and role.
std::string listPhases();

/// A line for each phase that ran, with its time and share.
std::string formatTimes(const Report& report);

}  // namespace ptxng::phases
