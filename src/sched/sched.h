// The two schedulers. Both reorder instructions within blocks only, in time linear in the function's size.
#pragma once

#include "ori/function.h"

namespace ptxng::sched {

/// On legal SSA. Picks the occupancy that the function can reach, and makes it fit.
void chooseRegisterBudget(ori::Function& fn);

/// Hides latency with the registers that the budget allows, and raises it where that pays. Chooses one if there is
/// none.
void scheduleBeforeAllocation(ori::Function& fn);

/// On allocated code. Fills stalls with independent work and alternates between pipes.
void scheduleAfterAllocation(ori::Function& fn);

/// Moves copies, sums and shifts to the multiplier wherever the integer unit has more to do.
void balancePipes(ori::Function& fn);

}  // namespace ptxng::sched
