// Messages for the user, in ptxas's format.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace ptxng {

enum class Severity : uint8_t { Info, Warning, Error, Fatal };

struct Diagnostic {
  Severity severity = Severity::Error;
  uint32_t line = 0;  ///< The physical line in the input, from 1. A message with 0 has no position.
  std::string text;
};

/// The messages of one job, in order. Parallel jobs each fill their own, and the driver joins them.
class Diagnostics {
 public:
  void report(Severity severity, uint32_t line, std::string text) {
    failed_ = failed_ || severity >= Severity::Error;
    messages_.push_back({severity, line, std::move(text)});
  }
  void append(const Diagnostics& other) {
    for (const Diagnostic& message : other.messages_) report(message.severity, message.line, message.text);
  }
  bool failed() const { return failed_; }
  const std::vector<Diagnostic>& messages() const { return messages_; }

 private:
  std::vector<Diagnostic> messages_;
  bool failed_ = false;
};

/// Ends the compilation of a function: valid input that we cannot compile, or a broken invariant of our own.
/// The driver reports it at `line`, or at the function's line if that is 0.
class CompileError : public std::runtime_error {
 public:
  CompileError(uint32_t line, const std::string& text) : std::runtime_error(text), line_(line) {}
  uint32_t line() const { return line_; }

 private:
  uint32_t line_;
};

}  // namespace ptxng
