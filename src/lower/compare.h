// What integer and floating-point comparisons share.
#pragma once

#include "lower/lowering.h"

namespace ptxng::lower {

/// The machine's name for the instruction's relation.
Mod relationOf(const Lowering& l);

/// `outcome`, combined with operand 3 as the instruction's `.and`, `.or` or `.xor` says, if it has one.
Operand combineOutcome(Lowering& l, Operand outcome);

/// Writes the `p` or `p|q` of a scalar `setp`, or the number of a scalar `set`, from the bare comparison.
void finishSetp(Lowering& l, Operand outcome);
void finishSet(Lowering& l, Operand outcome);

}  // namespace ptxng::lower
