// Writes a whole-program cubin.
#pragma once

#include <string>

#include "cubin/description.h"
#include "support/rope.h"

namespace ptxng::cubin {

/// The bytes of the file. Throws CompileError if the module exceeds what the format can hold.
/// The result borrows the code of each kernel.
Rope writeInParts(const ModuleDescription& module);

inline std::string write(const ModuleDescription& module) { return writeInParts(module).join(); }

}  // namespace ptxng::cubin
