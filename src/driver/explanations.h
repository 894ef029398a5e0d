// Gives src/explain what only the driver knows.
#pragma once

#include <string_view>

#include "driver/kernel.h"
#include "driver/log.h"

namespace ptxng::driver {

/// For a function that has just been through the phases, which recorded `report`. Empty unless that was asked for.
std::optional<explain::Explanation> explainFunction(const ModuleContext& context, ptx::FunctionId id,
                                                    const lower::KernelLayout& layout, const ori::Function& fn,
                                                    phases::Report& report, std::string_view limitSource);

/// Completes the explanation of a finished kernel, if it has one, and gives it to the log and the hook that want it.
void reportExplanation(CompiledKernel& kernel, const Options& options, const target::Target& target, Log& log);

}  // namespace ptxng::driver
