// DWARF gives a function one address, so under -g a whole program is compiled as an object and then linked here.
#pragma once

#include <span>

#include "driver/kernel.h"

namespace ptxng::driver {

/// Places shared variables and jump tables, fills in what the loader does not, and gives each kernel the registers,
/// barriers and stack of its callees. `functions` are all that the module defines.
void linkProgram(const ModuleContext& context, std::span<CompiledKernel* const> functions, cubin::ModuleData& data,
                 Diagnostics& diagnostics);

}  // namespace ptxng::driver
