// Several files that make one module.
#pragma once

#include <span>
#include <string_view>

#include "ptx/module.h"

namespace ptxng::ptx {

struct Input {
  std::string_view name;
  std::string_view text;
};

/// As `parseModule`, for at least one input. Lines count on from one input to the next, and `Module::position` tells
/// them apart. The module gets the newest `.version` and the highest `.target`.
Module parseInputs(std::span<const Input> inputs, Diagnostics& diagnostics);

}  // namespace ptxng::ptx
