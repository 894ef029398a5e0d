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

/// These repeat the function without `Again`, if a phase has since left work for it: see ori::Chores.
void simplifyAgain(ori::Function& fn);
void removeDeadCodeAgain(ori::Function& fn);
void hoistInvariantsAgain(ori::Function& fn);

/// Hoists the invariants of the uniform datapath, while its registers are to spare.
void hoistUniformInvariants(ori::Function& fn);

/// Removes the copies between ordinary registers, without touching the flow graph.
void dropPlainCopies(ori::Function& fn);

/// Records the constant trip counts of loops, above -O3.
void countTrips(ori::Function& fn);

/// Makes minima, maxima and funnel shifts of the pairs of instructions that spell them.
void recognizeIdioms(ori::Function& fn);

/// Replaces the block's size, and the thread's index along an axis of one, where `.reqntid` fixes them.
void replaceLaunchConstants(ori::Function& fn);

/// Decides comparisons with NaNs, and drops the -0 that a multiply-add adds.
void foldNansAndZeros(ori::Function& fn);

/// Removes the loops that only count, if nothing reads their counter afterwards.
void removeIdleLoops(ori::Function& fn);

/// Removes the stores that their block overwrites before anything could see them.
void removeDeadStores(ori::Function& fn);

/// Replaces a query of a texture's header by an equal one that dominates it.
void shareTextureQueries(ori::Function& fn);

/// Moves the texture fetches that follow a branch to before it.
void hoistFetches(ori::Function& fn);

/// Makes loops load from global memory one iteration ahead.
void pipelineLoops(ori::Function& fn);

void fuseLoops(ori::Function& fn);

/// Removes the block-wide barriers that their neighbours make needless.
void removeIdleBarriers(ori::Function& fn);

void removeRepeatedFences(ori::Function& fn);

/// Marks the values that a whole block agrees on, so that predication can tell which branches are cheap.
void markUniformValues(ori::Function& fn);

/// Loads wide constants from bank 2, as far as the knob allows.
void moveConstantsToBank(ori::Function& fn);

/// Lets the code after a loop load again the parameters that the loop does not read.
void reloadConstantsAfterLoops(ori::Function& fn);

/// Moves pure instructions past the loops that do not need them.
void sinkPastLoops(ori::Function& fn);

/// Computes a counter from another that keeps a constant distance from it.
void deriveCounters(ori::Function& fn);

/// Computes what a counter was from what it became, after its loop. The two can then share a register within.
void recoverCountersAfterLoops(ori::Function& fn);

/// Compares again where the outcome is read, if too many predicates would otherwise be live.
void repeatComparisons(ori::Function& fn);

/// Lets the high word of a 64-bit sum extend the sign of its narrow term.
void shortenWideSums(ori::Function& fn);

/// Marks as rare the loop that waits for an mbarrier after a first try has failed.
void markRetriesCold(ori::Function& fn);

/// Marks as rare what only rare blocks lead to.
void spreadColdness(ori::Function& fn);

}  // namespace ptxng::opt
