// What --def-load-cache and its three siblings ask of global and generic accesses.
#pragma once

#include <cstdint>

namespace ptxng::ori {

/// PTX's cache operators.
enum class CacheOperator : uint8_t { None, Ca, Cg, Cs, Lu, Cv, Wb, Wt };

struct CacheRule {
  CacheOperator cacheOperator = CacheOperator::None;
  bool forced = false;  ///< It also replaces an operator that the instruction names.

  bool operator==(const CacheRule&) const = default;
};

}  // namespace ptxng::ori
