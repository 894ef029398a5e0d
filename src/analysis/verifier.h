#pragma once

#include "ori/function.h"

namespace ptxng::analysis {

/// Throws CompileError for the first broken invariant of the function's stage:
///  - edges are recorded at both ends; until layout, blocks are sorted and end in the branch that their edges need;
///  - operands tile their slots, predicates stand where predicates belong, and only a first slot has modifiers;
///  - phis lead their block and have a plain source for each predecessor;
///  - each value has one definition, which the value table names and which dominates its uses;
///  - a guarded result has a tied source;
///  - from Legal on, the machine takes every source; from Allocated on, there are only registers and constants.
void verify(const ori::Function& fn);

}  // namespace ptxng::analysis
