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

/// What PTXNG_ARCH names, or sm_90: the architecture of the tests that can run for any.
std::string testedArchitecture();
/// Its number.
uint32_t testedSm();
/// With an `a` if it has such a variant.
std::string testedSpecificArchitecture();
/// The same module for the tested architecture, or for its specific variant if it names one.
std::string retargeted(std::string ptx);

}  // namespace ptxng::test
