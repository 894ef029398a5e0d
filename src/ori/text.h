// Ori as text. What `print` writes, `parseFunction` reads back; docs/ori.md has the syntax.
#pragma once

#include <string>
#include <string_view>

#include "ori/function.h"

namespace ptxng::ori {

std::string print(const Instr& instr);
std::string print(const Function& fn);

/// Throws CompileError with the line of the first mistake.
Function parseFunction(std::string_view text, const target::Target& target, CodeOptions options);

}  // namespace ptxng::ori
