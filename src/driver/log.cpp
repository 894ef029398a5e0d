#include "driver/log.h"

#include <fmt/core.h>

#include <llvm/ADT/StringExtras.h>
#include <array>
#include "driver/compile.h"
#include "support/activity.h"

namespace ptxng::driver {
namespace {

std::string_view labelOf(Severity severity) {
  constexpr std::array<std::string_view, 4> kLabels = {"info", "warning", "error", "fatal"};
  return kLabels[static_cast<size_t>(severity)];
}

}  // namespace

// Callers match the prefix `ptxas`, whatever the program is called.
std::string formatMessage(Severity severity, std::string_view text) {
  return fmt::format("ptxas {:8}: {}\n", labelOf(severity), text);
}

std::string formatReproduction(const Options& options) {
  std::string command(kToolName);
  for (const llvm::StringRef word : options.words) {
    const auto isPlain = [](char c) { return llvm::isAlnum(c) || llvm::StringRef("-_=.,/+:").contains(c); };
    command += llvm::all_of(word, isPlain) ? fmt::format(" {}", word.str())
                                           : fmt::format(" '{}'", llvm::join(llvm::split(word, '\''), R"('\'')"));
  }
  return formatMessage(Severity::Info,
                       fmt::format("This is a fault of {} {}, not of the PTX. To reproduce it, keep the "
                                   "PTX (nvcc: --keep) and run: {} -o /dev/null",
                                   kToolName, version(), command));
}

void Log::add(Severity severity, uint32_t line, std::string_view text) {
  if (stopped_ || (severity == Severity::Warning && options_.disableWarnings)) return;
  if (severity == Severity::Warning && options_.warningsAreErrors) {
    severity = Severity::Error;
    endsWithAborted_ = true;
  }
  failed_ = failed_ || severity >= Severity::Error;
  hasInternalError_ = hasInternalError_ || text.starts_with(kInternalError);
  stopped_ = severity == Severity::Fatal;
  if (line == 0) return append(severity, line, text, formatMessage(severity, text));
  const ptx::SourcePosition position = module_.position(line);
  append(severity, line, text,
         fmt::format("ptxas {}, line {}; {:8}: {}\n", position.file, position.line, labelOf(severity), text));
  endsWithAborted_ = endsWithAborted_ || severity >= Severity::Error;
}

void Log::add(const Diagnostics& diagnostics) {
  for (const auto& [severity, line, text] : diagnostics.messages()) add(severity, line, text);
}

void Log::reject(std::string_view text) {
  add(Severity::Error, 0, text);
  endsWithAborted_ = true;
}

void Log::addText(std::string_view text) {
  if (!text.empty()) append(Severity::Info, 0, {}, std::string(text));
}

void Log::append(Severity severity, uint32_t line, std::string_view message, std::string text) {
  if (options_.hooks.onMessage) options_.hooks.onMessage(module_, {severity, line, std::string(message)}, text);
  text_ += text;
}

std::string Log::finish() && {
  if (hasInternalError_) addText(formatReproduction(options_));
  if (endsWithAborted_) append(Severity::Fatal, 0, kAborted, formatMessage(Severity::Fatal, kAborted));
  return std::move(text_);
}

}  // namespace ptxng::driver
