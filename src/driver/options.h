// What one compilation is asked to do.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ptxng::ori {
class Function;
}

namespace ptxng::driver {

struct Options {
  static constexpr uint32_t kMostOptimization = 5;
  /// Stands for `archmin` and `archmax`, which depend on the architecture.
  static constexpr int64_t kFewestRegisters = INT64_MIN;
  static constexpr int64_t kMostRegisters = INT64_MAX;

  std::string architecture = "sm_75";
  std::vector<std::string> entries;  ///< Empty for all kernels.
  bool relocatable = false;

  std::optional<uint32_t> optimizationLevel;
  bool fastestCompile = false;
  bool fuseMultiplyAdd = true;
  bool forbidCompilerConstants = false;
  bool debug = false;
  bool lineInfo = false;
  bool suppressDebugInfo = false;

  std::optional<int64_t> maxRegisters;
  std::optional<int64_t> maxFunctionRegisters;
  std::optional<std::array<uint32_t, 3>> maxThreads;
  uint32_t minBlocksPerSm = 0;
  bool overrideDirectives = false;

  bool verbose = false;
  bool disableWarnings = false;
  bool warningsAreErrors = false;
  bool warnOnSpills = false;
  bool warnOnLocalMemory = false;
  bool warnOnDoubles = false;

  std::optional<uint32_t> threads;  ///< 0 for one per core. If unset, the size of the input decides.

  std::vector<std::string> dumpBefore;
  std::vector<std::string> dumpAfter;
  std::vector<std::string> disabledPhases;
  bool verifyEach = false;
  bool verify = false;
  /// For tests of the checkers: called after each phase, before anything checks its work.
  void (*plantFault)(ori::Function&, std::string_view phase) = nullptr;
  bool timePhases = false;

  /// Warnings about the options themselves.
  std::vector<std::string> warnings;

  uint32_t level() const { return optimizationLevel.value_or(debug || fastestCompile ? 0 : 3); }
};

/// A command line: the options, and what only a program can act on.
struct Invocation : Options {
  std::vector<std::string> inputs;
  std::optional<std::string> inputText;
  std::string output = "elf.o";
  bool showHelp = false;
  bool showVersion = false;
  bool listVersions = false;
  bool listPhases = false;
};

}  // namespace ptxng::driver
