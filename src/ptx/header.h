// The `.version`, `.target` and `.address_size` that open a module.
#pragma once

#include "ptx/scanner.h"

namespace ptxng::ptx {

void parseHeader(Scanner& in, Module& module);

}  // namespace ptxng::ptx
