// Instructions that take their operands only from uniform registers.
#pragma once

#include "lower/lowering.h"

namespace ptxng::lower {

enum class Repeat : uint8_t {
  PerLane,   ///< Each lane's request counts, as a copy's does.
  PerValue,  ///< Lanes with equal operands may share one execution.
};

/// Emits `opcode` with each of `sources` in adjacent uniform registers, whether or not the lanes agree on them and the
/// warp is whole. The sources are the machine's, in printed order: up to 14 slots (17 for UTCMMA), empty ones left out.
/// It has no results. The opcode's row in ori/traits.def describes the final instruction (`u`, or `A` for an address).
ori::Instr& emitOnUniforms(Lowering& l, Opcode opcode, Mods mods, Repeat repeat, ori::Builder::Operands sources);

/// One register for `address`, with its offset added.
Operand foldedShared(Lowering& l, const Address& address);

/// `[a]` in the shared memory of any block of the cluster, written as a generic or a shared address: one slot.
Address sharedAddress(Lowering& l, const ptx::Operand& operand);

}  // namespace ptxng::lower
