// Which sources the machine takes where.
#pragma once

#include <optional>

#include "ori/instr.h"

namespace ptxng::ori {

/// `LDGMC` has no opcode of its own: it is an LDG with the modifier of a reduction, and without a descriptor.
bool isMultimemLoad(const Instr& instr);

/// UREDGR has no opcode of its own.
inline bool isDeviceReduction(const Instr& instr) {
  return instr.opcode == Opcode::UBLKRED && instr.mods.has(Mod::MMIO);
}

/// The letters of `OpcodeTraits::sources` for this instruction, whose modifiers may change them.
std::string_view sourceKinds(const Instr& instr);

/// The two sources that an access has in place of the global descriptor until src/warp/policies.cpp copies them to
/// uniform registers; empty if it has none.
std::span<Operand> cachePolicyOf(const Instr& instr);

/// Whether an LDC or ULDC loads one or two whole words from a place that neither a register nor the linker decides.
bool loadsWholeWords(const Instr& load);
/// Such a word as a source.
inline Operand bankWord(const Instr& load, uint32_t word) {
  return Operand::ofBank(load.use(0).bits, (load.offset + 4 * word) & 0xffff);
}

/// Whether an access of 32 bytes can add this to its address.
constexpr bool fitsSectorOffset(int64_t offset) { return offset % 32 == 0 && offset >= -(1 << 21) && offset < 1 << 21; }

/// The first slot of the first source that has to be copied to ordinary registers, if there is one.
std::optional<size_t> findIllegalSource(const Instr& instr);

/// Applies modifiers to constants, and lets sources change places so that as few as possible are illegal.
void arrangeSources(Instr& instr);

/// The table of a LOP3 or PLOP3 applied to each bit of three words. With kLutA, kLutB and kLutC it composes tables.
constexpr uint32_t applyLut(uint32_t table, uint32_t a, uint32_t b, uint32_t c) {
  const auto choose = [](uint32_t by, uint32_t ifZero, uint32_t ifOne) { return ifZero ^ (by & (ifZero ^ ifOne)); };
  const auto byC = [&](uint32_t row) { return choose(c, 0 - (table >> row & 1), 0 - (table >> (row + 1) & 1)); };
  return choose(a, choose(b, byC(0), byC(2)), choose(b, byC(4), byC(6)));
}

}  // namespace ptxng::ori
