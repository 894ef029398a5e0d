// The phases that fill in the control fields. Both take a laid-out function, and add nothing to it but NOPs.
#pragma once

#include "ori/function.h"

namespace ptxng::scoreboard {

/// Gives each instruction the shortest stall and the fewest waits that are safe on every path.
void setExactControls(ori::Function& fn);

/// Lets each instruction finish before the next one starts.
void setConservativeControls(ori::Function& fn);

/// After either: keeps a source in the reuse cache if the very next instruction takes it out again, unchanged.
void setReuseFlags(ori::Function& fn);

}  // namespace ptxng::scoreboard
