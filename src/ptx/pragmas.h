// The strings of `.pragma`.
#pragma once

#include <string_view>
#include <vector>

#include "ptx/scanner.h"

namespace ptxng::ptx {

enum class PragmaPlace : uint8_t { Module, KernelHead, KernelBody, FunctionBody };

/// Reads and checks the strings and the semicolon after `.pragma`. ptxas finds some faults only when it makes code;
/// those go to `whenCompiled`.
void parsePragmas(Scanner& in, const Module& module, PragmaPlace place, std::vector<std::string_view>& pragmas,
                  Diagnostics& whenCompiled);

}  // namespace ptxng::ptx
