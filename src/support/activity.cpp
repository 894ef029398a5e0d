#include "support/activity.h"

#include <fmt/core.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/ErrorHandling.h>

#include <mutex>

namespace ptxng {

void throwOnLlvmFailures() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
    llvm::install_fatal_error_handler(
        [](void*, const char* reason, bool) { throw CompileError(0, fmt::format("{}: {}", kInternalError, reason)); });
  });
}

void Activity::rethrow(const CompileError& error) const {
  llvm::StringRef text = error.what();
  if (text.consume_front(kInternalError) && text.consume_front(": ")) fail(error.line(), text);
  throw error;
}

void Activity::fail(uint32_t line, std::string_view cause) const {
  const std::string place = function.empty() ? "the module" : fmt::format("function '{}'", function);
  throw CompileError(line, fmt::format("{} in {}, phase {}: {}", kInternalError, place, phase, cause));
}

}  // namespace ptxng
