// What the debug sections need to know about one compiled function. It outlives the function's body and its Ori.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "debug/source_map.h"

namespace ptxng::debug {

struct SourceRow {
  uint32_t address = 0;
  PlaceId place;
};

/// A name that the PTX's own sections may use.
struct LocalSymbol {
  enum class Kind : uint8_t {
    Code,      ///< A label or the function; `value` is its address.
    Constant,  ///< A kernel's parameter, or a shared variable of a whole program.
    Frame,     ///< `value` counts from the frame's top.
  };

  std::string_view name;
  Kind kind{};
  int64_t value = 0;
};

/// From `begin` to just before `end`, one 32-bit part of a PTX register is at `location`.
struct RegisterRange {
  std::string_view name;
  uint32_t number = 0;  ///< As in ptx::Register.
  uint32_t part = 0;
  uint32_t location = 0;
  uint32_t begin = 0;
  uint32_t end = 0;
  uint8_t type = 0;
};

/// Addresses count from the function's start.
struct FunctionInfo {
  std::string_view name;
  uint32_t start = 0;              ///< In its section. A whole program's kernel has copies of its callees behind it.
  std::vector<uint32_t> ptxLines;  ///< For each instruction; 0 if it has none.
  IdMap<PlaceId, Place> places;
  std::vector<SourceRow> rows;
  /// Only with `-g`.
  std::vector<LocalSymbol> symbols;
  std::vector<RegisterRange> registers;
};

/// `fn` has been through all phases.
FunctionInfo describeFunction(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId function,
                              const ori::Function& fn);

}  // namespace ptxng::debug
