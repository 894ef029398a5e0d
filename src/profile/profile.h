// How often warps ran the block of each PTX line, and the file that says so. See docs/profiles.md.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ptxng::profile {

struct LineCount {
  uint32_t line = 0;
  uint32_t check = 0;  ///< `checkOf` the line, by which a changed PTX is noticed.
  uint64_t runs = 0;
};

struct KernelCounts {
  std::string name;
  uint64_t warps = 0;
  std::vector<LineCount> lines;  ///< Ascending, each line once.

  /// Null if the profiled code had nothing from this line.
  const LineCount* find(uint32_t line) const;
  /// Sums the warps, and the runs of equal lines, which `other` may repeat. False if the two are of different PTX.
  bool add(const KernelCounts& other);
};

struct Profile {
  std::vector<KernelCounts> kernels;  ///< By name, each once.

  const KernelCounts* find(std::string_view kernel) const;
  /// Adds to the kernel's counts. If those are of different PTX, it replaces them and returns false.
  bool add(KernelCounts counts);
};

/// A hash that ignores blanks and `//` comments.
uint32_t checkOf(std::string_view ptxLine);

/// Throws CompileError, whose text names the file and the line.
Profile parseProfile(std::string_view text, std::string_view file);
std::string formatProfile(const Profile& profile);

}  // namespace ptxng::profile
