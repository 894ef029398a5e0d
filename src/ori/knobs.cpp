#include "ori/knobs.h"

#include <fmt/format.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <array>

#include "ori/function.h"
#include "support/diagnostics.h"

namespace ptxng::ori {
namespace {

struct KnobInfo {
  std::string_view name;
  uint32_t Knobs::* member;
  uint32_t highest;
  std::string_view meaning;
};

constexpr auto kKnobTable = std::to_array<KnobInfo>({
#define KNOB(member, name, initial, highest, meaning) {name, &Knobs::member, highest, meaning},
#include "ori/knobs.def"
#undef KNOB
});

constexpr std::string_view kScheduleKnob = "schedule";
/// In the order of `Strategy`.
constexpr auto kStrategyNames =
    std::to_array<std::string_view>({"balanced", "max-occupancy", "max-ilp", "max-memory-clause", "min-registers"});

}  // namespace

constexpr Knobs kDefaultKnobs;

std::string listKnobs() {
  std::string text = fmt::format("{:22} one of {}\n", kScheduleKnob, fmt::join(kStrategyNames, ", "));
  for (const KnobInfo& knob : kKnobTable) {
    text += fmt::format("{:22} {:4} 0..{:<6} {}\n", knob.name, kDefaultKnobs.*knob.member, knob.highest, knob.meaning);
  }
  return text;
}

void setKnob(Knobs& knobs, std::string_view assignment) {
  const auto [name, text] = llvm::StringRef(assignment).split('=');
  if (std::string_view(name) == kScheduleKnob) {
    const auto* found = std::ranges::find(kStrategyNames, std::string_view(text));
    if (found == kStrategyNames.end())
      throw CompileError(0, fmt::format("Knob '{}' takes one of {}", kScheduleKnob, fmt::join(kStrategyNames, ", ")));
    knobs.schedule = static_cast<Strategy>(found - kStrategyNames.begin());
    return;
  }
  const auto* knob = std::ranges::find(kKnobTable, std::string_view(name), &KnobInfo::name);
  if (knob == kKnobTable.end()) {
    throw CompileError(0, fmt::format("Unknown knob '{}'; --list-knobs names them", std::string_view(name)));
  }
  uint32_t value = 0;
  if (text.getAsInteger(10, value) || value > knob->highest) {
    throw CompileError(0, fmt::format("Knob '{}' takes a number from 0 to {}", knob->name, knob->highest));
  }
  knobs.*knob->member = value;
}

bool hasDefault(const Knobs& knobs, std::string_view name) {
  const auto* knob = std::ranges::find(kKnobTable, name, &KnobInfo::name);
  return knob == kKnobTable.end() ? knobs.schedule == kDefaultKnobs.schedule
                                  : knobs.*knob->member == kDefaultKnobs.*knob->member;
}

std::string drawKnobAssignment(uint64_t random) {
  const size_t index = (random & 0xffff) % (kKnobTable.size() + 1);
  const auto number = static_cast<uint32_t>(random >> 32);
  if (index == kKnobTable.size())
    return fmt::format("{}={}", kScheduleKnob, kStrategyNames[number % kStrategyNames.size()]);
  // Small values differ most from each other.
  const KnobInfo& knob = kKnobTable[index];
  return fmt::format("{}={}", knob.name, number % (knob.highest + 1) >> (random >> 16 & 3) * 2);
}

}  // namespace ptxng::ori
