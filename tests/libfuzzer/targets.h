// Everything that reads a user's file, behind one signature.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ptxng::fuzz {

/// An input of the target `ptx` may start with a line of options.
inline constexpr std::string_view kOptionsMark = "// options:";

/// The options that such a line may have. Others are passed over, so that no input can name a file.
std::span<const std::string_view> fuzzedOptions();

/// `target` is ptx, recipe, profile, ori or cubin. Refusing the input is fine; the result says what else went wrong.
std::optional<std::string> findFault(std::string_view target, std::string_view input);

}  // namespace ptxng::fuzz
