// The compilation of one kernel, or of one device function of an object, which is the unit of parallel work.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "cubin/object.h"
#include "debug/function_info.h"
#include "driver/debug.h"
#include "driver/options.h"
#include "driver/threads.h"
#include "lower/call_plan.h"
#include "lower/layout.h"
#include "phases/manager.h"
#include "ptx/module.h"
#include "support/diagnostics.h"
#include "target/target.h"

namespace ptxng::driver {

class CalleeCache;
class Twins;

/// What all kernels of a module share. Only the callees and the twins change while they compile.
struct ModuleContext {
  const Options& options;
  const ptx::Module& module;
  const lower::ModuleLayout& layout;
  const lower::Bodies& bodies;
  const target::Target& target;
  const phases::Options& phases;
  std::optional<uint32_t> globalRegisterLimit;
  std::optional<uint32_t> functionRegisterLimit;
  CalleeCache& callees;
  Twins& twins;
  Threads threads;                    ///< Those that one kernel may use for its callees.
  const lower::CallPlan* objectPlan;  ///< Only for an object. In a whole program each kernel has its own.
  DebugPlan debug;
};

/// For `-v`. The frame and spills of a function that is inlined are part of its caller's.
struct CalleeReport {
  std::string_view name;
  uint32_t frameBytes = 0;
  uint32_t spillStoreBytes = 0;
  uint32_t spillLoadBytes = 0;
};

struct CompiledKernel {
  cubin::KernelDescription description;
  cubin::FunctionLinks links;  ///< Only for an object.
  std::vector<CalleeReport> callees;
  std::vector<debug::FunctionInfo> debug;  ///< Its own, then that of each callee behind its code.
  uint64_t staticSharedBytes = 0;
  uint32_t spillStoreBytes = 0;
  uint32_t spillLoadBytes = 0;
  bool recurses = false;
  double milliseconds = 0;
  phases::Report phaseReport;
  std::optional<explain::Explanation> explanation;
  Diagnostics diagnostics;
};

/// Takes the finished code out of `fn`, which calls `services`.
cubin::KernelCode machineCodeOf(ori::Function& fn, std::vector<uint32_t> services = {});

/// The kernel's body must be in `context.bodies`. Only `diagnostics` and `phaseReport` mean anything after a failure.
CompiledKernel compileKernel(const ModuleContext& context, ptx::FunctionId kernel);

/// The complaint about `tcgen05` instructions of both sizes of `.cta_group`.
std::string mixedGroups(const cubin::KernelDescription& kernel);

}  // namespace ptxng::driver
