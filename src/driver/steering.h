// From the options that steer the phases, and the recipes and profiles that they name, to what the manager takes.
#pragma once

#include "driver/log.h"
#include "driver/options.h"
#include "phases/manager.h"
#include "ptx/module.h"

namespace ptxng::driver {

/// Throws CompileError for an unknown name, an unsafe order or a file that cannot be parsed. Warns about a stale
/// profile. The result points into `options`.
phases::Options phaseOptions(const Options& options, const ptx::Module& module, Log& log);

}  // namespace ptxng::driver
