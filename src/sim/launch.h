// One kernel launch: its geometry and the bytes of its arguments.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ptxng::sim {

struct Dim3 {
  uint32_t x = 1;
  uint32_t y = 1;
  uint32_t z = 1;

  uint64_t count() const { return uint64_t{x} * y * z; }
};

enum class ElementType : uint8_t { I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64 };

uint32_t byteSize(ElementType type);

/// An element as a number and as bits, for messages.
std::string formatElement(ElementType type, uint64_t bits);

/// What a tiled tensor map says about a buffer, innermost dimension first. The tensor has no gaps.
struct TensorShape {
  std::vector<uint32_t> size;
  std::vector<uint32_t> box;
  uint32_t swizzle = 0;  ///< 1 to 3 for 32 to 128 bytes.
};

/// A parameter's value, or the contents of the buffer that it points to.
struct Argument {
  bool isBuffer = false;
  ElementType type = ElementType::U8;  ///< Only says how to report a difference.
  std::vector<uint8_t> bytes;
  /// The buffers of a struct. When it is launched, each one's address or tensor map goes to its `offset` in `bytes`.
  std::vector<Argument> members;
  uint32_t offset = 0;
  std::optional<TensorShape> tensor;

  template <typename T>
  std::vector<T> as() const {
    std::vector<T> values(bytes.size() / sizeof(T));
    if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
    return values;
  }
};

struct Launch {
  std::string kernel;
  Dim3 grid;
  Dim3 block;
  uint32_t dynamicSharedBytes = 0;
  std::vector<Argument> arguments;
  std::optional<Dim3> cluster;
};

/// Reads `NAME grid=(2,1,1) block=(128,1,1) smem=0 args: f32[4096] i32:7`, and fills the buffers. The same line
/// always gives the same bytes. Throws `std::runtime_error` if it is malformed.
Launch parseLaunch(std::string_view line);

/// What follows `// launch:` on each line of a PTX file that starts so.
std::vector<std::string> findLaunchLines(std::string_view ptx);

}  // namespace ptxng::sim
