// Which instructions the uniform datapath has too.
#pragma once

#include <optional>

#include "ori/instr.h"

namespace ptxng::warp {

std::optional<ori::Opcode> uniformTwin(const ori::Instr& instr);

/// For an instruction that has its twin's opcode, and its sources arranged: whether ptxas emits that variant.
bool isSeenOnUniformUnit(const ori::Instr& instr);

}  // namespace ptxng::warp
