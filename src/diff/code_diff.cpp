// Says how each pair of aligned instructions differs, and cuts the result into hunks.
#include <algorithm>

#include "diff/comparison.h"
#include "diff/listing.h"
#include "diff/renaming.h"

namespace ptxng::diff {
namespace {

class CodeComparer {
 public:
  CodeComparer(const Listing& before, const Listing& after, const Options& options)
      : before_(before), after_(after), options_(options), pairings_(align(before.keys(), after.keys())) {
    uint32_t pairs = 0;
    for (const Pairing& pairing : pairings_) {
      if (pairing.before != kUnpaired) pairsBefore_[0].push_back(pairs);
      if (pairing.after != kUnpaired) pairsBefore_[1].push_back(pairs);
      pairs += pairing.complete() ? 1 : 0;
    }
    for (std::vector<uint32_t>& side : pairsBefore_) side.push_back(pairs);
    renamed_ = findRenamings(before, after, pairings_);
  }

  CodeDiff run(const cubin::Kernel& kernel) const {
    CodeDiff code;
    std::vector<Change> changes;
    changes.reserve(pairings_.size());
    for (size_t row = 0; row < pairings_.size(); ++row) ++code.counts[changes.emplace_back(classify(row))];
    size_t shown = 0;
    uint32_t address = 0;
    for (size_t row = 0; options_.withHunks && row < changes.size(); ++row) {
      if (pairings_[row].after != kUnpaired) address = pairings_[row].after * cubin::kInstructionBytes;
      if (changes[row] == kEqual) continue;
      const size_t first = row - std::min<size_t>(row, options_.context);
      if (code.hunks.empty() || first > shown) {
        code.hunks.push_back({static_cast<uint32_t>(first - shown), functionAt(kernel, address)});
        shown = first;
      }
      for (; shown < std::min(row + options_.context + 1, changes.size()); ++shown) {
        code.hunks.back().rows.push_back(
            {changes[shown], lineOf(before_, pairings_[shown].before), lineOf(after_, pairings_[shown].after)});
      }
    }
    return code;
  }

 private:
  Change classify(size_t row) const {
    const auto [a, b] = pairings_[row];
    if (a == kUnpaired) return kAdded;
    if (b == kUnpaired) return kRemoved;
    const std::optional<uint32_t> first = before_.target(a);
    const std::optional<uint32_t> second = after_.target(b);
    const bool exact = before_.keys()[a].exact == after_.keys()[b].exact;
    if (first.has_value() != second.has_value()) {
      // A constant can look like a return address on one side only.
      if (before_.operationBits(a) != after_.operationBits(b)) return kChanged;
    } else if (first && pairsBefore_[0][*first] != pairsBefore_[1][*second]) {
      return kChanged;
    } else if (options_.ignoreRegisters ? !renamed_[row] : !exact) {
      return renamed_[row] ? kRenamed : kChanged;
    }
    return !options_.ignoreControl && before_.controlBits(a) != after_.controlBits(b) ? kControl : kEqual;
  }

  static std::optional<Line> lineOf(const Listing& listing, uint32_t index) {
    if (index == kUnpaired) return {};
    return Line{index * cubin::kInstructionBytes, listing.controlText(index), listing.text(index)};
  }

  static std::string functionAt(const cubin::Kernel& kernel, uint32_t address) {
    const auto next = std::ranges::upper_bound(kernel.functions, address, {}, &cubin::InternalFunction::offset);
    if (next == kernel.functions.begin()) return {};
    return std::string(next[-1].name.substr(next[-1].name.rfind('$') + 1));
  }

  const Listing& before_;
  const Listing& after_;
  const Options& options_;
  const std::vector<Pairing> pairings_;
  /// For each side and instruction, the complete pairings above it. Two addresses correspond if these are equal.
  std::array<std::vector<uint32_t>, 2> pairsBefore_;
  std::vector<bool> renamed_;
};

}  // namespace

CodeDiff compareCode(const Listing& before, const Listing& after, const cubin::Kernel& kernel, const Options& options) {
  return CodeComparer(before, after, options).run(kernel);
}

}  // namespace ptxng::diff
