// A function as each phase that changed it left it, and the page that shows the changes.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ptxng::phases {

struct Snapshot {
  std::string_view phase;
  std::string_view role;
  size_t instructions = 0;
  std::string text;
};

struct History {
  std::string function;
  std::string recipe;
  std::vector<Snapshot> snapshots;
  std::vector<std::string_view> idle;  ///< The phases that ran and changed nothing.
  std::string sass;
};

/// One HTML file that needs no other, and no script.
std::string formatHistories(std::string_view title, std::span<const History> histories);

}  // namespace ptxng::phases
