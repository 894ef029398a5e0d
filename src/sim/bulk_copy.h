// The driver's functions that copy in bulk.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include "sim/step.h"

namespace ptxng::sim {

/// Starts one thread's copy if `name` is such a function. Its arguments are in registers and at offsets on the stack.
bool copyInDriver(const Step& step, std::string_view name, llvm::function_ref<uint32_t(uint32_t)> reg,
                  llvm::function_ref<uint32_t(uint32_t)> stack);

}  // namespace ptxng::sim
