// From the words of a command line to an Invocation.
#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <optional>

#include "driver/option_table.h"
#include "support/files.h"
#include "support/limits.h"

namespace ptxng::driver {
namespace {

/// Options files may name others, but one that names itself must not loop.
constexpr size_t kMostOptionsFiles = 100;

const OptionInfo* findOption(std::string_view spelling) {
  const bool isLong = spelling.starts_with("--");
  const std::string_view name = spelling.substr(isLong ? 2 : 1);
  const auto table = optionTable();
  const auto found = std::find_if(table.begin(), table.end(), [&](const OptionInfo& option) {
    return name == (isLong ? option.name : option.shortName);
  });
  return name.empty() || found == table.end() ? nullptr : &*found;
}

/// Blanks separate words, and double quotes group them.
std::vector<std::string> wordsOfFile(const std::string& path) {
  const auto buffer = readInput(path, limits::kSettingsBytes);
  if (!buffer) throw UsageError(fmt::format("Could not open options file '{}'", path));
  llvm::StringRef text = (*buffer)->getBuffer();
  text.consume_front("\xef\xbb\xbf");
  std::vector<std::string> words;
  bool quoted = false;
  bool inWord = false;
  for (const char c : text) {
    const bool separates = !quoted && llvm::isSpace(c);
    if (!separates && !inWord) words.emplace_back();
    inWord = !separates;
    if (c == '"') {
      quoted = !quoted;
    } else if (inWord) {
      words.back() += c;
    }
  }
  return words;
}

/// Takes one argument from `pending`, whose next word is its last.
Argument takeArgument(std::vector<std::string>& pending) {
  const auto take = [&] {
    std::string word = std::move(pending.back());
    pending.pop_back();
    return word;
  };
  const std::string word = take();
  if (word.size() < 2 || word[0] != '-') return {nullptr, word};

  const size_t equals = word.find('=');
  const std::string spelling = word.substr(0, equals);
  const OptionInfo* option = findOption(spelling);
  // These two take a value with nothing in between, and -O never takes the next word.
  if (option == nullptr && (word[1] == 'O' || (word[1] == 'm' && word.size() > 2 && llvm::isDigit(word[2])))) {
    return {findOption(word.substr(0, 2)), word.substr(2)};
  }
  if (word == "-O") return {option, "3"};
  if (option == nullptr) throw UsageError(fmt::format("Unknown option '{}'", spelling.substr(1)));
  if (option->kind == ValueKind::None) {
    if (equals != std::string::npos) throw UsageError(fmt::format("no argument expected after '{}'", spelling));
    return {option, ""};
  }
  if (equals != std::string::npos) return {option, word.substr(equals + 1)};
  if (pending.empty()) throw UsageError(fmt::format("argument expected after '{}'", spelling));
  return {option, take()};
}

void warnOfConflict(Options& options, std::string_view pair, std::string_view ignored) {
  options.warnings.push_back(fmt::format("Conflicting options {} specified, ignoring {} option", pair, ignored));
}

void settleLevel(Options& options) {
  if (options.debug && options.fastCompile != FastCompile::Off) {
    warnOfConflict(options, "'--device-debug' and '--Ofast-compile=<min,mid,max>'", "'--Ofast-compile=<min,mid,max>'");
    options.fastCompile = FastCompile::Off;
  }
  if (options.debug && options.level() != 0) throw UsageError("Optimized debugging not supported");
  const bool fastest = options.fastCompile == FastCompile::Max;
  if (options.fastCompile != FastCompile::Off && options.level() != (fastest ? 0 : 1)) {
    throw UsageError(fmt::format("Conflicting options -opt-level=<{},2,3> and --Ofast-compile={} specified",
                                 fastest ? 1 : 0, kFastCompileNames[static_cast<size_t>(options.fastCompile)]));
  }
}

void settleDebugInformation(Options& options) {
  if (!options.suppressDebugInfo || options.debug || options.lineInfo) return;
  options.warnings.emplace_back(
      "Option suppress-debug-info requires option device-debug or lineinfo; ignoring since latter is not specified");
}

void settleLinking(Invocation& options) {
  if (options.extensible && options.relocatable) {
    warnOfConflict(options, "'--compile-only' and '--extensible-whole-program'", "'--extensible-whole-program'");
    options.extensible = false;
  }
  if (options.extensible && options.positionIndependent()) {
    warnOfConflict(options, "'--position-independent-code' and '--extensible-whole-program'",
                   "'--position-independent-code'");
    options.positionIndependence.reset();
  }
  if (options.preserveRelocations) {
    options.warnings.push_back(
        fmt::format("'--preserve-relocs' option is not fully implemented for '{}' and may not work as expected",
                    options.architecture));
  }
}

void settleCache(Options& options, ori::CacheRule& rule, ori::CacheOperator forced, std::string_view access) {
  if (forced == ori::CacheOperator::None) return;
  if (rule.cacheOperator != ori::CacheOperator::None) {
    warnOfConflict(options, fmt::format("force-{0}-cache and def-{0}-cache", access),
                   fmt::format("def-{}-cache", access));
  }
  rule = {forced, true};
}

void settleRegisters(Invocation& options) {
  if (options.threadExtents.size() > 3) {
    options.warnings.emplace_back("Too many values specified for option '-maxntid', option will be ignored");
  } else if (!options.threadExtents.empty() && std::ranges::min(options.threadExtents) > 0) {
    std::ranges::transform(options.threadExtents, options.maxThreads.emplace(std::array{1U, 1U, 1U}).begin(),
                           [](int64_t extent) { return static_cast<uint32_t>(std::min<int64_t>(extent, UINT32_MAX)); });
  }
  if (options.maxFunctionRegisters && !options.relocatable) {
    options.warnings.emplace_back(
        "Command line option 'device-function-maxrregcount' not supported for 'whole program compilation', will be "
        "ignored");
    options.maxFunctionRegisters.reset();
  }
  if (options.maxRegisters && options.minBlocksPerSm != 0) {
    warnOfConflict(options, "-maxrregcount and -minnctapersm", "-minnctapersm");
    options.minBlocksPerSm = 0;
  }
  if (options.maxRegisters && options.maxThreads) {
    warnOfConflict(options, "-maxrregcount and -maxntid", "-maxntid");
    options.maxThreads.reset();
  }
}

}  // namespace

std::vector<Argument> splitArguments(std::span<const std::string_view> words) {
  std::vector<Argument> arguments;
  std::vector<std::string> pending(words.rbegin(), words.rend());
  size_t filesRead = 0;
  while (!pending.empty()) {
    Argument argument = takeArgument(pending);
    if (argument.option == nullptr || argument.option->name != "options-file") {
      arguments.push_back(std::move(argument));
      continue;
    }
    std::vector<std::string> read;
    for (const llvm::StringRef path : llvm::split(argument.value, ',')) {
      if (++filesRead > kMostOptionsFiles) throw UsageError("Too many options files; does one name itself?");
      llvm::append_range(read, wordsOfFile(path.str()));
    }
    pending.insert(pending.end(), read.rbegin(), read.rend());
  }
  return arguments;
}

void InvocationBuilder::add(const OptionInfo* option, std::string_view value) {
  if (option == nullptr) {
    invocation_.words.emplace_back(value);
    invocation_.inputs.emplace_back(value);
    return;
  }
  option->apply(invocation_, value);
  const std::string_view equals = option->kind == ValueKind::None ? "" : "=";
  if (option->name != "output-file") invocation_.words.push_back(fmt::format("--{}{}{}", option->name, equals, value));
  if (option->kind != ValueKind::Single) return;
  const auto last = std::find_if(given_.rbegin(), given_.rend(), [&](const Argument& a) { return a.option == option; });
  if (last != given_.rend() && last->value != value) {
    invocation_.warnings.push_back(
        fmt::format("incompatible redefinition for option '{}', the last value of this option was used", option->name));
  }
  given_.push_back({option, std::string(value)});
}

Invocation InvocationBuilder::finish() && {
  settleLevel(invocation_);
  settleDebugInformation(invocation_);
  settleLinking(invocation_);
  settleCache(invocation_, invocation_.loadCache, invocation_.forcedLoadCache, "load");
  settleCache(invocation_, invocation_.storeCache, invocation_.forcedStoreCache, "store");
  settleRegisters(invocation_);
  return std::move(invocation_);
}

Invocation parseLibraryOptions(std::span<const Argument> arguments) {
  InvocationBuilder builder;
  for (const auto& [option, value] : arguments) builder.add(option, value);
  Invocation call = std::move(builder).finish();
  if (!call.inputs.empty() || !call.inputTexts.empty() || call.showHelp || call.showVersion || call.listVersions ||
      call.listPhases || call.listKnobs) {
    throw UsageError("The library takes no option that names an input, or that prints a list");
  }
  if (call.explanationPage || call.historyPage) throw UsageError("The library writes no file");
  return call;
}

}  // namespace ptxng::driver
