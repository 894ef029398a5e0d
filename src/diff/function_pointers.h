// In a whole program, no relocation marks a function pointer in data. It is the offset of the function in its kernel's
// code, or of an entry in bank 2 that holds this offset, and so follows from the code.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "cubin/reader.h"

namespace ptxng::diff {

class FunctionPointers {
 public:
  explicit FunctionPointers(const cubin::File& file);

  /// Whether `own`, of this file, and `others`, of the other one, differ only in pointers to the same functions.
  bool explain(cubin::Bytes own, const FunctionPointers& other, cubin::Bytes others) const;

 private:
  using Meaning = std::pair<uint64_t, std::string_view>;

  std::vector<Meaning> meanings_;  ///< Sorted.
};

}  // namespace ptxng::diff
