// Gives a launch its verdict, from several runs of one cubin or of two.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "sim/emulator.h"

namespace ptxng::sim {

enum class Verdict : uint8_t { Ran, Same, Differs, Fault, Inconclusive };

std::string_view spelling(Verdict verdict);

/// How much of a kernel's own section made-up launches have tested.
struct Coverage {
  uint32_t launches = 0;  ///< The conclusive ones.
  uint32_t inconclusiveLaunches = 0;
  uint32_t instructions = 0;
  uint32_t executed = 0;  ///< By some lane in one of those launches.
};

struct Judgement {
  Verdict verdict = Verdict::Ran;
  std::string cause;     ///< A few fixed words for a fault or an inconclusive launch, to count by.
  std::string detail;    ///< For a reader.
  bool trouble = false;  ///< The launch could not be run, which is no finding about the cubin.
  Outcome outcome;       ///< On the emulator, the counts are those of the fixed schedule.
  std::optional<Outcome> against;
  std::optional<Coverage> coverage;
};

/// Runs `program` under the fixed schedule and the seeded one, and compares both with `against` unless that is null.
Judgement judgeLaunch(const Program& program, const Program* against, const Launch& launch, const RunOptions& options);

/// The same with made-up arguments and endless memory. Only a run of `against` that is sound counts as a reference.
/// The outcome is that of a launch with a finding, or else of the first. `cache` is a folder for the launches, or
/// empty.
Judgement judgeMadeUpLaunches(const Program& program, const Program* against, const cubin::Kernel& kernel,
                              const RunOptions& options, const std::string& cache);

/// The verdict on one run of each cubin.
Judgement judgeOutcomes(Outcome outcome, std::optional<Outcome> against);

}  // namespace ptxng::sim
