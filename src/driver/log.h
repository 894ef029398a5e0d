// Turns diagnostics into the text that ptxas would print.
#pragma once

#include <string>
#include <string_view>

#include "driver/options.h"
#include "ptx/module.h"
#include "support/diagnostics.h"

namespace ptxng::driver {

inline constexpr std::string_view kAborted = "Ptx assembly aborted due to errors";
inline constexpr std::string_view kDeviceSynchronizeRefused =
    "Unsupported Function 'cudaDeviceSynchronize' on arch 'sm_90' or higher";

/// A line without a position, such as `ptxas fatal   : text`.
std::string formatMessage(Severity severity, std::string_view text);

/// The message that follows an internal error.
std::string formatReproduction(const Options& options);

/// The messages of one compilation, after -w and -Werror.
class Log {
 public:
  Log(const Options& options, const ptx::Module& module) : options_(options), module_(module) {}

  /// Nothing is printed after a fatal message.
  void add(Severity severity, uint32_t line, std::string_view text);
  void add(const Diagnostics& diagnostics);
  /// An error without a position that ptxas nevertheless follows with `kAborted`.
  void reject(std::string_view text);
  /// Text that is no message, such as a dump.
  void addText(std::string_view text);

  bool failed() const { return failed_; }
  std::string finish() &&;

 private:
  void append(Severity severity, uint32_t line, std::string_view message, std::string text);

  const Options& options_;
  const ptx::Module& module_;
  std::string text_;
  bool failed_ = false;
  bool stopped_ = false;
  bool hasInternalError_ = false;
  bool endsWithAborted_ = false;
};

}  // namespace ptxng::driver
