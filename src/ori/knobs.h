// The settings that users may tune.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ptxng::ori {

enum class Strategy : uint8_t { Balanced, MaxOccupancy, MaxIlp, MaxMemoryClause, MinRegisters };

struct Knobs {
  Strategy schedule = Strategy::Balanced;
#define KNOB(member, name, initial, highest, meaning) uint32_t member = initial;
#include "ori/knobs.def"
#undef KNOB
};

/// A line for each knob: name, default, range and meaning.
std::string listKnobs();

/// Obeys `NAME=VALUE`. Throws CompileError for an unknown name or a value out of range.
void setKnob(Knobs& knobs, std::string_view assignment);

bool hasDefault(const Knobs& knobs, std::string_view name);

/// A valid `NAME=VALUE` that follows from `random`.
std::string drawKnobAssignment(uint64_t random);

}  // namespace ptxng::ori
