// Writes a whole-program cubin.
#pragma once

#include <string>

#include "cubin/description.h"

namespace ptxng::cubin {

/// The bytes of the file. Throws CompileError if the module exceeds what the format can hold. Before sm_90 the module
/// must be empty.
std::string write(const ModuleDescription& module);

}  // namespace ptxng::cubin
