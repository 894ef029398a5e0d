// Compares the codec with nvdisasm.
#pragma once

#include <string>
#include <vector>

#include "mercury/instruction.h"

namespace ptxng::test {

/// What is wrong with these words, one line for the first of each opcode and fault. Nothing is wrong if each decodes,
/// prints as nvdisasm prints it and encodes to the same bits.
std::string codecFaults(const std::vector<mercury::Word>& words);

}  // namespace ptxng::test
