// Reading a source whose floating-point type a modifier names.
#pragma once

#include <array>

#include "sim/step.h"

namespace ptxng::sim {

/// The format that the instruction's first such modifier names, skipping `skip` of them; f32 without one.
const FloatFormat& namedFormat(const Op& op, size_t skip = 0);

/// A source of any format, widened, with its modifiers applied.
std::array<double, kLaneCount> readNumbers(const Step& step, size_t index, const FloatFormat& format, bool flush);

}  // namespace ptxng::sim
