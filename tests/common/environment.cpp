#include "common/environment.h"

#include <fmt/core.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Program.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace ptxng::test {
namespace {

struct ScratchFolder {
  ScratchFolder() {
    if (const std::error_code error = llvm::sys::fs::createUniqueDirectory("ptxas-ng-test", path)) {
      throw std::system_error(error, "scratch folder");
    }
  }
  ~ScratchFolder() { llvm::sys::fs::remove_directories(path); }
  llvm::SmallString<128> path;
};

}  // namespace

std::string sourcePath(std::string_view relative) { return fmt::format("{}/{}", PTXNG_SOURCE_DIR, relative); }

std::vector<std::string> sourceFiles(std::string_view folder, std::string_view suffix) {
  std::vector<std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(sourcePath(folder))) {
    if (entry.path().string().ends_with(suffix)) files.push_back(entry.path());
  }
  if (files.empty()) throw std::runtime_error(fmt::format("no {} file in {}", suffix, folder));
  std::sort(files.begin(), files.end());
  return files;
}

std::string programPath(std::string_view name) { return fmt::format("{}/{}", PTXNG_BIN_DIR, name); }

std::string scratchPath(std::string_view name) {
  static const ScratchFolder folder;
  return fmt::format("{}/{}", folder.path.str().str(), name);
}

std::string readFile(const std::string& path) {
  const auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer) throw std::system_error(buffer.getError(), path);
  return (*buffer)->getBuffer().str();
}

void writeFile(const std::string& path, std::string_view bytes) { std::ofstream(path, std::ios::binary) << bytes; }

ProgramResult runProgram(const std::vector<std::string>& command) {
  const auto program = llvm::sys::findProgramByName(command.front());
  if (!program) throw std::system_error(program.getError(), command.front());
  const std::string out = scratchPath("stdout");
  const std::string err = scratchPath("stderr");
  writeFile(out, "");
  writeFile(err, "");
  const std::vector<llvm::StringRef> words(command.begin(), command.end());
  const std::array<std::optional<llvm::StringRef>, 3> streams = {llvm::StringRef(""), out, err};
  const int status = llvm::sys::ExecuteAndWait(*program, words, std::nullopt, streams);
  return {status, readFile(out), readFile(err)};
}

bool haveNvidiaTool(const std::string& name) {
  if (llvm::sys::findProgramByName(name)) return true;
  if (std::getenv("CI") != nullptr) throw std::runtime_error(name + " is not on PATH, and CI may not skip a test");
  fmt::print(stderr, "*** SKIPPED: this test needs NVIDIA's {}, which is not on PATH ***\n", name);
  return false;
}

std::string referenceCubin(std::string_view ptx, const std::vector<std::string>& options) {
  const std::string input = scratchPath("reference.ptx");
  const std::string output = scratchPath("reference.cubin");
  writeFile(input, ptx);
  std::vector<std::string> command = {"ptxas", input, "-o", output};
  command.insert(command.end(), options.begin(), options.end());
  const ProgramResult result = runProgram(command);
  if (result.status != 0) throw std::runtime_error("ptxas refused the input: " + result.err);
  return readFile(output);
}

std::string testedArchitecture() {
  const char* name = std::getenv("PTXNG_ARCH");
  return name != nullptr ? name : "sm_90";
}

uint32_t testedSm() { return std::stoul(testedArchitecture().substr(3)); }

std::string testedSpecificArchitecture() { return "sm_" + std::to_string(testedSm()) + (testedSm() >= 90 ? "a" : ""); }

std::string retargeted(std::string ptx) {
  constexpr std::string_view kTarget = ".target ";
  if (testedSm() == 90) return ptx;
  for (size_t start = 0; (start = ptx.find(".target sm_", start)) != std::string::npos;) {
    start += kTarget.size();
    const size_t end = ptx.find_first_of(", \n", start);
    ptx.replace(start, end - start, ptx[end - 1] == 'a' ? testedSpecificArchitecture() : testedArchitecture());
  }
  if (const size_t version = ptx.find(".version 8."); version != std::string::npos)
    ptx.replace(version, 12, ".version 9.0");
  return ptx;
}

}  // namespace ptxng::test
