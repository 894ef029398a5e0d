// Writes a test's launches down as launch lines, for cubin-run and the GPU suite.
#pragma once

#include <string>

#include "sim/launch.h"

namespace ptxng::test {

/// Appends to `STEM.launches`, whose first line names the running test. Buffers go to `inputs/` beside it, named by
/// their contents, and the line names them relative to that folder.
void keepLaunch(const std::string& stem, const sim::Launch& launch);

}  // namespace ptxng::test
