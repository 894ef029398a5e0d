// One register of a warp holds a tile of eight lines, each spread over four adjacent lanes.
#pragma once

#include "sim/step.h"

namespace ptxng::sim {

inline constexpr uint32_t kTileLines = 8;
inline constexpr uint32_t kLanesPerLine = 4;

void requireWholeWarp(const Step& step);

}  // namespace ptxng::sim
