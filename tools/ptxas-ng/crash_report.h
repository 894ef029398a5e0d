#pragma once

#include <string>

namespace ptxng::cli {

/// From now on a crash prints the function and phase, then `advice`, and exits with `status`.
void reportCrashes(std::string advice, int status);

}  // namespace ptxng::cli
