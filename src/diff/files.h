// Compares cubins by their paths, and makes goldens of new ones.
#pragma once

#include <string>
#include <vector>

#include "diff/comparison.h"

namespace ptxng::diff {

struct Comparison {
  std::string before;  ///< The two paths, as given.
  std::string after;
  std::vector<FileDiff> files;  ///< By name.

  /// The worst of the files', with an added or removed one as `Differs`.
  Verdict verdict() const;
};

/// Takes two files, two folders, or a folder and a file. Of a folder, each `*.cubin` below it counts. A file that
/// cannot be read gets the verdict `Trouble`. Throws std::runtime_error if there is nothing to compare.
Comparison comparePaths(const std::string& before, const std::string& after, const Options& options);

/// Replaces, adds and removes goldens until they compare as equal to the fresh cubins, and returns what differed.
/// Throws std::runtime_error before it has changed any golden if a fresh cubin is unreadable or cannot be copied.
Comparison updateGoldens(const std::string& goldens, const std::string& fresh, const Options& options);

}  // namespace ptxng::diff
