// Appends little-endian values to a growing buffer.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace ptxng::cubin {

static_assert(std::endian::native == std::endian::little, "values are copied as they lie in memory");

class ByteWriter {
 public:
  size_t size() const { return bytes_.size(); }
  std::vector<uint8_t> take() && { return std::move(bytes_); }

  /// The caller names the type, since it decides the width.
  template <typename T>
  void put(const std::type_identity_t<T>& value) {
    patch<T>(skip(sizeof(T)), value);
  }
  template <typename T>
  void patch(size_t offset, const std::type_identity_t<T>& value) {
    std::memcpy(&bytes_[offset], &value, sizeof(T));
  }
  void putBytes(std::span<const uint8_t> bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); }
  /// Appends the text and a NUL, and returns where it starts.
  uint32_t putString(std::string_view text) {
    const size_t start = skip(text.size() + 1);
    text.copy(reinterpret_cast<char*>(&bytes_[start]), text.size());
    return start;
  }
  void putUleb128(uint64_t value) {
    for (; value >= 0x80; value >>= 7) put<uint8_t>(value | 0x80);
    put<uint8_t>(value);
  }
  void putSleb128(int64_t value) {
    for (; value < -0x40 || value >= 0x40; value >>= 7) put<uint8_t>(value | 0x80);
    put<uint8_t>(value & 0x7f);
  }
  void padTo(size_t alignment) { skip((alignment - size() % alignment) % alignment); }

 private:
  size_t skip(size_t count) {
    bytes_.resize(bytes_.size() + count);
    return bytes_.size() - count;
  }

  std::vector<uint8_t> bytes_;
};

}  // namespace ptxng::cubin
