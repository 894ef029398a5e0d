// The compilation of one kernel, or of one device function of an object, which is the unit of parallel work.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "cubin/object.h"
#include "driver/options.h"
#include "lower/layout.h"
#include "phases/manager.h"
#include "ptx/module.h"
#include "support/diagnostics.h"
#include "target/target.h"

namespace ptxng::driver {

/// What all kernels of a module share. Nobody changes it while they compile.
struct ModuleContext {
  const Options& options;
  const ptx::Module& module;
  const lower::ModuleLayout& layout;
  const lower::Bodies& bodies;
  const target::Target& target;
  const phases::Options& phases;
  std::optional<uint32_t> globalRegisterLimit;
  std::optional<uint32_t> functionRegisterLimit;
};

struct CompiledKernel {
  cubin::KernelDescription description;
  cubin::FunctionLinks links;  ///< Only for an object.
  std::vector<std::string_view> callees;
  uint64_t staticSharedBytes = 0;
  uint32_t spillStoreBytes = 0;
  uint32_t spillLoadBytes = 0;
  double milliseconds = 0;
  phases::Report phaseReport;
  Diagnostics diagnostics;
};

/// Throws CompileError for an unknown phase, or a required one that is to be disabled.
phases::Options phaseOptions(const Options& options);

/// The kernel's body must be in `context.bodies`. Only `diagnostics` and `phaseReport` mean anything after a failure.
CompiledKernel compileKernel(const ModuleContext& context, ptx::FunctionId kernel);

}  // namespace ptxng::driver
