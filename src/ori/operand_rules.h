// Which sources the machine takes where.
#pragma once

#include <optional>

#include "ori/instr.h"

namespace ptxng::ori {

/// `LDGMC` has no opcode of its own: it is an LDG with the modifier of a reduction, and without a descriptor.
bool isMultimemLoad(const Instr& instr);

/// The letters of `OpcodeTraits::sources` for this instruction, whose modifiers may change them.
std::string_view sourceKinds(const Instr& instr);

/// The two sources that an access has in place of the global descriptor until src/warp/policies.cpp copies them to
/// uniform registers; empty if it has none.
std::span<Operand> cachePolicyOf(const Instr& instr);

/// The first slot of the first source that has to be copied to ordinary registers, if there is one.
std::optional<size_t> findIllegalSource(const Instr& instr);

/// Applies modifiers to constants, and lets sources change places so that as few as possible are illegal.
void arrangeSources(Instr& instr);

/// The table of a LOP3 or PLOP3 applied to each bit of three words. With kLutA, kLutB and kLutC it composes tables.
constexpr uint32_t applyLut(uint32_t table, uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result = 0;
  for (uint32_t row = 0; row < 8; ++row) {
    if ((table >> row & 1) != 0)
      result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  }
  return result;
}

}  // namespace ptxng::ori
