#pragma once

#include "ori/function.h"

namespace ptxng::emit {}  // namespace ptxng::emit
