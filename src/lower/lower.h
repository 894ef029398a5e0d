#pragma once

#include "lower/layout.h"
#include "ori/function.h"

namespace ptxng::lower {

/// Translates a kernel, with the functions that it calls inlined, to Ori in SSA form. The caller sets the register
/// limit. Throws CompileError for what we cannot compile.
ori::Function lowerKernel(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId kernel,
                          const KernelLayout& layout, const target::Target& target, ori::CodeOptions options);

}  // namespace ptxng::lower
