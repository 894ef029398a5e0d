#include "phases/manager.h"

#include <fmt/core.h>

#include <numeric>
#include <optional>

#include "analysis/verifier.h"
#include "ori/text.h"
#include "regalloc/checker.h"
#include "regalloc/regalloc.h"
#include "support/diagnostics.h"

namespace ptxng::phases {
namespace {

constexpr auto kGateNames = std::to_array<std::string_view>({"always", ">0", ">1", ">2", ">3", "==0"});
constexpr auto kStatusNames = std::to_array<std::string_view>({"active", "hook", "graphics", "planned"});

void verifyAfter(const ori::Function& fn, std::string_view step) {
  try {
    analysis::verify(fn);
  } catch (const CompileError& error) {
    throw CompileError(error.line(), fmt::format("Internal error after {} in '{}': {}", step, fn.name, error.what()));
  }
}

void runPhase(ori::Function& fn, const Phase& phase, const Options& options, Report& report) {
  std::optional<regalloc::AllocationChecker> checker;
  if (options.verifyEach && phase.run == regalloc::allocateRegisters) checker.emplace(fn);
  if (options.explain && phase.run == regalloc::allocateRegisters) {
    report.record = explain::allocateAndRecord(fn);
  } else {
    phase.run(fn);
  }
  if (options.plantFault != nullptr) options.plantFault(fn, phase.name);
  if (checker) checker->check(fn);
}

}  // namespace

void Report::add(const Report& other) {
  dumps += other.dumps;
  for (size_t index = 0; index < kPhaseCount; ++index) times[index] += other.times[index];
}

void runPhases(ori::Function& fn, const Options& options, Report& report) {
  using Clock = std::chrono::steady_clock;
  if (options.verifyEach) verifyAfter(fn, "lowering");
  for (size_t index = 0; index < kDispatchedCount; ++index) {
    const Phase& phase = allPhases()[index];
    if (options.dumpBefore[index]) report.dumps += fmt::format("// before {}\n{}\n", phase.name, print(fn));
    const bool acts =
        phase.run != nullptr && phase.runsAt(fn.options.optLevel) && (phase.required || !options.disabled[index]);
    if (acts) {
      const Clock::time_point start = options.timeEach ? Clock::now() : Clock::time_point();
      runPhase(fn, phase, options, report);
      if (options.timeEach) report.times[index] += Clock::now() - start;
    }
    if (options.dumpAfter[index]) report.dumps += fmt::format("// after {}\n{}\n", phase.name, print(fn));
    if (acts && options.verifyEach) verifyAfter(fn, phase.name);
  }
  if (report.record) report.record->finish(fn);
}

std::string listPhases() {
  std::string text;
  size_t index = 0;
  for (const Phase& phase : allPhases()) {
    text += fmt::format("{:3} {:40} {:6} {:8} {}\n", index++, phase.name, kGateNames[static_cast<size_t>(phase.gate)],
                        kStatusNames[static_cast<size_t>(phase.status)], phase.role);
  }
  return text;
}

std::string formatTimes(const Report& report) {
  using Milliseconds = std::chrono::duration<double, std::milli>;
  const Milliseconds total = std::accumulate(report.times.begin(), report.times.end(), std::chrono::nanoseconds());
  std::string text;
  for (size_t index = 0; index < kPhaseCount; ++index) {
    const Milliseconds time = report.times[index];
    if (time.count() == 0) continue;
    text += fmt::format("{:10.3f} ms {:5.1f}%  {}\n", time.count(), 100 * time / total, allPhases()[index].name);
  }
  return text + fmt::format("{:10.3f} ms 100.0%  all phases\n", total.count());
}

}  // namespace ptxng::phases
