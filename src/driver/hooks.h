// How a caller watches a compilation.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "explain/explanation.h"
#include "phases/history.h"
#include "support/diagnostics.h"
#include "support/rope.h"

namespace ptxng::ptx {
struct Module;
}

namespace ptxng::driver {

/// Counts the functions that get code of their own, and the bytes of their bodies.
struct Progress {
  size_t functionsDone = 0;
  size_t functions = 0;
  size_t bytesDone = 0;
  size_t bytes = 0;
};

/// Each may be empty. What they throw ends the compilation and reaches its caller.
struct Hooks {
  /// Sees each entry of the log, in order, and may change `text`, which the log gets.
  std::function<void(const ptx::Module& module, const Diagnostic& message, std::string& text)> onMessage;
  /// Called before the first function and after each, by one thread at a time.
  std::function<void(const Progress& progress)> onProgress;
  /// Gets what --explain would say about each kernel, in order, once all have compiled.
  std::function<void(explain::Explanation explanation)> onExplanation;
  /// Gets the changes that the phases made to each function, in order, also if a phase failed.
  std::function<void(phases::History history)> onHistory;
  /// Gets the cubin in place of the result, which saves a copy of it. It counts only if the compilation succeeds.
  std::function<void(Rope cubin)> onCubin;
};

}  // namespace ptxng::driver
