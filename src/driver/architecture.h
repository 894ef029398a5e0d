// The names that --gpu-name takes, and which PTX targets each accepts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ptxng::driver {

struct Architecture {
  uint32_t sm = 0;
  char suffix = 0;         ///< 'a', 'f' or 0.
  bool checkOnly = false;  ///< `compute_N` or `lto_N`.
};

/// Knows each architecture of CUDA 13.0, also those that we generate no code for.
std::optional<Architecture> parseArchitecture(std::string_view name);

/// Why PTX with that `.target` cannot be compiled for `architecture`; empty if it can.
std::string targetConflict(const Architecture& architecture, uint32_t targetSm, char targetSuffix);

}  // namespace ptxng::driver
