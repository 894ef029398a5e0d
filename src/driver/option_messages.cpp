#include "driver/option_messages.h"

#include <fmt/core.h>

namespace ptxng::driver {

void logOptionFaults(const Options& options, Log& log) {
  for (const std::string& warning : options.warnings) log.add(Severity::Warning, 0, warning);
  for (const std::string& error : options.errors) log.reject(error);
}

void logIdleOptions(const Options& options, const ptx::Module& module, Log& log) {
  constexpr uint32_t kFirstSmWithThreadBarriers = 70;
  constexpr uint32_t kFirstSmWithTensorMemory = 100;
  if (options.legacyBarriers && module.targetSm >= kFirstSmWithThreadBarriers) {
    log.add(Severity::Warning, 0,
            "Command line option '--legacy-bar-warp-wide-behavior' not supported for '.target sm_70', will be ignored");
  }
  if (options.namesTensorMemoryCheck && module.targetSm < kFirstSmWithTensorMemory) {
    log.add(Severity::Info, 0,
            fmt::format("Command line option '--g-tensor-memory-access-check / --gno-tensor-memory-access-check' not "
                        "supported for '.target {}', will be ignored",
                        module.targetName));
  } else if (options.asksForTensorMemoryCheck) {
    log.add(Severity::Warning, 0,
            "ptxas-ng adds no checks to accesses of tensor memory; '--g-tensor-memory-access-check' will be ignored");
  }
}

}  // namespace ptxng::driver
