// What an instruction asks of the hardware, apart from the numbers in it.
#pragma once

#include <string>
#include <vector>

#include "mercury/codec.h"

namespace ptxng::mercury {

/// Lines that name a decoded instruction's combination of modifiers, its form, each flag on its sources, and any
/// reserved register that it writes. One that NVIDIA's code never shows may be a word that nvdisasm prints and the chip
/// refuses.
std::vector<std::string> traits(const Isa& isa, const Instruction& instruction);

/// Instructions of one ISA that agree in this have the same traits.
uint64_t shapeHash(const Instruction& instruction);

/// Whether a trait that ptxas showed for these SMs, such as "75 86", counts for `sm`. Code for one SM runs on the later
/// ones of its major number.
bool countsFor(std::string_view seenOn, uint32_t sm);

}  // namespace ptxng::mercury
