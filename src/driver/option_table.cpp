#include "driver/option_table.h"

#include <fmt/core.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/ADT/StringSwitch.h>

#include <algorithm>
#include <array>
#include <utility>

#include "driver/architecture.h"

#include "support/diagnostics.h"
#include "support/files.h"
#include "support/limits.h"

namespace ptxng::driver {
namespace {

using Value = std::string_view;

[[noreturn]] void failUndefined(Value value, std::string_view option) {
  throw UsageError(fmt::format("Value '{}' is not defined for option '{}'", value, option));
}

int64_t numberOf(Value value) {
  int64_t number = 0;
  if (llvm::StringRef(value).getAsInteger(0, number)) throw UsageError(fmt::format("'{}': expected a number", value));
  return number;
}

uint32_t countOf(Value value) { return std::clamp<int64_t>(numberOf(value), 0, UINT32_MAX); }

bool booleanOf(Value value) {
  if (value != "true" && value != "false") throw UsageError(fmt::format("'{}': expected true or false", value));
  return value == "true";
}

llvm::SmallVector<llvm::StringRef> itemsOf(Value value) {
  llvm::SmallVector<llvm::StringRef> items;
  llvm::StringRef(value).split(items, ',', -1, /*KeepEmpty=*/false);
  return items;
}

int64_t registerCountOf(Value value, std::string_view option) {
  if (value == "archmin") return Options::kFewestRegisters;
  if (value == "archmax") return Options::kMostRegisters;
  int64_t count = 0;
  if (llvm::StringRef(value).getAsInteger(0, count)) {
    throw UsageError(fmt::format("Invalid value '{}' for option '{}'", value, option));
  }
  return count;
}

template <auto kFlag>
void setFlag(Invocation& invocation, Value) {
  invocation.*kFlag = true;
}

template <auto kList>
void addItems(Invocation& invocation, Value value) {
  for (const llvm::StringRef item : itemsOf(value)) (invocation.*kList).push_back(item.str());
}

template <auto kList>
void addFile(Invocation& invocation, Value path) {
  const auto buffer = readInput(std::string(path), limits::kSettingsBytes);
  if (!buffer) throw UsageError(fmt::format("Could not open '{}': {}", path, buffer.getError().message()));
  (invocation.*kList).push_back({std::string(path), (*buffer)->getBuffer().str()});
}

void setPhaseLimit(Invocation& invocation, Value value) {
  if (numberOf(value) < 0) throw UsageError(fmt::format("Invalid value '{}' for option '--phase-limit'", value));
  invocation.phaseLimit = countOf(value);
}

void setKnobs(Invocation& invocation, Value value) {
  try {
    for (const llvm::StringRef item : itemsOf(value)) ori::setKnob(invocation.knobs, item);
  } catch (const CompileError& error) {
    throw UsageError(error.what());
  }
}

void ignore(Invocation&, Value) {}
void ignoreNumber(Invocation&, Value value) { numberOf(value); }
void ignoreBoolean(Invocation&, Value value) { booleanOf(value); }

void setArchitecture(Invocation& invocation, Value value) {
  if (!parseArchitecture(value)) failUndefined(value, "gpu-name");
  invocation.architecture = value;
}

void setFastCompile(Invocation& invocation, Value value) {
  const auto* name = std::ranges::find(kFastCompileNames, value);
  if (name == kFastCompileNames.end()) {
    throw UsageError(
        fmt::format("Invalid value for --Ofast-compile/-Ofc ({}), is not 'max', 'mid', 'min', or '0'", value));
  }
  invocation.fastCompile = static_cast<FastCompile>(name - kFastCompileNames.begin());
}

void addThreadExtents(Invocation& invocation, Value value) {
  for (const llvm::StringRef item : itemsOf(value)) invocation.threadExtents.push_back(numberOf(item));
}

void setThreads(Invocation& invocation, Value value) {
  if (numberOf(value) < 0) throw UsageError(fmt::format("Invalid value '{}' for option '--split-compile'", value));
  invocation.threads = countOf(value);
}

ori::CacheOperator cacheOperatorOf(Invocation& invocation, Value value, std::string_view access) {
  using enum ori::CacheOperator;
  const bool load = access == "load";
  const ori::CacheOperator found = llvm::StringSwitch<ori::CacheOperator>(value)
                                       .Case("cg", Cg)
                                       .Case("cs", Cs)
                                       .Case(load ? llvm::StringLiteral("ca") : "wb", load ? Ca : Wb)
                                       .Case(load ? llvm::StringLiteral("cv") : "wt", load ? Cv : Wt)
                                       .Case("lu", load ? Lu : None)
                                       .Default(None);
  if (found == None) {
    invocation.errors.push_back(fmt::format("Invalid default cache modifier on {} specified: {}", access, value));
  }
  return found;
}

void keepLegacyBarriers(Invocation& invocation, Value) {
  if (std::exchange(invocation.legacyBarriers, true)) return;
  invocation.warnings.emplace_back(
      "'--legacy-bar-warp-wide-behavior' is a deprecated option, It will be removed in future release and is not "
      "recommended");
}

void askForTensorMemoryCheck(Invocation& invocation, Value) {
  invocation.namesTensorMemoryCheck = invocation.asksForTensorMemoryCheck = true;
}

void checkUsageLevel(Invocation& invocation, Value value) {
  if (const int64_t level = numberOf(value); level < 0 || level > 10) {
    invocation.warnings.push_back(
        fmt::format("Value of RegUsageLevel ({}) is out of valid range {{0..10}}, option will be ignored", level));
  }
}

void checkMachine(Invocation&, Value value) {
  if (numberOf(value) != 64) failUndefined(value, "machine");
}

void refuseSanitizer(Invocation&, Value value) {
  if (value != "memcheck" && value != "threadsteer") failUndefined(value, "sanitize");
  throw UsageError("ptxas-ng does not support --sanitize yet");
}

void refuseToolsPatch(Invocation&, Value) {
  throw UsageError("ptxas-ng does not support --compile-as-tools-patch yet");
}

constexpr std::string_view kNoEffect = "Accepted; has no effect";
constexpr std::string_view kIdle = "Accepted with ptxas's message; has no effect on sm_90";
constexpr std::string_view kRefused = "Not supported yet";
constexpr ValueKind kNone = ValueKind::None;
constexpr ValueKind kSingle = ValueKind::Single;
constexpr ValueKind kList = ValueKind::List;

constexpr auto kOptions = std::to_array<OptionInfo>({
    {"gpu-name", "arch", kSingle, "name", setArchitecture,
     "The GPU: sm_75 to sm_121, but sm_103 and sm_110. compute_N only checks the PTX"},
    {"output-file", "o", kSingle, "file", [](Invocation& i, Value v) { i.output = v; }, "The cubin (default elf.o)"},
    {"input-as-string", "ias", kList, "ptx", [](Invocation& i, Value v) { i.inputTexts.emplace_back(v); },
     "Compile this text"},
    {"options-file", "optf", kList, "files", ignore, "Read more arguments from files"},
    {"entry", "e", kList, "kernels", addItems<&Options::entries>, "Compile only these kernels"},
    {"machine", "m", kSingle, "bits", checkMachine, "Must be 64"},
    {"compile-only", "c", kNone, "", setFlag<&Options::relocatable>, "Write a relocatable object for nvlink"},
    {"extensible-whole-program", "ewp", kNone, "", setFlag<&Options::extensible>,
     "Write a whole program that nvlink can join with the device runtime"},
    {"position-independent-code", "pic", kSingle, "true|false",
     [](Invocation& i, Value v) { i.positionIndependence = booleanOf(v); },
     "Load addresses from constant bank 4 (default true without -c and -ewp)"},
    {"help", "h", kNone, "", setFlag<&Invocation::showHelp>, "Print the options"},
    {"version", "V", kNone, "", setFlag<&Invocation::showVersion>, "Print the version"},
    {"list-version", "version-ls", kNone, "", setFlag<&Invocation::listVersions>, "Print each accepted PTX version"},

    {"opt-level", "O", kSingle, "0..5",
     [](Invocation& i, Value v) { i.optimizationLevel = std::min(countOf(v), Options::kMostOptimization); },
     "How much to optimise (default 3)"},
    {"Ofast-compile", "Ofc", kSingle, "0|min|mid|max", setFastCompile, "min and mid mean -O1, max means -O0"},
    {"fmad", "fmad", kSingle, "true|false", [](Invocation& i, Value v) { i.fuseMultiplyAdd = booleanOf(v); },
     "Whether a multiply and an add may fuse (default true)"},
    {"disable-optimizer-constants", "disable-optimizer-consts", kNone, "", setFlag<&Options::forbidCompilerConstants>,
     "Use no constant bank 2"},
    {"def-load-cache", "dlcm", kSingle, "ca|cg|cs|lu|cv",
     [](Invocation& i, Value v) { i.loadCache.cacheOperator = cacheOperatorOf(i, v, "load"); },
     "The cache operator of loads that name none"},
    {"def-store-cache", "dscm", kSingle, "wb|cg|cs|wt",
     [](Invocation& i, Value v) { i.storeCache.cacheOperator = cacheOperatorOf(i, v, "store"); },
     "The cache operator of stores that name none"},
    {"force-load-cache", "flcm", kSingle, "ca|cg|cs|lu|cv",
     [](Invocation& i, Value v) { i.forcedLoadCache = cacheOperatorOf(i, v, "load"); },
     "The cache operator of loads, whichever they name"},
    {"force-store-cache", "fscm", kSingle, "wb|cg|cs|wt",
     [](Invocation& i, Value v) { i.forcedStoreCache = cacheOperatorOf(i, v, "store"); },
     "The cache operator of stores, whichever they name"},
    {"make-errors-visible-at-exit", "make-errors-visible-at-exit", kNone, "", setFlag<&Options::errorsVisibleAtExit>,
     "Wait for the faults of earlier accesses before each exit"},
    {"device-stack-protector", "device-stack-protector", kSingle, "true|false",
     [](Invocation& i, Value v) { i.protectStack = booleanOf(v); },
     "Trap if a device function overruns its local arrays"},
    {"sp-bounds-check", "sp-bounds-check", kNone, "", setFlag<&Options::checkStackPointer>,
     "Trap if the stack overflows"},
    {"device-debug", "g", kNone, "", setFlag<&Options::debug>,
     "Write DWARF and register maps for a debugger; means -O0"},
    {"generate-line-info", "lineinfo", kNone, "", setFlag<&Options::lineInfo>,
     "Write line tables; the code stays the same"},
    {"suppress-debug-info", "suppress-debug-info", kNone, "", setFlag<&Options::suppressDebugInfo>,
     "Ask for no debug information, despite -g or -lineinfo"},
    {"split-compile", "split-compile", kSingle, "threads", setThreads,
     "How many functions compile at once; 0 for one per core"},

    {"maxrregcount", "maxrregcount", kSingle, "N|archmin|archmax",
     [](Invocation& i, Value v) { i.maxRegisters = registerCountOf(v, "maxrregcount"); },
     "The register limit of kernels that set none"},
    {"maxntid", "maxntid", kList, "x[,y[,z]]", addThreadExtents, "The .maxntid of kernels that have none"},
    {"minnctapersm", "minnctapersm", kSingle, "N", [](Invocation& i, Value v) { i.minBlocksPerSm = countOf(v); },
     "The .minnctapersm of kernels that have none"},
    {"override-directive-values", "override-directive-values", kNone, "", setFlag<&Options::overrideDirectives>,
     "Let -maxrregcount, -maxntid and -minnctapersm beat the directives"},

    {"verbose", "v", kNone, "", setFlag<&Options::verbose>, "Report each kernel's resources"},
    {"disable-warnings", "w", kNone, "", setFlag<&Options::disableWarnings>, "Print no warnings"},
    {"warning-as-error", "Werror", kNone, "", setFlag<&Options::warningsAreErrors>, "Fail on a warning"},
    {"warn-on-spills", "warn-spills", kNone, "", setFlag<&Options::warnOnSpills>, "Warn if registers spill"},
    {"warn-on-local-memory-usage", "warn-lmem-usage", kNone, "", setFlag<&Options::warnOnLocalMemory>,
     "Warn if a kernel has a stack frame"},
    {"warn-on-double-precision-use", "warn-double-usage", kNone, "", setFlag<&Options::warnOnDoubles>,
     "Warn at each instruction on .f64"},
    {"suppress-stack-size-warning", "suppress-stack-size-warning", kNone, "", setFlag<&Options::suppressStackWarning>,
     "Do not warn that recursion leaves the size of a stack unknown"},

    {"explain", "", kNone, "", setFlag<&Options::explain>,
     "Say what limits occupancy, what holds the registers, and why they spill"},
    {"explain-html", "", kSingle, "file|folder", [](Invocation& i, Value v) { i.explanationPage = v; },
     "Write that as a page, with plots of register pressure"},
    {"list-phases", "", kNone, "", setFlag<&Invocation::listPhases>, "Print each phase with its gate and status"},
    {"dump-before", "", kList, "phases", addItems<&Options::dumpBefore>, "Print the IR before these phases"},
    {"dump-after", "", kList, "phases", addItems<&Options::dumpAfter>, "Print the IR after these phases"},
    {"disable-phase", "", kList, "phases", addItems<&Options::disabledPhases>, "Skip these optional phases"},
    {"knob", "", kList, "name=value", setKnobs, "Tune the optimisations"},
    {"schedule", "", kSingle, "strategy", [](Invocation& i, Value v) { setKnobs(i, "schedule=" + std::string(v)); },
     "balanced, max-occupancy, max-ilp, max-memory-clause or min-registers"},
    {"list-knobs", "", kNone, "", setFlag<&Invocation::listKnobs>, "Print each knob with its default"},
    {"recipe", "", kList, "file", addFile<&Options::recipes>, "Change the phases and knobs as this file says"},
    {"recipe-text", "", kList, "statements", [](Invocation& i, Value v) { i.recipeTexts.emplace_back(v); },
     "The same for these statements, separated by semicolons"},
    {"random-recipe", "", kSingle, "seed", [](Invocation& i, Value v) { i.randomRecipe = numberOf(v); },
     "Give each function a random sound recipe, to test the compiler"},
    {"phase-limit", "", kSingle, "N", setPhaseLimit, "Run only the first N optional phases, to bisect a fault"},
    {"phases-html", "", kSingle, "file", [](Invocation& i, Value v) { i.historyPage = v; },
     "Write a page that shows what each phase changed"},
    {"profile-use", "", kList, "file", addFile<&Options::profiles>, "Optimise by the counts of cubin-run --profile"},
    {"verify", "", kNone, "", setFlag<&Options::verify>, "Check the IR, registers and hazards; fail on any doubt"},
    {"verify-each", "", kNone, "", setFlag<&Options::verifyEach>, "Verify the IR after each phase"},
    {"time-phases", "", kNone, "", setFlag<&Options::timePhases>, "Report the time that each phase takes"},

    {"device-function-maxrregcount", "func-maxrregcount", kSingle, "N",
     [](Invocation& i, Value v) { i.maxFunctionRegisters = registerCountOf(v, "device-function-maxrregcount"); },
     "With -c, the most registers for a device function"},
    {"allow-expensive-optimizations", "allow-expensive-optimizations", kSingle, "true|false", ignoreBoolean, kNoEffect},
    {"register-usage-level", "regUsageLevel", kSingle, "0..10", checkUsageLevel, kNoEffect},
    {"regAllocOptLevel", "regAllocOptLevel", kSingle, "N", ignoreNumber, kNoEffect},
    {"compiler-annotations", "annotate", kNone, "", ignore, kNoEffect},
    {"dont-merge-basicblocks", "no-bb-merge", kNone, "", ignore, "Always so under -g; no effect without it"},
    {"g-tensor-memory-access-check", "g-tmem-access-check", kNone, "", askForTensorMemoryCheck,
     "Ignored, with a message"},
    {"gno-tensor-memory-access-check", "gno-tmem-access-check", kNone, "", setFlag<&Options::namesTensorMemoryCheck>,
     kIdle},
    {"legacy-bar-warp-wide-behavior", "legacy-bar-warp-wide-behavior", kNone, "", keepLegacyBarriers, kIdle},
    {"optimize-float-atomics", "opt-fp-atomics", kNone, "", ignore, kNoEffect},
    {"preserve-relocs", "preserve-relocs", kNone, "", setFlag<&Invocation::preserveRelocations>, kIdle},
    {"return-at-end", "ret-end", kNone, "", ignore, "Always so under -g; no effect without it"},
    {"suppress-async-bulk-multicast-advisory-warning", "suppress-async-bulk-multicast-advisory-warning", kNone, "",
     ignore, kNoEffect},
    {"suppress-double-demote-warning", "suppress-double-demote-warning", kNone, "", ignore, kNoEffect},
    {"suppress-sparse-mma-advisory-info", "suppress-sparse-mma-advisory-info", kNone, "", ignore, kNoEffect},

    {"compile-as-tools-patch", "astoolspatch", kNone, "", refuseToolsPatch, kRefused},
    {"sanitize", "sanitize", kSingle, "tool", refuseSanitizer, kRefused},
});

}  // namespace

std::span<const OptionInfo> optionTable() { return kOptions; }

}  // namespace ptxng::driver
