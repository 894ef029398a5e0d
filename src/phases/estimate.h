#pragma once

#include "ori/function.h"

namespace ptxng::phases {

/// The cycles that a finished kernel may cost its scheduler for each warp. It serves only to rank versions of a kernel.
double estimateCycles(const ori::Function& fn);

}  // namespace ptxng::phases
