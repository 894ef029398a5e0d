// The words of Ori's text form that the printer and the parser share.
#pragma once

#include <array>
#include <string_view>

#include "ori/function.h"

namespace ptxng::ori {

inline constexpr std::array<std::string_view, kRegFileCount> kValuePrefixes = {"%r", "%p", "%ur", "%up", "%b"};
inline constexpr std::array<std::string_view, kRegFileCount> kRegisterPrefixes = {"R", "P", "UR", "UP", "B"};
inline constexpr std::array<std::string_view, 8> kFormNames = {"",        "PHI",      "I64", "MASKED",
                                                               "PERLANE", "PERVALUE", "ABI", "MARK"};
inline constexpr std::array<std::string_view, 5> kStageNames = {"ssa", "legal", "allocated", "laidout", "encoded"};
/// In the order of the bits of InstrFlags.
inline constexpr std::array<std::string_view, 6> kFlagNames = {"contractible", "volatile", "spill",
                                                               "awaited",      "aligned",  "anchored"};

struct ResourceField {
  std::string_view name;
  uint32_t Resources::* member;
};
inline constexpr auto kResourceFields = std::to_array<ResourceField>({
    {"limit", &Resources::registerLimit},
    {"registers", &Resources::registerCount},
    {"frame", &Resources::frameBytes},
    {"framealign", &Resources::frameAlignment},
    {"spillstores", &Resources::spillStoreBytes},
    {"spillloads", &Resources::spillLoadBytes},
    {"barriers", &Resources::barrierCount},
    {"shared", &Resources::sharedBytes},
});

}  // namespace ptxng::ori
