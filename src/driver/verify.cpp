#include "driver/verify.h"

#include <fmt/core.h>

#include "check/check.h"

namespace ptxng::driver {

bool verifyCubin(std::string_view bytes, const ptx::Module& module, Log& log) {
  try {
    const std::vector<check::Finding> findings =
        check::checkCubin(cubin::File(bytes), {.strict = true, .seenFormsOnly = true});
    for (const check::Finding& finding : findings) {
      const ptx::FunctionId id = module.findFunction(finding.function);
      const bool asWritten = finding.message.ends_with(check::kMisalignedConstant);
      log.add(Severity::Error, id.valid() ? module.functions[id].line : 0,
              fmt::format("{} found by --verify: {}", asWritten ? "Misaligned address" : "Internal error",
                          describe(finding)));
    }
    return findings.empty();
  } catch (const cubin::FormatError& error) {
    log.add(Severity::Fatal, 0, fmt::format("Internal error found by --verify: {}", error.what()));
    return false;
  }
}

}  // namespace ptxng::driver
