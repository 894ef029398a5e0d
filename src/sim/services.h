// The functions that the CUDA driver supplies to kernels.
#pragma once

#include <string_view>

#include "sim/step.h"

namespace ptxng::sim {

/// Runs `vprintf`, `malloc`, `free` or `__assertfail` for `lanes`, and spoils what the ABI lets a callee change.
/// Returns each lane's return address.
WideLanes callService(Step& step, std::string_view name, LaneMask lanes);

}  // namespace ptxng::sim
