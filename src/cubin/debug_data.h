// What the writer is told for debuggers: rules for unwinding, and finished sections that name code and variables.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cubin/format.h"

namespace ptxng::cubin {

/// From `address` on, something about a general register holds. The frame's top is DWARF's CFA.
struct FrameRule {
  enum class Kind : uint8_t {
    FindsFrame,  ///< The frame's top is `value` bytes above the register.
    Saved,       ///< The caller's value is `value` bytes below the frame's top.
    Copied,      ///< The caller's value is in register `value`.
    Restored,
  };

  uint32_t address = 0;  ///< From the start of the function.
  Kind kind{};
  uint8_t reg = 0;
  uint32_t value = 0;
};

struct DebugRelocation {
  enum class Target : uint8_t {
    Code,      ///< `index` is into `ModuleDescription::kernels`.
    Variable,  ///< Into `ModuleData::variables`.
    Shared,    ///< Into the `FunctionLinks::shared` of kernel `owner`.
    Section,   ///< Into `DebugData::sections`.
  };

  uint64_t offset = 0;
  RelocationType type{};
  Target target{};
  uint32_t index = 0;
  uint32_t owner = 0;
  int64_t addend = 0;
};

struct DebugSection {
  std::string name;
  std::vector<uint8_t> bytes;
  std::vector<DebugRelocation> relocations;
};

struct DebugData {
  std::vector<DebugSection> sections;
  /// If set, `.debug_frame` says of each general register whether a call preserves it.
  std::optional<std::bitset<256>> preservedRegisters;
};

}  // namespace ptxng::cubin
