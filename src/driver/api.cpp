#include "driver/compile.h"
#include "driver/log.h"
#include "driver/option_table.h"

namespace ptxng {

std::string_view driver::version() { return PTXNG_VERSION; }

CompileResult compile(std::string_view ptx, const std::vector<std::string_view>& options) {
  try {
    const std::vector<driver::Argument> arguments = driver::splitArguments(options);
    for (const auto& [option, value] : arguments) {
      if (option != nullptr && option->name == "output-file") throw driver::UsageError("The library writes no file");
    }
    return driver::compileModule(ptx, driver::kUnnamedInput, driver::parseLibraryOptions(arguments));
  } catch (const driver::UsageError& error) {
    return {.log = driver::formatMessage(Severity::Fatal, error.what())};
  }
}

}  // namespace ptxng
