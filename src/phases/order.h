// The order in which one function's phases run, and the orders that are sound.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "phases/table.h"

namespace ptxng::phases {

struct Step {
  uint8_t phase = 0;
  bool disabled = false;
  bool inserted = false;  ///< It runs whatever its gate says, except that nothing optimises at -O0.
};

using Order = std::vector<Step>;

/// The dispatched phases, as the table has them.
Order defaultOrder();

/// A phase is sound after the first step of phase `after`, and before the first of `before`.
struct Window {
  size_t after = 0;
  size_t before = 0;
};

/// Nothing for a phase that must run once, and in its place.
std::optional<Window> windowOf(size_t phase);

/// Says which step stands outside its window, if one does.
std::optional<std::string> findUnsoundStep(const Order& order);

}  // namespace ptxng::phases
