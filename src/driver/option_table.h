// Each option's spellings, values and effect, for the program and the library alike.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "driver/options.h"

namespace ptxng::driver {

/// A command line that cannot be obeyed. The text is ptxas's, where ptxas has one.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class ValueKind : uint8_t {
  None,
  Single,  ///< A second, different value replaces the first with a warning.
  List,    ///< Repeats add up.
};

struct OptionInfo {
  std::string_view name;       ///< Follows two dashes.
  std::string_view shortName;  ///< Follows one. May be empty.
  ValueKind kind;
  std::string_view valueName;
  /// Throws UsageError.
  void (*apply)(Invocation& invocation, std::string_view value);
  std::string_view help;
};

std::span<const OptionInfo> optionTable();

/// One option with its value, or with a null `option` the name of an input.
struct Argument {
  const OptionInfo* option = nullptr;
  std::string value;
};

/// Reads words by ptxas's rules of spelling, and the files that `--options-file` names. Throws UsageError.
std::vector<Argument> splitArguments(std::span<const std::string_view> words);

/// Gathers arguments into an Invocation. Both functions throw UsageError.
class InvocationBuilder {
 public:
  void add(const OptionInfo* option, std::string_view value);
  /// Settles the options that conflict.
  Invocation finish() &&;

 private:
  Invocation invocation_;
  std::vector<Argument> given_;
};

/// For the library: throws UsageError also for an input, or an option that prints a list.
Invocation parseLibraryOptions(std::span<const Argument> arguments);

}  // namespace ptxng::driver
