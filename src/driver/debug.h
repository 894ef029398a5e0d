// What -g, -lineinfo and `.target ..., debug` add to a compilation. See docs/debug-information.md.
#pragma once

#include <optional>
#include <span>

#include "cubin/object.h"
#include "debug/scopes.h"
#include "driver/log.h"
#include "driver/options.h"
#include "ptx/module.h"

namespace ptxng::driver {

struct CompiledKernel;
struct ModuleContext;

/// Fixed before any function compiles.
struct DebugPlan {
  uint8_t lineBits = 0;
  std::optional<debug::Scopes> scopes;
  /// In a program that links itself: for a device function, the least limit of the kernels that may reach it.
  IdMap<ptx::FunctionId, uint32_t> registerLimits;

  const debug::Scopes* dwarf() const { return scopes ? &*scopes : nullptr; }
};

/// Takes in what the module itself asks for. Throws CompileError if that contradicts the options.
void settleDebugOptions(const ptx::Module& module, Options& options, Log& log);

/// With `Options::linksItself`, `context.bodies` must hold every kernel.
DebugPlan planDebugging(const ModuleContext& context);

/// `compiled` is in the order of `description.kernels`, as is `links`.
void addDebugData(const ptx::Module& module, const Options& options, std::span<CompiledKernel* const> compiled,
                  cubin::ModuleDescription& description, std::span<cubin::FunctionLinks> links);

}  // namespace ptxng::driver
