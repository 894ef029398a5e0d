// What tests need from the machine: the source tree, scratch files, our programs and NVIDIA's.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ptxng::test {

/// The absolute path of a file named relative to the repository's root.
std::string sourcePath(std::string_view relative);

/// The files below a folder of the repository whose names end in `suffix`, sorted. Throws if there is none.
std::vector<std::string> sourceFiles(std::string_view folder, std::string_view suffix);

/// The absolute path of one of our programs.
std::string programPath(std::string_view name);

/// A path in a folder that is removed when the test program ends.
std::string scratchPath(std::string_view name);

std::string readFile(const std::string& path);
void writeFile(const std::string& path, std::string_view bytes);

struct ProgramResult {
  int status = 0;
  std::string out;
  std::string err;
};

/// Runs a program, given by path or found on PATH, without a shell.
ProgramResult runProgram(const std::vector<std::string>& command);

/// Whether one of NVIDIA's programs is on PATH. A missing one is announced as a skip, and fails the test in CI.
bool haveNvidiaTool(const std::string& name);

/// The cubin that NVIDIA's ptxas makes of `ptx`; `options` include the architecture. Throws if it refuses.
std::string referenceCubin(std::string_view ptx, const std::vector<std::string>& options);

}  // namespace ptxng::test
