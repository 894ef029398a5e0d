#include "sim/judge.h"

#include <algorithm>
#include <array>
#include <utility>

#include "sim/doubt.h"
#include "sim/launch_search.h"

namespace ptxng::sim {
namespace {

/// A made-up launch of the cubin under test may take this much longer than its reference, as unoptimised code does.
constexpr uint64_t kSlowdownAllowed = 200;

Judgement inconclusive(Judgement judgement, Doubt doubt) {
  judgement.verdict = Verdict::Inconclusive;
  judgement.trouble = false;
  judgement.cause = std::move(doubt.cause);
  judgement.detail = std::move(doubt.detail);
  return judgement;
}

/// Judges the fixed schedule, and then the seeded one if that found nothing.
Judgement judgeBothOrders(const Program& program, const Launch& launch, const RunOptions& options,
                          std::optional<Outcome> reference) {
  RunOptions counted = plainRun(options);
  counted.countsBlocks = options.countsBlocks;
  Judgement plain = judgeOutcomes(program.run(launch, counted), std::move(reference));
  if (plain.verdict != Verdict::Ran && plain.verdict != Verdict::Same) return plain;
  Judgement unkind = judgeOutcomes(program.run(launch, unkindRun(options)), plain.against);
  if (unkind.verdict == plain.verdict) return plain;
  unkind.detail += " (only in the seeded run)";
  unkind.outcome.instructions = plain.outcome.instructions;
  unkind.outcome.cycles = plain.outcome.cycles;
  return unkind;
}

/// Two orders can agree by luck on a race, so a difference stands only if the reference survives some extreme ones too.
Judgement confirm(Judgement result, const Program& against, const Launch& launch, RunOptions options) {
  constexpr uint32_t kFurtherOrders = 4;
  if (result.verdict != Verdict::Differs || !result.against) return result;
  for (uint32_t order = 0; order < kFurtherOrders; ++order, ++options.seed) {
    options.longTurns = order % 2 != 0;
    if (std::optional<Doubt> doubt = findDoubt(against, launch, options, *result.against))
      return inconclusive(std::move(result), std::move(*doubt));
  }
  return result;
}

/// A launch from the cache may have become unsound with the emulator, so any finding has the reference checked again.
Judgement judgeOneMadeUp(const Program& program, const Program* against, const cubin::Kernel& kernel,
                         const MadeUpLaunch& madeUp, const RunOptions& options) {
  const Launch launch = madeUp.launch(kernel, program.file().sm());
  RunOptions run = madeUp.apply(options, kernel);
  run.stepBudget = std::min(options.stepBudget, 2 * kMadeUpBudget);
  if (against == nullptr) return judgeOutcomes(program.run(launch, plainRun(run)), std::nullopt);
  RunOptions checking = run;
  checking.trace = nullptr;
  checking.findRaces = true;
  Outcome expected = against->run(launch, plainRun(checking));
  run.stepBudget += kSlowdownAllowed * expected.instructions;
  Judgement result = judgeBothOrders(program, launch, run, std::move(expected));
  if (result.verdict == Verdict::Same || !result.against) return result;
  result.detail += "; in " + madeUp.describe();
  if (std::optional<Doubt> doubt = findDoubt(*against, launch, checking, *result.against))
    return inconclusive(std::move(result), std::move(*doubt));
  return confirm(std::move(result), *against, launch, checking);
}

}  // namespace

std::string_view spelling(Verdict verdict) {
  constexpr std::array<std::string_view, 5> kNames = {"ran", "same", "differs", "fault", "inconclusive"};
  return kNames.at(static_cast<size_t>(verdict));
}

Judgement judgeOutcomes(Outcome outcome, std::optional<Outcome> against) {
  Judgement result = {.outcome = std::move(outcome), .against = std::move(against)};
  const std::optional<Fault>& fault =
      result.outcome.fault || !result.against ? result.outcome.fault : result.against->fault;
  if (fault) {
    result.verdict = Verdict::Fault;
    result.cause = spelling(fault->kind);
    result.detail = (result.outcome.fault ? "" : "in the cubin to compare against: ") + fault->message;
    result.trouble = fault->kind == FaultKind::Unmodelled || fault->kind == FaultKind::BadLaunch;
  } else if (result.against) {
    result.detail = findDifference(result.outcome, *result.against).value_or("");
    result.verdict = result.detail.empty() ? Verdict::Same : Verdict::Differs;
  }
  return result;
}

Judgement judgeLaunch(const Program& program, const Program* against, const Launch& launch, const RunOptions& options) {
  if (against == nullptr) return judgeBothOrders(program, launch, options, std::nullopt);
  RunOptions untraced = plainRun(options);
  untraced.trace = nullptr;
  return confirm(judgeBothOrders(program, launch, options, against->run(launch, untraced)), *against, launch, options);
}

Judgement judgeMadeUpLaunches(const Program& program, const Program* against, const cubin::Kernel& kernel,
                              const RunOptions& options, const std::string& cache) {
  const Program& reference = against != nullptr ? *against : program;
  const cubin::Kernel* model = reference.file().findKernel(kernel.name);
  LaunchPlan plan = {.doubt = {std::string(spelling(FaultKind::BadLaunch)), "the cubin to compare against lacks it"}};
  if (model != nullptr) plan = planLaunches(reference, *model, options, cache);
  if (plan.blame && against == nullptr) return judgeOutcomes({.fault = plan.blame}, std::nullopt);

  Judgement result = inconclusive({}, std::move(plan.doubt));
  if (against != nullptr) result.against.emplace();
  Coverage coverage = {.instructions = codeLength(program.file(), kernel)};
  llvm::BitVector executed;
  RunOptions run = options;
  for (const MadeUpLaunch& madeUp : plan.launches) {
    Judgement next = judgeOneMadeUp(program, against, *model, madeUp, run);
    // An array that the reference keeps in registers lets it survive an index that is out of bounds.
    if (coverage.launches != 0 && model->frameSize == 0 && next.cause == spelling(FaultKind::OutsideFrame))
      next.verdict = Verdict::Inconclusive;
    const bool passed = next.verdict == Verdict::Same || next.verdict == Verdict::Ran;
    const bool failed = !passed && next.verdict != Verdict::Inconclusive;
    if (passed) executed |= next.outcome.executed;
    if (failed || coverage.launches == 0) result = std::move(next);
    if (failed) break;
    ++(passed ? coverage.launches : coverage.inconclusiveLaunches);
    run.modelCycles = coverage.launches == 0;
  }
  executed.resize(coverage.instructions);
  coverage.executed = executed.count();
  result.coverage = coverage;
  return result;
}

}  // namespace ptxng::sim
