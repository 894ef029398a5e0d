// Reading what users name, and writing so that nothing is lost.
#pragma once

#include <llvm/Support/ErrorOr.h>
#include <llvm/Support/MemoryBuffer.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

namespace ptxng {

/// The error is `file_too_large` for more than `mostBytes`, so a stream without an end has one. A null follows the
/// text.
llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> readInput(const std::string& path, uint64_t mostBytes);
llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> readInput(int descriptor, uint64_t mostBytes);

/// Replaces a regular file at once or not at all, also behind links, and keeps its permissions. A device, a pipe or an
/// open descriptor such as /dev/stdout is written through. For programs only: it ignores SIGPIPE and SIGXFSZ meanwhile.
std::error_code writeOutput(const std::string& path, std::span<const std::string_view> parts);
inline std::error_code writeOutput(const std::string& path, std::string_view bytes) {
  return writeOutput(path, std::span(&bytes, 1));
}

/// The same, but it throws std::runtime_error with the path and the cause.
void writeOutputOrThrow(const std::string& path, std::string_view bytes);

/// Throws std::runtime_error if something that went to `stdout` or `llvm::outs()` was lost.
void finishStandardOutput();

}  // namespace ptxng
