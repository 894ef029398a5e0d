#pragma once

#include "ori/function.h"
#include "profile/profile.h"

namespace ptxng::phases {

/// Sets `runs`, `trips` and `cold` of the blocks. Any counts are safe, since these only steer choices.
void applyProfile(ori::Function& fn, const profile::KernelCounts& counts);

}  // namespace ptxng::phases
