// Looks for made-up launches under which a kernel is a sound reference, stores something, and runs much of its code.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sim/doubt.h"
#include "sim/made_up_launch.h"

namespace ptxng::sim {

/// The most warp instructions for one run of a reference.
inline constexpr uint64_t kMadeUpBudget = 400'000;

struct LaunchPlan {
  std::vector<MadeUpLaunch> launches;  ///< Each runs some instruction that no other does.
  Doubt doubt;                         ///< Without launches: what was wrong with the first attempt.
  std::optional<Fault> blame;          ///< A fault that no argument excuses.
};

/// In instructions, without the NOPs and the branch to itself that pad its section.
uint32_t codeLength(const cubin::File& file, const cubin::Kernel& kernel);

/// The result depends on the kernel and the seed alone, and is kept in the folder `cache` unless that is empty.
LaunchPlan planLaunches(const Program& program, const cubin::Kernel& kernel, const RunOptions& options,
                        const std::string& cache);

}  // namespace ptxng::sim
