// Which instructions the uniform datapath has too.
#pragma once

#include <optional>

#include "ori/builder.h"
#include "ori/function.h"

namespace ptxng::warp {

std::optional<ori::Opcode> uniformTwin(const ori::Instr& instr);

/// For an instruction that has its twin's opcode, and its sources arranged: whether ptxas emits that variant.
bool isSeenOnUniformUnit(const target::Target& target, const ori::Instr& instr);
/// The same for an instruction that stays where it is, and reads a uniform register.
bool isSeenWithUniformSource(const target::Target& target, const ori::Instr& instr);

/// The copies of a phi are made on its edges, so the warp must be whole there too.
bool mayHaveUniformPhis(const ori::Function& fn, const ori::Block& block);

/// For a whole warp, which agrees on `source`.
void copyToUniform(ori::Builder& builder, ori::Operand uniform, ori::Operand source);

}  // namespace ptxng::warp
