// Whether a run may serve as the reference for another cubin's.
#pragma once

#include <optional>
#include <string>

#include "sim/emulator.h"

namespace ptxng::sim {

struct Doubt {
  std::string cause;  ///< A few fixed words, to count by.
  std::string detail;
};

/// The fixed schedule.
RunOptions plainRun(RunOptions options);
/// The seeded schedule, with other garbage and a moved stack.
RunOptions unkindRun(RunOptions options);

/// Why `plain`, which is what the fixed schedule gave, is no reference, if it is none.
std::optional<Doubt> findDoubt(const Program& program, const Launch& launch, RunOptions options, const Outcome& plain);

}  // namespace ptxng::sim
