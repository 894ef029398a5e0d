// The phases that depend on which lanes run together; docs/convergence.md has the design.
#pragma once

#include "ori/function.h"

namespace ptxng::warp {

/// Adds a YIELD wherever a lane may spin on memory that another lane of its warp has yet to write.
void addYields(ori::Function& fn);

/// Drops the results of atomics that nothing reads, and lets one lane do the integer atomics of all that share its
/// address.
void combineAtomics(ori::Function& fn);

/// Places BSSY, BSYNC and BREAK, makes the lanes of each masked or aligned operation meet, and records the converged
/// blocks and the uniform values. Later phases may split edges, but not otherwise change which lanes run what.
void reconverge(ori::Function& fn);

/// Computes in uniform registers what is uniform and can be read from there. Does nothing before `reconverge`.
void useUniformRegisters(ori::Function& fn);

/// After allocation: expands the operations that are still Masked or staged, and those whose result passes through
/// UR62.
void expandCollectives(ori::Function& fn);

/// Once the code is final: fills `warpOperations`, `warpMasks` and `warpWide`.
void listWarpOperations(ori::Function& fn);

}  // namespace ptxng::warp
