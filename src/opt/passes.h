// The optimisations and lowerings of Ori in SSA form. Each takes time linear in the function.
#pragma once

#include "ori/function.h"

namespace ptxng::opt {

/// Removes instructions and optional results that nothing observable depends on.
void removeDeadCode(ori::Function& fn);

/// Makes the readers of a copy or trivial phi read its source.
void forwardCopies(ori::Function& fn);

/// Forwards copies, folds constants and applies identities in one walk, then removes dead code.
void simplify(ori::Function& fn);

/// Removes the edges that a constant condition rules out, and the blocks that only they reach.
void foldConstantBranches(ori::Function& fn);

/// Skips empty blocks, and joins blocks that always follow each other.
void simplifyBranches(ori::Function& fn);

/// Moves the constant part of an address into the offset of its access.
void foldAddresses(ori::Function& fn);

/// Fuses operations that the machine does in one instruction.
void selectInstructions(ori::Function& fn);

/// Replaces a pure instruction by an equal one that dominates it.
void numberValues(ori::Function& fn);

/// Moves pure instructions out of the loops that they do not depend on, while registers are to spare.
void hoistInvariants(ori::Function& fn);

/// Repeats the bodies of innermost loops that count.
void unrollLoops(ori::Function& fn);

/// Replaces the phis, and cycles of them, that have only one source.
void removeRedundantPhis(ori::Function& fn);

/// Keeps one of the phis of a block that are always equal, such as two counters in step.
void mergeEqualPhis(ori::Function& fn);

/// Makes local accesses of the generic ones that are known to go to local memory.
void narrowLocalAccesses(ori::Function& fn);

/// Gives up the frame if nothing refers to it any more.
void dropUnusedFrame(ori::Function& fn);

/// Keeps the whole frame in registers, if its address is used only with constant offsets.
void promoteLocals(ori::Function& fn);

/// Replaces a load by what an earlier access has just seen there.
void shareLoads(ori::Function& fn);

/// Joins adjacent loads, and adjacent stores, into wider ones.
void vectorizeAccesses(ori::Function& fn);

/// Takes the constants out of the sums and products that make shared and local addresses.
void reassociateAddresses(ori::Function& fn);

/// Makes one branch of two that lead to the same block.
void joinConditions(ori::Function& fn);

/// Marks the blocks that can only end in a trap as rarely run.
void markColdBlocks(ori::Function& fn);

/// Moves pure instructions into the only side of a branch that needs them.
void sinkIntoBranches(ori::Function& fn);

/// Makes the innermost loops that test at their top test at their bottom.
void rotateLoops(ori::Function& fn);

/// Moves the equal last instructions of two blocks into the block where they meet.
void mergeTails(ori::Function& fn);

/// Moves the pure instructions that both sides of a branch start with before the branch.
void hoistCommonHeads(ori::Function& fn);

/// Replaces long chains of comparisons with constants by binary searches.
void searchSwitches(ori::Function& fn);

/// Replaces short branches by guards and selections.
void predicateBranches(ori::Function& fn);

/// Replaces a selection between a value and an update of it by the update with a guard.
void guardSelections(ori::Function& fn);

/// Expands the Int64 forms into pairs of machine instructions.
void expandInt64(ori::Function& fn);

/// Copies to registers the sources that the machine cannot take where they stand. Reaches Stage::Legal.
void legalizeOperands(ori::Function& fn);

}  // namespace ptxng::opt
