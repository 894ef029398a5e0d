// Makes instructions from the instruction table: as a row describes them, and with one thing changed.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ptxng::ptx {

enum class Change : uint8_t { Nothing, Words, Operands };

struct SweepCase {
  std::string text;
  Change change;
};

/// What the instructions need declared. It opens a kernel, and holds no newline.
std::string sweepDeclarations();

/// PTXNG_ARCH as it stands, or sm_90a.
std::string sweptArchitecture();
/// PTXNG_PER_ROW, or 20.
uint32_t sweptCasesPerRow();

/// A whole module whose kernel loads the registers that `instruction` names, runs it, and stores them.
std::string sweepKernel(const std::string& instruction, const std::string& architecture = "sm_90a");

/// Up to `perRow` distinct instructions of each kind of change for each row of the table.
std::vector<SweepCase> makeSweepCases(uint32_t perRow, uint32_t seed);

}  // namespace ptxng::ptx
