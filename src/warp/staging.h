// Instructions whose sources pass through the reserved uniform registers (`Form::PerLane` and `Form::PerValue`).
#pragma once

#include <llvm/ADT/SmallVector.h>

#include "ori/builder.h"

namespace ptxng::warp {

/// Whether `condition` is true in at most one lane of a warp. Elections must still have their masks.
bool singlesOutLane(const ori::Function& fn, ori::Operand condition, uint32_t depth = 4);

/// The slots of each of the machine's operands.
using StagedOperands = llvm::SmallVector<std::span<ori::Operand>, 8>;
StagedOperands stagedOperands(const ori::Instr& instr);

/// Makes it the machine's instruction. The caller puts its operands in uniform registers.
StagedOperands unstage(ori::Function& fn, ori::Instr& instr);

/// The predicate for an operand of the kind `p`, which is staged as a number.
ori::Operand isNotZero(ori::Builder& builder, ori::Operand uniform);

/// Whether such an operand, of this kind in `OpcodeTraits::sources`, needs no register.
bool staysLiteral(const ori::Instr& instr, char kind, std::span<const ori::Operand> operand);

/// Once uniform values are known, and while elections still have their masks: gives each instruction that may have to
/// repeat two predicates as results, for its loop.
void planStaging(ori::Function& fn);

/// After allocation: writes the copies and the loops.
void expandStaging(ori::Function& fn);

}  // namespace ptxng::warp
