// What Turing, Ampere and Ada need in code whose control fields are set. It only lengthens the distances.
#pragma once

#include "ori/function.h"

namespace ptxng::emit {

/// Clears convergence barriers, replaces padding, makes routines of collective regions, and leaves room for the
/// preamble. A call of such a routine is a `BRA.REL` and its return an `ENDCOLLECTIVE.REL`, since they have no part in
/// the calling convention.
void fitOlderChips(ori::Function& fn);

/// What a kernel starts with, in place of as many NOPs; for most targets nothing.
std::vector<mercury::Instruction> preambleOf(const ori::Function& fn);

}  // namespace ptxng::emit
