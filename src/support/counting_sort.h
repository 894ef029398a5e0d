#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace ptxng {

/// A stable sort by keys below `keyCount`, in time that follows the number of items and keys.
template <typename T, typename KeyOf>
void sortByCounting(std::vector<T>& items, size_t keyCount, KeyOf keyOf) {
  std::vector<uint32_t> starts(keyCount + 1);
  for (const T& item : items) ++starts[keyOf(item) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<T> sorted(items.size());
  for (const T& item : items) sorted[starts[keyOf(item)]++] = item;
  items = std::move(sorted);
}

}  // namespace ptxng
