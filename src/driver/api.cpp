#include "driver/compile.h"
#include "driver/log.h"
#include "driver/option_table.h"

namespace ptxng {

std::string_view driver::version() { return PTXNG_VERSION; }

CompileResult compile(std::string_view ptx, const std::vector<std::string_view>& options) {
  try {
    driver::InvocationBuilder builder;
    bool namesOutput = false;
    for (const auto& [option, value] : driver::splitArguments(options)) {
      builder.add(option, value);
      namesOutput = namesOutput || (option != nullptr && option->name == "output-file");
    }
    const driver::Invocation call = std::move(builder).finish();
    if (namesOutput || !call.inputs.empty() || call.inputText || call.showHelp || call.showVersion ||
        call.listVersions || call.listPhases) {
      throw driver::UsageError("The library takes no option that names an input or an output, or that prints a list");
    }
    return driver::compileModule(ptx, driver::kUnnamedInput, call);
  } catch (const driver::UsageError& error) {
    return {.log = driver::formatMessage(Severity::Fatal, error.what())};
  }
}

}  // namespace ptxng
