// Masked and aligned operations, and what brings their lanes together.
#pragma once

#include "warp/convergence.h"

namespace ptxng::warp {

/// Gives each such operation its machine form, except that a collective one stays Masked. May add unsorted blocks.
void arrangeMeetings(ori::Function& fn, const Convergence& convergence);

/// How many registers above all others `expandCollectives` needs for this Masked operation.
uint32_t collectiveRegisterCount(const target::Target& target, const ori::Instr& instr);

}  // namespace ptxng::warp
