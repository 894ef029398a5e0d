// An open-addressed map from names to small values.
#pragma once

#include <llvm/ADT/bit.h>

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace ptxng::ptx {

/// A name with its hash. For up to 7 bytes the hash is a bijection, so short names need no further comparison.
struct HashedName {
  std::string_view text;
  uint64_t hash = 0;

  HashedName() = default;
  explicit HashedName(std::string_view name) : text(name), hash(name.size()) {
    if (name.size() < 8) {
      for (const char c : name) hash = hash << 8 | static_cast<uint8_t>(c);
    } else {
      for (size_t at = 0; at + 8 < name.size(); at += 8) {
        hash = (hash ^ load(&name[at])) * kMultiplier;
        hash ^= hash >> 29;
      }
      hash ^= load(&name[name.size() - 8]);
      hash ^= hash >> 32;
    }
    hash *= kMultiplier;
  }

  /// For a name of 1 to 7 bytes, which are the lowest of `word`.
  HashedName(std::string_view name, uint64_t word)
      : text(name),
        hash((name.size() << 8 * name.size() | llvm::byteswap(word) >> (64 - 8 * name.size())) * kMultiplier) {}

  bool operator==(const HashedName& other) const {
    return hash == other.hash && text.size() == other.text.size() && (text.size() < 8 || text == other.text);
  }

  static uint64_t load(const char* bytes) {
    uint64_t word = 0;
    std::memcpy(&word, bytes, sizeof word);
    return word;
  }

 private:
  static constexpr uint64_t kMultiplier = 0x9e3779b97f4a7c15;
};

/// Each name gets a dense index that never changes. The names' bytes must outlive the table.
template <typename Value>
class NameTable {
 public:
  static constexpr uint32_t kAbsent = ~0U;

  uint32_t indexOf(const HashedName& name) const { return slots_[slotOf(name)]; }

  const Value* find(const HashedName& name) const {
    const uint32_t index = indexOf(name);
    return index == kAbsent ? nullptr : &entries_[index].value;
  }

  /// Adds the name with a default value if it is new.
  uint32_t intern(const HashedName& name) {
    uint32_t& slot = slots_[slotOf(name)];
    if (slot != kAbsent) return slot;
    const auto index = static_cast<uint32_t>(entries_.size());
    slot = index;
    entries_.push_back({name, Value()});
    if (entries_.size() * 2 > slots_.size()) grow();
    return index;
  }

  Value& operator[](uint32_t index) { return entries_[index].value; }
  const Value& operator[](uint32_t index) const { return entries_[index].value; }
  std::string_view nameAt(uint32_t index) const { return entries_[index].name.text; }

 private:
  struct Entry {
    HashedName name;
    Value value;
  };

  size_t slotOf(const HashedName& name) const {
    size_t slot = name.hash >> shift_;
    while (slots_[slot] != kAbsent && !(entries_[slots_[slot]].name == name)) slot = (slot + 1) & (slots_.size() - 1);
    return slot;
  }

  void grow() {
    shift_ -= 2;
    slots_.assign(slots_.size() * 4, kAbsent);
    for (uint32_t index = 0; index < entries_.size(); ++index) slots_[slotOf(entries_[index].name)] = index;
  }

  std::vector<Entry> entries_;
  std::vector<uint32_t> slots_ = std::vector<uint32_t>(256, kAbsent);
  uint32_t shift_ = 56;
};

}  // namespace ptxng::ptx
