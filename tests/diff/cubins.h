// Cubins to compare, and ways to alter them.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include <string>
#include <string_view>
#include <vector>

#include "diff/comparison.h"
#include "mercury/instruction.h"

namespace ptxng::test {

std::string specimenText();
std::string compiled(std::string_view ptx, const std::vector<std::string_view>& options = {"-arch=sm_90"});
/// `text` with each `from` replaced. It must have one.
std::string replaced(std::string text, std::string_view from, std::string_view to);

/// One of those that release 0.1.0 wrote, so that its code stays as it is.
std::string storedCubin(std::string_view name);

using Code = std::vector<mercury::Instruction>;
Code codeOf(const std::string& cubin, std::string_view kernel);
/// Moves the code addresses in `code` along, as an assembler would.
void insertInstruction(Code& code, size_t index, const mercury::Instruction& instruction);
/// A cubin with one kernel, `k`.
std::string cubinWith(const Code& code, uint32_t registers = 32);

diff::FileDiff compare(const std::string& before, const std::string& after, const diff::Options& options = {});
std::string textOf(const diff::FileDiff& file, const diff::Options& options = {});

}  // namespace ptxng::test
