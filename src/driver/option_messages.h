// What ptxas says about options that are wrong, or that do nothing for the module at hand.
#pragma once

#include "driver/log.h"

namespace ptxng::driver {

/// The messages that need no look at the input.
void logOptionFaults(const Options& options, Log& log);
void logIdleOptions(const Options& options, const ptx::Module& module, Log& log);

}  // namespace ptxng::driver
