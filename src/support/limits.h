// What an input may not exceed. docs/limits.md lists these, and those that the machine sets.
#pragma once

#include <cstdint>

namespace ptxng::limits {

inline constexpr uint64_t kPtxBytes = uint64_t{2} << 30;
inline constexpr uint64_t kCubinBytes = uint64_t{8} << 30;
/// Recipes, profiles and options files.
inline constexpr uint64_t kSettingsBytes = 256 << 20;

// Of a module.
inline constexpr uint32_t kFunctions = 1'000'000;
inline constexpr uint32_t kVariables = 1'000'000;
inline constexpr uint32_t kDebugSections = 1'000;

// Of a function.
inline constexpr uint32_t kStatements = 8'000'000;
inline constexpr uint32_t kScopeDepth = 1'000'000;
/// Nested declarations `name<N>` of one name, each with fewer members than the last.
inline constexpr uint32_t kNarrowingFamilies = 1'000;
/// Labels that `.branchtargets name<N>` stands for.
inline constexpr uint32_t kMadeUpLabelsPerByte = 4;
/// Once it has an error; the module's own directives count as one more function.
inline constexpr uint32_t kMessages = 10'000;
/// These two count what is inlined, and what instructions expand to.
inline constexpr uint32_t kLoweredInstructions = 32'000'000;
inline constexpr uint32_t kLoweredWords = 16'000'000;

}  // namespace ptxng::limits
