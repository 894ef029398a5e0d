// Compares the codec with nvdisasm.
#pragma once

#include <string>
#include <vector>

#include "common/environment.h"
#include "cubin/reader.h"
#include "mercury/instruction.h"

namespace ptxng::test {

inline const std::string kIllegal = "(illegal)";

/// What nvdisasm prints for each word, or `kIllegal`.
std::vector<std::string> nvdisasmTexts(uint32_t sm, std::vector<mercury::Word> words);

void keepDistinct(std::vector<mercury::Word>& words);

/// The instructions of a cubin are added to `words`.
void collectWords(const cubin::File& file, std::vector<mercury::Word>& words);

/// Runs one of the programs in tools/isa.
ProgramResult runIsaTool(const std::string& name, const std::vector<std::string>& arguments);

/// What is wrong with these words, one line for the first of each opcode and fault. Nothing is wrong if each decodes,
/// prints as nvdisasm prints it and encodes to the same bits. nvdisasm has no name for a zero register where a pair is
/// due.
std::string codecFaults(uint32_t sm, std::vector<mercury::Word> words, bool excuseNameless = true);

}  // namespace ptxng::test
