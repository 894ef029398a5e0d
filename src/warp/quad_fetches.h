// Before sm_90 no instruction takes gradients with three axes or a depth, but TEX can take the differences between the
// four lanes of a quad. So each lane in turn has its quad stand at its point, and at that point plus each gradient.
#pragma once

#include "ori/function.h"

namespace ptxng::warp {

/// Keeps some registers from the allocator. Idle lanes help too, and may have a value in any other.
void reserveQuadRegisters(ori::Function& fn);

/// After allocation, and after any other use of the registers above the allocated ones.
void expandQuadFetches(ori::Function& fn);

}  // namespace ptxng::warp
