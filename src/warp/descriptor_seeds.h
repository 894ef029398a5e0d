#pragma once

#include <llvm/ADT/DenseSet.h>

#include "ori/function.h"

namespace ptxng::warp {

struct DescriptorWork {
  llvm::DenseSet<const ori::Instr*> seeds;  ///< Copies of uniform values that the uniform datapath cannot compute.
  llvm::DenseSet<const ori::Instr*> steps;  ///< All that leads from there to the descriptors, the seeds included.
};

/// The descriptors of a warpgroup product must reach uniform registers somewhere, and that is best done once, where
/// their computation starts. Puts a copy there.
DescriptorWork seedDescriptors(ori::Function& fn);

}  // namespace ptxng::warp
