// Typed 32-bit indices, and flat tables that only the right kind of index can address.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <type_traits>
#include <vector>

namespace ptxng {

template <typename Tag>
class Id {
 public:
  constexpr Id() = default;
  constexpr explicit Id(size_t index) : index_(static_cast<uint32_t>(index)) {}

  constexpr uint32_t index() const { return index_; }
  constexpr bool valid() const { return index_ != kInvalid; }
  constexpr auto operator<=>(const Id&) const = default;

 private:
  static constexpr uint32_t kInvalid = ~0U;
  uint32_t index_ = kInvalid;
};

/// `push_back` for a small record that has just been put together. That function would copy it whole from the stack,
/// which the processor cannot do until the writes of its parts have finished.
template <typename T>
void append(std::vector<T>& items, std::type_identity_t<T> item) {
  items.emplace_back() = item;
}

/// One `T` for each id from 0 up. Use `uint8_t` for flags.
template <typename Key, typename T>
class IdMap {
 public:
  IdMap() = default;
  explicit IdMap(size_t size, const T& initial = T()) : items_(size, initial) {}

  T& operator[](Key key) { return items_[key.index()]; }
  const T& operator[](Key key) const { return items_[key.index()]; }

  Key add(T item) {
    // A vector copies, instead of moving, what holds an llvm::SmallVector when it grows.
    if constexpr (!std::is_nothrow_move_constructible_v<T>) {
      if (items_.size() == items_.capacity()) growByMoving();
    }
    if constexpr (std::is_trivially_copyable_v<T> && std::is_default_constructible_v<T>) {
      append(items_, item);
    } else {
      items_.push_back(std::move(item));
    }
    return Key(items_.size() - 1);
  }
  bool contains(Key key) const { return key.index() < items_.size(); }
  size_t size() const { return items_.size(); }
  void reserve(size_t size) { items_.reserve(size); }
  void resize(size_t size, const T& initial = T()) { items_.resize(size, initial); }
  void assign(size_t size, const T& initial = T()) { items_.assign(size, initial); }

  auto begin() { return items_.begin(); }
  auto end() { return items_.end(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  void growByMoving() {
    std::vector<T> larger;
    larger.reserve(2 * items_.size() + 16);
    larger.assign(std::make_move_iterator(items_.begin()), std::make_move_iterator(items_.end()));
    items_.swap(larger);
  }

  std::vector<T> items_;
};

}  // namespace ptxng
