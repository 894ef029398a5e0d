#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace ptxng {

/// A row of numbers. Adding to a range and finding its maximum take logarithmic time. Ranges exclude their end.
class RangeMaximum {
 public:
  RangeMaximum() = default;
  explicit RangeMaximum(std::span<const int32_t> row) : leaves_(std::bit_ceil(row.size())), nodes_(2 * leaves_) {
    for (size_t index = 0; index < row.size(); ++index) nodes_[leaves_ + index].highest = row[index];
    for (size_t node = leaves_; node-- > 1;) refresh(node);
  }

  int32_t highest() const { return nodes_[1].highest; }
  int32_t highest(size_t begin, size_t end) const { return highestBelow(1, 0, leaves_, begin, end); }
  void add(size_t begin, size_t end, int32_t amount) { addBelow(1, 0, leaves_, begin, end, amount); }

 private:
  struct Node {
    int32_t highest = 0;
    int32_t added = 0;  ///< To all below it, which do not know.
  };

  void refresh(size_t node) {
    nodes_[node].highest = nodes_[node].added + std::max(nodes_[2 * node].highest, nodes_[2 * node + 1].highest);
  }

  int32_t highestBelow(size_t node, size_t first, size_t last, size_t begin, size_t end) const {
    if (end <= first || last <= begin) return INT32_MIN / 2;
    if (begin <= first && last <= end) return nodes_[node].highest;
    const size_t middle = (first + last) / 2;
    return nodes_[node].added + std::max(highestBelow(2 * node, first, middle, begin, end),
                                         highestBelow(2 * node + 1, middle, last, begin, end));
  }

  void addBelow(size_t node, size_t first, size_t last, size_t begin, size_t end, int32_t amount) {
    if (end <= first || last <= begin) return;
    if (begin <= first && last <= end) {
      nodes_[node].highest += amount;
      nodes_[node].added += amount;
      return;
    }
    const size_t middle = (first + last) / 2;
    addBelow(2 * node, first, middle, begin, end, amount);
    addBelow(2 * node + 1, middle, last, begin, end, amount);
    refresh(node);
  }

  size_t leaves_ = 0;
  std::vector<Node> nodes_;
};

}  // namespace ptxng
