#pragma once

#include "ori/function.h"

namespace ptxng::opt {}  // namespace ptxng::opt
