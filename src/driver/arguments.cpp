// From the words of a command line to an Invocation.
#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/MemoryBuffer.h>

#include <algorithm>
#include <optional>

#include "driver/option_table.h"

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
  const auto buffer = llvm::MemoryBuffer::getFile(path);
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
    invocation_.inputs.emplace_back(value);
    return;
  }
  if (option->apply == nullptr) throw UsageError(fmt::format("ptxas-ng does not support --{} yet", option->name));
  option->apply(invocation_, value);
  if (option->kind != ValueKind::Single) return;
  const auto last = std::find_if(given_.rbegin(), given_.rend(), [&](const Argument& a) { return a.option == option; });
  if (last != given_.rend() && last->value != value) {
    invocation_.warnings.push_back(
        fmt::format("incompatible redefinition for option '{}', the last value of this option was used", option->name));
  }
  given_.push_back({option, std::string(value)});
}

Invocation InvocationBuilder::finish() && {
  Invocation& options = invocation_;
  if (options.debug && options.level() != 0) throw UsageError("Optimized debugging not supported");
  if (options.fastestCompile && options.level() != 0) {
    throw UsageError("Conflicting options -opt-level=<1,2,3> and --Ofast-compile=max specified");
  }
  if (options.maxFunctionRegisters && !options.relocatable) {
    options.warnings.emplace_back(
        "Command line option 'device-function-maxrregcount' not supported for 'whole program compilation', will be "
        "ignored");
    options.maxFunctionRegisters.reset();
  }
  if (options.relocatable) options.entries.clear();
  if (options.maxRegisters && options.minBlocksPerSm != 0) {
    options.warnings.emplace_back(
        "Conflicting options -maxrregcount and -minnctapersm specified, ignoring -minnctapersm option");
    options.minBlocksPerSm = 0;
  }
  if (options.maxRegisters && options.maxThreads) {
    options.warnings.emplace_back("Conflicting options -maxrregcount and -maxntid specified, ignoring -maxntid option");
    options.maxThreads.reset();
  }
  return std::move(invocation_);
}

}  // namespace ptxng::driver
