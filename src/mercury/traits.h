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

}  // namespace ptxng::mercury
