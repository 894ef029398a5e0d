// Finds the word that a misspelled one was meant to be.
#pragma once

#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <string>

namespace ptxng::cli {

class Speller {
 public:
  explicit Speller(llvm::StringRef written) : written_(written), bestCost_(2 * ((written.size() + 2) / 3) + 2) {}

  /// Of equally near candidates the first wins.
  void offer(llvm::StringRef candidate) {
    if (candidate.empty() || candidate == written_) return;
    const unsigned edits = written_.edit_distance_insensitive(candidate, true, bestCost_ / 2 + 2);
    // Two letters that changed places are the likeliest slip.
    const size_t cost = edits == 2 && std::ranges::is_permutation(written_, candidate) ? 1 : 2 * edits;
    if (cost >= bestCost_) return;
    bestCost_ = cost;
    best_ = candidate.str();
  }

  /// Empty if nothing came near.
  std::string question() const { return best_.empty() ? best_ : "did you mean '" + best_ + "'?"; }

 private:
  llvm::StringRef written_;
  size_t bestCost_;
  std::string best_;
};

}  // namespace ptxng::cli
