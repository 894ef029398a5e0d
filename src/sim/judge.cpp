#include "sim/judge.h"

#include <algorithm>
#include <array>
#include <utility>

#include "sim/made_up_launch.h"

namespace ptxng::sim {
namespace {

/// A made-up launch of the cubin under test may take this much longer than its reference, as unoptimised code does.
constexpr uint64_t kSlowdownAllowed = 200;
constexpr uint64_t kMadeUpBudget = 400'000;

RunOptions plainRun(RunOptions options) {
  options.fixedSchedule = true;
  options.longTurns = false;
  return options;
}

RunOptions unkindRun(RunOptions options) {
  options.trace = nullptr;
  options.garbageSeed = options.seed + 1;
  options.moveStack = true;
  options.modelCycles = false;
  return options;
}

struct Doubt {
  std::string cause;
  std::string detail;
};

Doubt doubtFrom(const Fault& fault) { return {std::string(spelling(fault.kind)), fault.message}; }

/// Why a run cannot serve as a reference, if it cannot.
std::optional<Doubt> findDoubt(const Program& program, const Launch& launch, RunOptions options, const Outcome& plain) {
  if (plain.fault) return doubtFrom(*plain.fault);
  options.trace = nullptr;
  const auto disagreement = [&](const RunOptions& variation) {
    const Outcome other = program.run(launch, variation);
    return other.fault ? other.fault->message : findDifference(plain, other);
  };
  const std::optional<std::string> detail = disagreement(unkindRun(options));
  if (!detail) return std::nullopt;
  RunOptions variation = plainRun(options);
  variation.garbageSeed = options.seed + 1;
  if (disagreement(variation)) return Doubt{"uninitialised state", *detail};
  variation.moveStack = true;
  return Doubt{disagreement(variation) ? "stack address" : "thread order", *detail};
}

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
  Judgement plain = judgeOutcomes(program.run(launch, plainRun(options)), std::move(reference));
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

/// Whether the code is at fault whatever its arguments are.
bool blamesCode(const Outcome& outcome) {
  return outcome.fault && (outcome.fault->kind == FaultKind::Hazard || outcome.fault->kind == FaultKind::BadCode);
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

Judgement judgeMadeUpLaunch(const Program& program, const Program* against, const KernelSignature& kernel,
                            const RunOptions& options) {
  const Program& reference = against != nullptr ? *against : program;
  std::optional<Judgement> firstFailure;
  for (uint32_t attempt = 0; attempt < kMadeUpAttempts; ++attempt) {
    RunOptions run = options;
    run.stepBudget = std::min(options.stepBudget, kMadeUpBudget);
    MadeUpLaunch madeUp = makeUpLaunch(reference, kernel, attempt, plainRun(run));
    run.endlessMemory = madeUp.memory;
    if (against == nullptr && blamesCode(madeUp.outcome)) return judgeOutcomes(std::move(madeUp.outcome), std::nullopt);
    std::optional<Doubt> doubt = findDoubt(reference, madeUp.launch, run, madeUp.outcome);
    if (!doubt && madeUp.outcome.regions.empty()) doubt = {"no effect", "the launch changed no memory"};
    if (!doubt) {
      run.stepBudget += kSlowdownAllowed * madeUp.outcome.instructions;
      std::optional<Outcome> expected = against != nullptr ? std::optional(std::move(madeUp.outcome)) : std::nullopt;
      return confirm(judgeBothOrders(program, madeUp.launch, run, std::move(expected)), reference, madeUp.launch, run);
    }
    if (firstFailure) continue;
    firstFailure = inconclusive({}, std::move(*doubt));
    (against != nullptr ? firstFailure->against.emplace() : firstFailure->outcome) = std::move(madeUp.outcome);
  }
  return std::move(firstFailure).value_or(Judgement{});
}

}  // namespace ptxng::sim
