// Where values in uniform registers can be read, and how many there may be.
#pragma once

#include "ori/function.h"

namespace ptxng::ori {

/// The most slots of an instruction that `takesUniformSources` can judge.
inline constexpr size_t kMostTrialSlots = 12;

/// Whether an ordinary instruction can read its uniform sources, once they have changed places as they may.
/// `trial` is a scratch copy.
bool takesUniformSources(Instr& trial);

/// Whether `instr` could read `uniform` wherever it now reads `value`.
bool couldReadUniform(const Instr& instr, Operand value, Operand uniform);

/// The uniform registers that values can have. The allocator neither moves nor spills them, so each phase stays some
/// way below this, and the earlier phases further.
int32_t usableUniforms(const Function& fn);

}  // namespace ptxng::ori
