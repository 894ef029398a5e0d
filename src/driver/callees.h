// Compiles the device functions that a whole program's kernel calls, and puts a copy of each behind its code.
#pragma once

#include <llvm/ADT/StringMap.h>

#include <memory>
#include <mutex>

#include "driver/kernel.h"
#include "lower/call_plan.h"

namespace ptxng::driver {

struct CompiledFunction {
  ori::Function code;
  std::string dumps;
  std::vector<phases::History> histories;
  std::optional<explain::Explanation> explanation;
  debug::FunctionInfo debug;
};

/// Lets kernels share the code of a function. Threads may use it together.
class CalleeCache {
 public:
  /// `key` must hold all that the code depends on. Two threads may both compile it, with the same result.
  const CompiledFunction& find(llvm::StringRef key, llvm::function_ref<CompiledFunction()> compile);

 private:
  std::mutex mutex_;
  llvm::StringMap<CompiledFunction> functions_;
};

/// Completes `kernel`, which has been through the phases, and returns its description.
cubin::KernelCode addCallees(const ModuleContext& context, ptx::FunctionId id, const lower::KernelLayout& layout,
                             const lower::CallPlan& plan, ori::Function& kernel, CompiledKernel& result);

}  // namespace ptxng::driver
