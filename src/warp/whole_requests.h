// An instruction of the tensor unit runs once for its warp, whatever lanes are active. Where one lane of a whole warp
// is chosen to issue it, the warp need not split, and the operands can be computed in uniform registers.
#pragma once

#include "ori/function.h"

namespace ptxng::warp {

/// Before `reconverge` decides anything: removes the branches around such requests, which become `Form::PerValue`.
void liftElectedRequests(ori::Function& fn);

/// Before allocation: puts the operands of those for tensor memory in uniform registers that nothing else uses.
void bindWholeRequests(ori::Function& fn);

}  // namespace ptxng::warp
