// Reads the lists that a function's records hold.
#pragma once

#include <cstdint>
#include <vector>

#include "cubin/reader.h"

namespace ptxng::diff {

/// The words of all records with this code, since a long list takes several.
inline std::vector<uint32_t> wordsOf(const cubin::Kernel& kernel, cubin::AttributeCode code) {
  std::vector<uint32_t> words;
  for (const cubin::Attribute& attribute : kernel.attributes) {
    if (attribute.code == code) words.insert(words.end(), attribute.words.begin(), attribute.words.end());
  }
  return words;
}

/// An annotation is a kind and an offset. One of another kind has a length that we don't know, and ends the reading.
inline std::vector<uint32_t> spillOffsetsOf(const cubin::Kernel& kernel) {
  const std::vector<uint32_t> words = wordsOf(kernel, cubin::AttributeCode::Annotations);
  std::vector<uint32_t> offsets;
  for (size_t at = 0; at + 1 < words.size() && words[at] == cubin::kSpillAnnotation; at += 2) {
    offsets.push_back(words[at + 1]);
  }
  return offsets;
}

}  // namespace ptxng::diff
