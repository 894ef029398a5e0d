// A function's code in the form in which it is compared.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cubin/reader.h"
#include "diff/alignment.h"
#include "mercury/instruction.h"

namespace ptxng::diff {

mercury::Word wordAt(const cubin::Kernel& kernel, size_t index);
/// Without the padding at the end.
uint32_t countInstructions(const cubin::Kernel& kernel);
/// Nothing if we have no tables for the architecture, or they lack the form.
std::optional<mercury::Instruction> decodeAt(const cubin::File& file, const cubin::Kernel& kernel, size_t index);

class Listing {
 public:
  Listing(const cubin::File& file, const cubin::Kernel& kernel);

  uint32_t size() const { return keys_.size(); }
  /// They leave out control fields and code addresses, which an insertion elsewhere changes.
  std::span<const Keys> keys() const { return keys_; }
  /// The index of the instruction whose address this one holds: a branch's target, or where a call returns to.
  std::optional<uint32_t> target(uint32_t index) const;
  /// With the reuse flags.
  uint32_t controlBits(uint32_t index) const;
  mercury::Word operationBits(uint32_t index) const;
  std::optional<mercury::Instruction> instruction(uint32_t index) const { return decodeAt(file_, kernel_, index); }
  std::string controlText(uint32_t index) const;
  /// SASS, or else the bits, and what the linker will put there.
  std::string text(uint32_t index) const;

 private:
  struct Relocated {
    std::string text;
    std::string key;  ///< Without the offset of a return address.
  };

  void noteRelocations();
  Keys keysOf(uint32_t index, std::optional<uint32_t>& returnPoint);

  const cubin::File& file_;
  const cubin::Kernel& kernel_;
  std::vector<Keys> keys_;
  llvm::DenseMap<uint32_t, uint32_t> targets_;
  llvm::DenseMap<uint32_t, Relocated> relocations_;
};

}  // namespace ptxng::diff
