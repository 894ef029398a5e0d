// Texture and surface instructions, which name their object by a handle in uniform registers.
//
// Until registers are allocated they have `Form::PerValue`. Their sources are the coordinates, any further register
// operand, and then three slots: the mask of channels, the handle and the sampler. A fetch's results are the channels
// after the first two (or RZ), the first two, and perhaps whether any texel was not resident.
#pragma once

#include "ori/instr.h"

namespace ptxng::ori {

inline constexpr size_t kHandleSourceCount = 3;

constexpr bool isFetch(Opcode opcode) {
  return opcode == Opcode::TEX || opcode == Opcode::TLD || opcode == Opcode::TLD4 || opcode == Opcode::TXD;
}
constexpr bool isSurfaceAccess(Opcode opcode) {
  return opcode == Opcode::SULD || opcode == Opcode::SUST || opcode == Opcode::SURED;
}
constexpr bool takesHandle(Opcode opcode) {
  return isFetch(opcode) || isSurfaceAccess(opcode) || opcode == Opcode::TXQ;
}

constexpr bool isLayered(const Mods& mods) {
  return mods.has(Mod::ARRAY_1D) || mods.has(Mod::ARRAY_2D) || mods.has(Mod::ARRAY_CUBE);
}

/// No machine has this TXD: see warp/quad_fetches.h. Its coordinates are those of TEX, but not yet on the cube, and its
/// second operand holds the gradients, the offsets and the depth.
inline bool isQuadFetch(const Instr& instr) { return instr.opcode == Opcode::TXD && instr.mods.has(Mod::NDV); }

/// Before sm_90, so many sources of TEX, TLD and TLD4 are dealt out evenly between the two operands.
inline constexpr size_t kMostPairedSources = 4;
constexpr size_t firstRunOfFetch(size_t coordinates, size_t sources) {
  return sources <= kMostPairedSources ? (sources + 1) / 2 : coordinates;
}

inline Operand& channelMaskOf(const Instr& instr) { return instr.uses().last(kHandleSourceCount)[0]; }
/// The handle and the sampler. If `instr.offset` is not zero, the handle is that word of bank 0 instead.
inline std::span<Operand> handlesOf(const Instr& instr) { return instr.uses().last(2); }

}  // namespace ptxng::ori
