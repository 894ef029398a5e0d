// What -c adds to a compilation: each function's symbol, and what its code refers to.
#pragma once

#include <vector>

#include "cubin/object.h"
#include "driver/kernel.h"
#include "driver/launch_bounds.h"
#include "ori/function.h"

namespace ptxng::driver {

/// Reports the functions that are neither defined nor `.extern`, and whatever is `.unified`.
void checkDefinitions(const ptx::Module& module, bool relocatable, Diagnostics& diagnostics);

LaunchBounds deviceFunctionBounds(const ModuleContext& context, ptx::FunctionId id);

/// Fills `result.links` from the finished `fn`, and takes from the description what the linker works out.
void prepareForLinking(const ModuleContext& context, ptx::FunctionId id, const lower::KernelLayout& layout,
                       const ori::Function& fn, CompiledKernel& result);

/// Gives a slot of bank 4 to each key that the code names, and puts the slot's number in the key's place.
void numberAddressSlots(cubin::ObjectLinks& links, cubin::DataSection& bank);

/// In the module's order.
std::vector<cubin::FunctionSymbol> describeFunctions(const ptx::Module& module, const cubin::ModuleData& data);

}  // namespace ptxng::driver
