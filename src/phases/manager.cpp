#include "phases/manager.h"

#include <fmt/core.h>
#include <llvm/Support/SaveAndRestore.h>

#include <numeric>
#include <optional>

#include "opt/passes.h"
#include "ori/text.h"
#include "phases/run.h"
#include "regalloc/checker.h"
#include "regalloc/regalloc.h"
#include "sched/sched.h"
#include "support/activity.h"

namespace ptxng::phases {
namespace {

constexpr auto kGateNames = std::to_array<std::string_view>({"always", ">0", ">1", ">2", ">3", "==0"});
constexpr auto kStatusNames = std::to_array<std::string_view>({"active", "hook", "graphics"});

class Dispatcher {
 public:
  explicit Dispatcher(Run& run) : run_(run), fn_(run.fn), options_(run.options), report_(run.report) {}

  void dispatchAll() {
    if (options_.keepHistory) {
      report_.histories.push_back({fn_.name});
      remember("Lowering", "turns PTX into Ori in SSA form");
    }
    // NOLINTNEXTLINE(modernize-loop-convert): ApplyNvOptRecipes changes the steps that follow it
    for (size_t at = 0; at < run_.plan.order.size(); ++at) dispatch(run_.plan.order[at]);
    if (report_.record) report_.record->finish(fn_);
    if (options_.keepHistory) report_.histories.back().sass = printSass(fn_);
    report_.limited = run_.plan.limit.has_value();
    if (!run_.plan.limit) return;
    report_.dumps +=
        fmt::format("// {}: ran {} of {} optional phases{}{}\n", fn_.name, std::min(optionalSteps_, *run_.plan.limit),
                    optionalSteps_, lastOptional_.empty() ? "" : "; the last was ", lastOptional_);
  }

 private:
  bool admits(Step step, const Phase& phase) {
    if (phase.pinned) return !step.inserted;
    if (phase.status != Status::Active || (step.disabled && !phase.required)) return false;
    if (!phase.isOptional()) return phase.runsAt(fn_.options.optLevel);
    if (step.inserted ? fn_.options.optLevel == 0 : !phase.runsAt(fn_.options.optLevel)) return false;
    if (optionalSteps_++ >= run_.plan.limit.value_or(UINT32_MAX)) return false;
    lastOptional_ = phase.name;
    return true;
  }

  void dispatch(Step step) {
    using Clock = std::chrono::steady_clock;
    const Phase& phase = allPhases()[step.phase];
    if (options_.dumpBefore[step.phase]) report_.dumps += fmt::format("// before {}\n{}\n", phase.name, print(fn_));
    const bool acts = admits(step, phase);
    if (acts) {
      const Clock::time_point start = options_.timeEach ? Clock::now() : Clock::time_point();
      // What the user inserts has its work to do, whatever the phases before it have said.
      if (step.inserted && phase.isOptional()) fn_.chores = {};
      run_.asked = step.inserted || options_.dumpAfter[step.phase];
      Activity::run(fn_.name, phase.name, [&] { runPhase(phase); });
      if (!keepsLiveness(phase)) fn_.keptLiveness.reset();
      if (options_.timeEach) report_.times[step.phase] += Clock::now() - start;
    }
    if (options_.dumpAfter[step.phase] && !phase.printsFinishedCode())
      report_.dumps += fmt::format("// after {}\n{}\n", phase.name, print(fn_));
    if (!acts || phase.onlyLooks()) return;
    run_.previous = phase.name;
    if (options_.keepHistory) remember(phase.name, phase.role);
    if (options_.verifyEach) verifyIr(run_);
  }

  bool keepsLiveness(const Phase& phase) const {
    const bool onlyReorders = phase.run == sched::chooseRegisterBudget ||
                              phase.run == sched::scheduleBeforeAllocation || phase.run == opt::removeDeadCodeAgain;
    return phase.onlyLooks() || (onlyReorders && !fn_.chores.deadCode && options_.plantFault == nullptr);
  }

  void runPhase(const Phase& phase) {
    if (phase.serve != nullptr) return phase.serve(run_);
    std::optional<regalloc::AllocationChecker> checker;
    if (options_.verifyEach && phase.run == regalloc::allocateRegisters) checker.emplace(fn_);
    if (options_.explain && phase.run == regalloc::allocateRegisters) {
      report_.record = explain::allocateAndRecord(fn_);
    } else {
      phase.run(fn_);
    }
    if (options_.plantFault != nullptr) options_.plantFault(fn_, phase.name);
    if (checker) checker->check(fn_);
  }

  void remember(std::string_view phase, std::string_view role) {
    History& history = report_.histories.back();
    history.recipe = run_.plan.statements;
    std::string text = print(fn_);
    if (!history.snapshots.empty() && history.snapshots.back().text == text) return history.idle.push_back(phase);
    history.snapshots.push_back({phase, role, instructionCount(fn_), std::move(text)});
  }

  Run& run_;
  ori::Function& fn_;
  const Options& options_;
  Report& report_;
  uint32_t optionalSteps_ = 0;
  std::string_view lastOptional_;
};

}  // namespace

void Report::addTimes(const Report& other) {
  for (size_t index = 0; index < kPhaseCount; ++index) times[index] += other.times[index];
  twins += other.twins;
}

ori::Knobs runPhases(ori::Function& fn, const Options& options, std::span<const std::string_view> trial,
                     Report& report) {
  Run run = {fn, options, report, {defaultOrder(), fn.knobs(), options.limit}, trial, false, "lowering"};
  for (Step& step : run.plan.order) step.disabled = options.disabled[step.phase];
  const llvm::SaveAndRestore<const ori::Knobs*> ownKnobs(fn.options.knobs, &run.plan.knobs);
  Dispatcher(run).dispatchAll();
  return run.plan.knobs;
}

std::string listPhases() {
  std::string text;
  for (size_t index = 0; index < kPhaseCount; ++index) {
    const Phase& phase = allPhases()[index];
    const std::optional<Window> window = windowOf(index);
    const std::string place = !window ? "fixed"
                              : window->before < kPhaseCount
                                  ? fmt::format("after {}, before {}", window->after, window->before)
                                  : fmt::format("after {}", window->after);
    text +=
        fmt::format("{:3} {:40} {:6} {:8} {} [{}]\n", index, phase.name, kGateNames[static_cast<size_t>(phase.gate)],
                    kStatusNames[static_cast<size_t>(phase.status)], phase.role, place);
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
  if (report.twins != 0) text += fmt::format("Kernels that took the code of a twin: {}\n", report.twins);
  return text + fmt::format("{:10.3f} ms 100.0%  all phases\n", total.count());
}

}  // namespace ptxng::phases
