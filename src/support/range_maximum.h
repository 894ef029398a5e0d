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

  int32_t highest(size_t begin, size_t end) const {
    if (begin >= end) return INT32_MIN / 2;
    size_t left = leaves_ + begin;
    size_t right = leaves_ + end - 1;
    int32_t onLeft = nodes_[left].highest;
    int32_t onRight = nodes_[right].highest;
    for (; left / 2 != right / 2; left /= 2, right /= 2) {
      onLeft = std::max(onLeft, left % 2 == 0 ? nodes_[left ^ 1].highest : onLeft) + nodes_[left / 2].added;
      onRight = std::max(onRight, right % 2 != 0 ? nodes_[right ^ 1].highest : onRight) + nodes_[right / 2].added;
    }
    int32_t found = std::max(onLeft, onRight);
    while ((left /= 2) != 0) found += nodes_[left].added;
    return found;
  }

  void add(size_t begin, size_t end, int32_t amount) {
    if (begin >= end) return;
    size_t left = leaves_ + begin;
    size_t right = leaves_ + end - 1;
    addToAll(left, amount);
    if (right != left) addToAll(right, amount);
    for (; left / 2 != right / 2; left /= 2, right /= 2) {
      addToAll(left ^ 1, left % 2 == 0 ? amount : 0);
      addToAll(right ^ 1, right % 2 != 0 ? amount : 0);
      refresh(left / 2);
      refresh(right / 2);
    }
    while ((left /= 2) != 0) refresh(left);
  }

 private:
  struct Node {
    int32_t highest = 0;
    int32_t added = 0;  ///< To all below it, which do not know.
  };

  void refresh(size_t node) {
    nodes_[node].highest = nodes_[node].added + std::max(nodes_[2 * node].highest, nodes_[2 * node + 1].highest);
  }

  void addToAll(size_t node, int32_t amount) {
    nodes_[node].highest += amount;
    nodes_[node].added += amount;
  }

  size_t leaves_ = 0;
  std::vector<Node> nodes_;
};

}  // namespace ptxng
