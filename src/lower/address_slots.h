// In a position-independent object, code loads each address from a slot of bank 4. The slots are numbered only after
// all functions are compiled, so until then a key stands for what a slot holds.
#pragma once

#include <cstdint>

namespace ptxng::lower {

struct SlotKey {
  enum class Kind : uint8_t { Variable, Callee, FunctionAddress };

  Kind kind;
  uint32_t index;  ///< The layout's number for a variable, or a ptx::FunctionId.

  constexpr uint32_t packed() const { return index << 2 | static_cast<uint32_t>(kind); }
  static constexpr SlotKey unpack(uint32_t bits) { return {static_cast<Kind>(bits & 3), bits >> 2}; }
};

}  // namespace ptxng::lower
