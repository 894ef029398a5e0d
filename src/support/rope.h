#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ptxng {

/// Bytes in parts that follow one another, so that a large file can be written without a copy of it.
class Rope {
 public:
  Rope() = default;
  Rope(Rope&&) = default;
  Rope& operator=(Rope&&) = default;

  /// The bytes must outlive it, or be given to `keep`.
  void appendBorrowed(std::span<const uint8_t> bytes) {
    if (!bytes.empty()) parts_.emplace_back(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    size_ += bytes.size();
  }
  void append(std::vector<uint8_t> bytes) {
    appendBorrowed(bytes);
    keep(std::move(bytes));
  }
  void keep(std::vector<uint8_t> bytes) {
    if (!bytes.empty()) kept_.push_back(std::move(bytes));
  }
  void padTo(uint64_t size) {
    static constexpr std::array<uint8_t, 4096> kZeros{};
    while (size_ < size) appendBorrowed(std::span(kZeros).first(std::min<uint64_t>(size - size_, kZeros.size())));
  }

  bool empty() const { return size_ == 0; }
  std::span<const std::string_view> parts() const { return parts_; }
  std::string join() const {
    std::string whole;
    whole.reserve(size_);
    for (const std::string_view part : parts_) whole += part;
    return whole;
  }

 private:
  std::vector<std::string_view> parts_;
  std::vector<std::vector<uint8_t>> kept_;
  uint64_t size_ = 0;
};

}  // namespace ptxng
