// One compilation, from text and options to bytes and messages.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "driver/options.h"
#include "ptx/inputs.h"
#include "ptxas-ng/compile.h"

namespace ptxng::driver {

inline constexpr std::string_view kToolName = "ptxas-ng";
/// The release of ptxas that we stand in for, in the words that Triton and XLA look for.
inline constexpr std::string_view kToolkitRelease = "Cuda compilation tools, release 13.0, V13.0.88";
/// How messages name PTX that came from no file.
inline constexpr std::string_view kUnnamedInput = "application ptx input";

/// The version of ptxas-ng itself.
std::string_view version();

/// 78 stands for `.version 7.8`.
std::vector<uint32_t> acceptedPtxVersions();

CompileResult compileModule(std::string_view text, std::string_view fileName, const Options& options);
CompileResult compileInputs(std::span<const ptx::Input> inputs, const Options& options);

}  // namespace ptxng::driver
