// From an instruction to the line of source that it came from, and the calls through which that was inlined.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ori/function.h"
#include "ptx/body.h"

namespace ptxng::debug {

using Bodies = IdMap<ptx::FunctionId, const ptx::Body*>;
using PlaceId = Id<struct PlaceTag>;

/// The name of an inlined function.
struct InlinedName {
  std::string_view text;
  int64_t offset = 0;
  bool isLabel = false;  ///< `text` and `offset` point into `.debug_str`. Otherwise we inlined the PTX function `text`.

  bool operator==(const InlinedName&) const = default;
};

struct Place {
  uint32_t file = 0;  ///< The number of a `.file`.
  uint32_t line = 0;
  uint32_t column = 0;
  PlaceId caller;  ///< Valid if the place is in an inlined function, as is `function`.
  InlinedName function;

  bool operator==(const Place&) const = default;
};

class SourceMap {
 public:
  /// `fn` was lowered from `function`. The bodies must outlive the map.
  SourceMap(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId function, const ori::Function& fn);

  /// For an `Instr::line`. Invalid if no `.loc` covers it, or if that says line 0.
  PlaceId find(uint32_t line) const;
  const Place& operator[](PlaceId id) const { return places_[id]; }
  IdMap<PlaceId, Place> takePlaces() && { return std::move(places_); }

 private:
  /// The function itself, or one inlined call.
  struct Copy {
    const ptx::Body* body = nullptr;
    uint32_t firstLine = 0;
    PlaceId caller;
    size_t firstLocation = 0;
  };

  void addCopy(const ptx::Function& function, const ptx::Body& body, PlaceId caller);

  uint32_t lineBits_;
  std::vector<Copy> copies_;
  std::vector<PlaceId> placesOfLocations_;
  IdMap<PlaceId, Place> places_;
};

/// Empty if the module has no `.file` of that number.
std::string_view fileName(const ptx::Module& module, uint32_t file);

/// For `CodeOptions::lineBits`.
uint8_t lineBitsOf(const ptx::Module& module);

}  // namespace ptxng::debug
