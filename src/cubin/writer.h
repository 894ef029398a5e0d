// Writes a whole-program cubin.
#pragma once

#include <string>

#include "cubin/description.h"

namespace ptxng::cubin {

/// The bytes of the file. Throws CompileError if the module exceeds what the format can hold. Only a module for sm_90
/// may have code.
std::string write(const ModuleDescription& module);

}  // namespace ptxng::cubin
