// The last step of `--verify`: the finished file goes before the hazard checker.
#pragma once

#include <string_view>

#include "driver/log.h"
#include "ptx/module.h"

namespace ptxng::driver {

/// Logs an error, at its function's line, for each finding. Returns whether there was none.
bool verifyCubin(std::string_view bytes, const ptx::Module& module, Log& log);

}  // namespace ptxng::driver
