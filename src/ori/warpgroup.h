// The operands of warpgroup instructions, and the registers that a warp owns.
#pragma once

#include "ori/function.h"

namespace ptxng::ori {

/// The sources of a GMMA, whose results are the sums: whether the old sums are added, the descriptors of A and B,
/// the sparsity metadata (its selector is `offset`), and A if that is in registers.
/// The old sums follow as one more source until OriPropagateGmma ties them to the results.
enum ProductSlot : uint8_t { kAddsSums = 0, kDescriptors = 1, kMetadata = 5, kFactor = 6 };
inline constexpr uint32_t kDescriptorSlots = kMetadata - kDescriptors;
inline constexpr uint32_t kFactorSlots = 4;

/// ptxas keeps the operands of an asynchronous product out of the registers below this one.
inline constexpr uint32_t kFirstProductRegister = 24;
/// Low enough for any count that `setmaxnreg` can leave.
inline constexpr uint32_t kFirstScratchRegister = 16;
/// The most groups that a wait can leave unfinished.
inline constexpr uint32_t kMostPendingGroups = 7;

/// The sources that a product with tied sums keeps reading until it is waited for.
inline std::span<Operand> heldSources(const Instr& product) { return product.uses().subspan(kMetadata); }

/// With the reserved ones.
inline uint32_t registersNeededBy(const Instr& product) {
  const uint32_t sources = product.useCount - kFactor + (product.mods.has(Mod::SP) ? 1 : 0);
  const uint32_t padding = product.useCount > kFactor ? product.defCount % 4 : 0;
  return kFirstProductRegister + product.defCount + padding + sources + target::kReservedRegisters;
}

/// A WARPGROUP is one of these or a fence. The machine has no commit: it sets GSB0 on the product before it.
inline bool isGroupWait(const Instr& instr) { return instr.opcode == Opcode::WARPGROUP && instr.mods.has(Mod::DEPBAR); }
inline bool isGroupCommit(const Instr& instr) { return instr.opcode == Opcode::WARPGROUP && instr.mods.empty(); }

/// For each block, the fewest registers that a warp can own there, the reserved ones included. Empty unless the kernel
/// changes them. A SETMAXREG that releases some must be first in its block, and one that asks for more last.
IdMap<BlockId, uint32_t> ownedRegisters(const Function& fn);

}  // namespace ptxng::ori
