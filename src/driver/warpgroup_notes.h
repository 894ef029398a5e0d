// What ptxas says when wgmma or setmaxnreg does not run as it was written.
#pragma once

#include "ori/function.h"
#include "support/diagnostics.h"

namespace ptxng::driver {

/// For a finished kernel or device function.
void noteWarpgroupLosses(const ori::Function& fn, Diagnostics& diagnostics);

}  // namespace ptxng::driver
