#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/SmallVector.h>

#include "ori/function.h"

namespace ptxng::opt {

/// Finds the instructions of one block that some operands are computed from.
class Slicer {
 public:
  /// In the block's order, so its phis come first.
  using Slice = llvm::SmallVector<ori::Instr*, 16>;

  Slicer(const ori::Function& fn, const ori::Block& block);

  /// Nothing if one of them is not pure, or if they are many. It does not look through phis.
  std::optional<Slice> feeding(std::span<const ori::Operand> operands) const;

 private:
  const ori::Function& fn_;
  llvm::DenseMap<const ori::Instr*, uint32_t> places_;
};

}  // namespace ptxng::opt
