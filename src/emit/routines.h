// Copies finished device functions into the code of a whole program's kernel.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include "ori/function.h"

namespace ptxng::emit {

/// Adds the code, lists and needs of `callee` to those of `kernel`, and returns where it starts.
uint32_t appendRoutine(ori::Function& kernel, const ori::Function& callee);

/// Resolves the calls and return addresses of `kernel`, given where each function starts, and ends its code.
void linkRoutines(ori::Function& kernel, llvm::function_ref<uint32_t(uint32_t function)> startOf);

}  // namespace ptxng::emit
