// Loads and stores that do nothing but move the bytes at a base plus an offset.
#pragma once

#include <algorithm>
#include <optional>

#include "ori/builder.h"

namespace ptxng::opt {

struct PlainAccess {
  ori::Instr* instr = nullptr;
  uint8_t space = ori::kNoMemory;  ///< All spaces for a generic address.
  bool stores = false;
  uint32_t bytes = 0;

  int64_t begin() const { return instr->offset; }
  int64_t end() const { return begin() + bytes; }
  std::span<ori::Operand> base() const { return instr->uses().first(instr->use(0).width); }
  /// What it loads or stores.
  std::span<ori::Operand> data() const {
    return stores ? instr->uses().subspan(base().size(), instr->use(base().size()).width) : instr->defs();
  }
  bool hasBaseOf(const PlainAccess& other) const {
    return space == other.space && std::ranges::equal(base(), other.base());
  }
  bool mayOverlap(const PlainAccess& other) const {
    return (space & other.space) != 0 && (!hasBaseOf(other) || (begin() < other.end() && other.begin() < end()));
  }
};

/// Nothing for one that is guarded, volatile or strong, or that has a cache policy or any other modifier but
/// `CONSTANT`.
std::optional<PlainAccess> asPlainAccess(ori::Instr& instr);

/// Whether other threads' stores may become visible there, or memory may change in a way that is no plain store.
bool isSynchronisationPoint(const ori::Effects& effects);

}  // namespace ptxng::opt
