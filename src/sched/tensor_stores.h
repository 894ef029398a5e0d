#pragma once

#include "ori/function.h"

namespace ptxng::sched {

/// Where words are loaded from tensor memory, changed and stored again, changes them just before their store.
/// Otherwise the long runs of several stores fill up side by side, and those that do not fit are spilled twice.
void sinkIntoTensorStores(ori::Function& fn);

}  // namespace ptxng::sched
