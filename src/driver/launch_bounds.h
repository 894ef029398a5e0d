// A kernel's register limit and thread bounds, from its directives and the options, by ptxas's rules.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "cubin/format.h"
#include "driver/options.h"
#include "ptx/module.h"
#include "support/diagnostics.h"
#include "target/target.h"

namespace ptxng::driver {

struct LaunchBounds {
  uint32_t registerLimit = 0;   ///< As declared, with the reserved registers.
  bool fixesRegisters = false;  ///< The limit was stated, or follows from a number of blocks.
  std::optional<cubin::Dim3> maxThreads;
  std::optional<cubin::Dim3> requiredThreads;
  uint32_t threads = 0;         ///< The most in a block; 0 if unknown.
  uint32_t minBlocksPerSm = 0;  ///< 0 if unknown.
  std::string_view limitSource =
      "--device-function-maxrregcount, --maxrregcount or the architecture";  ///< For --explain.
};

/// What --maxrregcount or its like comes to on this target, if it counts.
std::optional<uint32_t> registerLimitOf(std::optional<int64_t> option, const target::Target& target,
                                        Diagnostics& diagnostics);

LaunchBounds launchBounds(const ptx::Function& kernel, const Options& options, std::optional<uint32_t> globalLimit,
                          const target::Target& target, Diagnostics& diagnostics);

}  // namespace ptxng::driver
