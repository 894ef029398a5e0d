#include "support/files.h"

#include <fcntl.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/Error.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/SmallVectorMemoryBuffer.h>
#include <sys/stat.h>
#include <unistd.h>

#include <llvm/Support/raw_ostream.h>
#include <array>
#include <climits>
#include <csignal>
#include <stdexcept>

#include <cstdio>
#include "support/activity.h"

namespace ptxng {
namespace {

namespace fs = llvm::sys::fs;
using Parts = std::span<const std::string_view>;
using Path = llvm::SmallString<256>;

std::error_code lastErrorUnless(bool succeeded) { return succeeded ? std::error_code() : llvm::errnoAsErrorCode(); }

Path folderOf(llvm::StringRef path) {
  return llvm::sys::path::has_parent_path(path) ? llvm::sys::path::parent_path(path) : llvm::StringRef(".");
}

std::error_code writeAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return llvm::errnoAsErrorCode();
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return {};
}

std::error_code writeAll(int descriptor, Parts parts) {
  constexpr size_t kBatchBytes = 64 << 10;
  std::string batch;
  for (const std::string_view part : parts) {
    if (batch.size() + part.size() > kBatchBytes) {
      if (const std::error_code error = writeAll(descriptor, batch)) return error;
      batch.clear();
    }
    if (part.size() <= kBatchBytes) {
      batch += part;
    } else if (const std::error_code error = writeAll(descriptor, part)) {
      return error;
    }
  }
  return writeAll(descriptor, batch);
}

/// Some file systems report a full disk only on closing.
template <typename Use>
std::error_code withOpenFile(const char* path, int flags, Use use) {
  const int descriptor = ::open(path, flags | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) return llvm::errnoAsErrorCode();
  const std::error_code error = use(descriptor);
  const std::error_code closing = lastErrorUnless(::close(descriptor) == 0);
  return error ? error : closing;
}

/// Returns false at a link in /proc, which stands for an open descriptor rather than for a name.
bool followLinks(Path& path) {
  std::array<char, PATH_MAX> buffer;
  for (ssize_t length = 0; (length = ::readlink(path.c_str(), buffer.data(), buffer.size())) > 0;) {
    Path folder;
    if (fs::real_path(folderOf(path), folder) || folder.starts_with("/proc/")) return false;
    path.assign(buffer.data(), buffer.data() + length);
    fs::make_absolute(folder, path);
  }
  return true;
}

std::error_code replaceFile(Path path, const struct stat* old, Parts parts) {
  if (old != nullptr && ::access(path.c_str(), W_OK) != 0) return llvm::errnoAsErrorCode();
  Path folder = folderOf(path);
  Path name;
  fs::createUniquePath(".ptxas-ng-%%%%%%%%%%%%", name, /*MakeAbsolute=*/false);
  Path complete = folder;
  llvm::sys::path::append(complete, name);
  const auto fill = [&](int descriptor) {
    if (old != nullptr) fs::setPermissions(descriptor, static_cast<fs::perms>(old->st_mode & ACCESSPERMS));
    return writeAll(descriptor, parts);
  };
  // A file that gets its name only once it is whole leaves nothing behind, even after SIGKILL.
  std::error_code error = withOpenFile(folder.c_str(), O_TMPFILE, [&](int descriptor) {
    if (const std::error_code failure = fill(descriptor)) return failure;
    const std::string unnamed = "/proc/self/fd/" + std::to_string(descriptor);
    return lastErrorUnless(::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, complete.c_str(), AT_SYMLINK_FOLLOW) == 0);
  });
  // Network file systems have no such files.
  if (error) error = withOpenFile(complete.c_str(), O_CREAT | O_EXCL, fill);
  if (!error) error = fs::rename(complete, path);
  if (error) ::unlink(complete.c_str());
  return error;
}

}  // namespace

llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> readInput(int descriptor, uint64_t mostBytes) {
  throwOnLlvmFailures();
  struct stat status = {};
  if (::fstat(descriptor, &status) != 0) return llvm::errnoAsErrorCode();
  if (static_cast<uint64_t>(status.st_size) > mostBytes) return std::errc::file_too_large;
  if (S_ISREG(status.st_mode) && status.st_size != 0 && ::lseek(descriptor, 0, SEEK_CUR) == 0)
    return llvm::MemoryBuffer::getOpenFile(descriptor, "", status.st_size);
  constexpr size_t kChunk = 1 << 16;
  llvm::SmallVector<char, 0> bytes;
  while (bytes.size() <= mostBytes) {
    bytes.resize_for_overwrite(bytes.size() + kChunk);
    llvm::Expected<size_t> count = fs::readNativeFile(descriptor, llvm::MutableArrayRef(bytes).take_back(kChunk));
    if (!count) return llvm::errorToErrorCode(count.takeError());
    bytes.truncate(bytes.size() - kChunk + *count);
    if (*count == 0) return std::make_unique<llvm::SmallVectorMemoryBuffer>(std::move(bytes));
  }
  return std::errc::file_too_large;
}

llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> readInput(const std::string& path, uint64_t mostBytes) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return llvm::errnoAsErrorCode();
  const auto close = llvm::make_scope_exit([&] { ::close(descriptor); });
  return readInput(descriptor, mostBytes);
}

std::error_code writeOutput(const std::string& path, Parts parts) {
  const auto restore =
      llvm::make_scope_exit([onPipe = std::signal(SIGPIPE, SIG_IGN), onSize = std::signal(SIGXFSZ, SIG_IGN)] {
        std::signal(SIGPIPE, onPipe);
        std::signal(SIGXFSZ, onSize);
      });
  struct stat old = {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) return llvm::errnoAsErrorCode();
  if (Path target(path); (!exists || S_ISREG(old.st_mode)) && followLinks(target))
    return replaceFile(target, exists ? &old : nullptr, parts);
  return withOpenFile(path.c_str(), O_TRUNC, [&](int descriptor) {
    const std::error_code error = writeAll(descriptor, parts);
    // Where the shell has put a file behind the descriptor, an empty one cannot pass for the output.
    if (error) fs::resize_file(descriptor, 0);
    return error;
  });
}

void writeOutputOrThrow(const std::string& path, std::string_view bytes) {
  if (const std::error_code error = writeOutput(path, bytes)) throw std::runtime_error(path + ": " + error.message());
}

void finishStandardOutput() {
  llvm::outs().flush();
  std::error_code error = llvm::outs().error();
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) error = llvm::errnoAsErrorCode();
  llvm::outs().clear_error();
  if (error) throw std::runtime_error("standard output: " + error.message());
}

}  // namespace ptxng
