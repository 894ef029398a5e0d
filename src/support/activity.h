// What a thread is compiling, so that a fault of our own can say where it happened.
#pragma once

#include <stdexcept>
#include <string_view>
#include <utility>

#include "support/diagnostics.h"

namespace ptxng {

/// How each message about a broken invariant starts.
inline constexpr std::string_view kInternalError = "Internal error";

/// LLVM would end the caller's process. The library's copy of it is private, so these handlers are too.
void throwOnLlvmFailures();

class Activity {
 public:
  /// Returns what `work` returns. An internal error or a std::logic_error leaves it as a CompileError that names the
  /// innermost activity. `function` is empty for work on the whole module.
  template <typename Work>
  static auto run(std::string_view function, std::string_view phase, Work work) {
    const Activity activity(function, phase);
    try {
      return work();
    } catch (const CompileError& error) {
      activity.rethrow(error);
    } catch (const std::logic_error& error) {
      activity.fail(0, error.what());
    }
  }

  /// Null outside `run`. A signal handler may read it.
  static const Activity* current() { return innermost; }

  const std::string_view function;
  const std::string_view phase;

 private:
  Activity(std::string_view function, std::string_view phase)
      : function(function), phase(phase), outer_(std::exchange(innermost, this)) {}
  ~Activity() { innermost = outer_; }

  [[noreturn]] void rethrow(const CompileError& error) const;
  [[noreturn]] void fail(uint32_t line, std::string_view cause) const;

  static inline constinit thread_local const Activity* innermost = nullptr;
  const Activity* outer_;
};

}  // namespace ptxng
