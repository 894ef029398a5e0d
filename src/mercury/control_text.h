// The scheduling fields of an instruction, as listings show them.
#pragma once

#include <fmt/core.h>

#include <string>

#include "mercury/modifiers.h"

namespace ptxng::mercury {

/// The scoreboards waited for, those set on reading and on writing, the yield flag and the stall count.
inline std::string controlText(const Control& control) {
  std::string waits;
  for (int board = 0; board < 6; ++board) waits += (control.waitMask >> board & 1) != 0 ? std::to_string(board) : "-";
  const auto name = [](int board) { return board == Control::kNoScoreboard ? "-" : std::to_string(board); };
  return fmt::format("{} R{} W{} {} S{:02}", waits, name(control.readScoreboard), name(control.writeScoreboard),
                     control.yield ? 'Y' : '-', int{control.stall});
}

}  // namespace ptxng::mercury
