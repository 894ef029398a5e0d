// The `.version`, `.target` and `.address_size` that open a module.
#pragma once

#include "ptx/scanner.h"

namespace ptxng::ptx {

void parseHeader(Scanner& in, Module& module);
/// Reads what follows `.target`.
void parseTargets(Scanner& in, Module& module);
/// ptxas asks whether the version has the target only if something follows the header.
void checkTargetVersion(Scanner& in, const Module& module);

}  // namespace ptxng::ptx
