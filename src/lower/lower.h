#pragma once

#include "debug/scopes.h"
#include "lower/call_plan.h"
#include "lower/layout.h"
#include "ori/function.h"

namespace ptxng::lower {

/// Translates a kernel or a device function, with what `plan` inlines into it, to Ori in SSA form. The caller sets the
/// register limit. Throws CompileError for what we cannot compile.
ori::Function lowerFunction(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId function,
                            const KernelLayout& layout, const CallPlan& plan, const target::Target& target,
                            ori::CodeOptions options, uint32_t firstTableByte = 0,
                            const debug::Scopes* dwarf = nullptr);

}  // namespace ptxng::lower
