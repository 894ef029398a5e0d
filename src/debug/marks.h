// What becomes of the marks that lowering leaves under `-g`: see ori::Mark.
#pragma once

#include "debug/function_info.h"

namespace ptxng::debug {

/// Once the blocks are laid out: moves the marks aside, and gives a NOP to each PTX instruction that has no code.
void detachMarks(ori::Function& fn);

/// Once the code is final: adds the labels, frame variables and register ranges to `info`.
void readMarks(const ptx::Body& body, const ori::Function& fn, FunctionInfo& info);

}  // namespace ptxng::debug
