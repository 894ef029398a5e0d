// What one compilation is asked to do.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "driver/hooks.h"
#include "ori/cache_rule.h"

#include "ori/knobs.h"

namespace ptxng::ori {
class Function;
}

namespace ptxng::driver {

enum class FastCompile : uint8_t { Off, Min, Mid, Max };
inline constexpr std::array<std::string_view, 4> kFastCompileNames = {"0", "min", "mid", "max"};

struct UserFile {
  std::string name;
  std::string text;
};

struct Options {
  static constexpr uint32_t kMostOptimization = 5;
  /// Stands for `archmin` and `archmax`, which depend on the architecture.
  static constexpr int64_t kFewestRegisters = INT64_MIN;
  static constexpr int64_t kMostRegisters = INT64_MAX;

  std::string architecture = "sm_75";
  std::vector<std::string> entries;  ///< Empty for all kernels.
  bool relocatable = false;
  bool extensible = false;
  std::optional<bool> positionIndependence;

  std::optional<uint32_t> optimizationLevel;
  FastCompile fastCompile = FastCompile::Off;
  bool fuseMultiplyAdd = true;
  bool forbidCompilerConstants = false;
  ori::CacheRule loadCache;
  ori::CacheRule storeCache;
  bool errorsVisibleAtExit = false;
  bool protectStack = false;
  bool checkStackPointer = false;
  bool debug = false;
  bool lineInfo = false;
  bool suppressDebugInfo = false;
  /// A whole program under -g is compiled as `relocatable` code. The compilation sets this, not its caller.
  bool linksItself = false;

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
  bool suppressStackWarning = false;
  bool legacyBarriers = false;
  bool namesTensorMemoryCheck = false;
  bool asksForTensorMemoryCheck = false;

  std::optional<uint32_t> threads;  ///< 0 for one per core. If unset, the size of the input decides.

  std::vector<std::string> dumpBefore;
  std::vector<std::string> dumpAfter;
  std::vector<std::string> disabledPhases;
  ori::Knobs knobs;
  std::vector<UserFile> recipes;
  std::vector<std::string> recipeTexts;
  std::optional<uint64_t> randomRecipe;
  std::optional<uint32_t> phaseLimit;
  std::vector<UserFile> profiles;
  bool verifyEach = false;
  bool verify = false;
  /// For tests of the checkers: called after each phase, before anything checks its work.
  void (*plantFault)(ori::Function&, std::string_view phase) = nullptr;
  bool timePhases = false;
  bool explain = false;

  /// The arguments that made these options, to say how an internal error is reproduced.
  std::vector<std::string> words;
  /// Messages about the options themselves.
  std::vector<std::string> warnings;
  std::vector<std::string> errors;

  Hooks hooks;

  uint32_t level() const {
    if (optimizationLevel) return *optimizationLevel;
    return debug || fastCompile == FastCompile::Max ? 0 : fastCompile != FastCompile::Off ? 1 : 3;
  }
  /// Whether code loads addresses from bank 4. Otherwise it has relocations.
  bool positionIndependent() const { return positionIndependence.value_or(!relocatable && !extensible); }
};

/// A command line: the options, and what only a program can act on.
struct Invocation : Options {
  std::vector<std::string> inputs;
  std::vector<std::string> inputTexts;
  std::string output = "elf.o";
  std::optional<std::string> explanationPage;
  std::optional<std::string> historyPage;
  bool showHelp = false;
  bool showVersion = false;
  bool listVersions = false;
  bool listPhases = false;

  /// These become Options once all words are known.
  std::vector<int64_t> threadExtents;
  ori::CacheOperator forcedLoadCache{};
  ori::CacheOperator forcedStoreCache{};
  bool preserveRelocations = false;
  bool listKnobs = false;
};

}  // namespace ptxng::driver
