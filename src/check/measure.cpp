#include "check/measure.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "check/checks.h"

namespace ptxng::check {
namespace {

std::string rowName(const Measurement& cell) {
  static constexpr std::array<std::string_view, 4> kHazards = {"ReadAfterWrite", "WriteAfterRead", "WriteAfterWrite",
                                                               "WriteAfterGuardedWrite"};
  static constexpr std::array<std::string_view, 5> kFiles = {"Gpr", "UGpr", "Pred", "UPred", "Barrier"};
  return fmt::format("{}, {}, {}", kHazards[static_cast<size_t>(cell.hazard)], kFiles[static_cast<size_t>(cell.file)],
                     spelling(cell.first));
}

}  // namespace

std::string describe(const Measurement& measurement) {
  return fmt::format("{}, {}: {} cycles in {} of {} visits, such as {}", rowName(measurement),
                     spelling(measurement.second), measurement.shortest, measurement.timesShortest, measurement.times,
                     measurement.example);
}

void Survey::add(const cubin::File& file) {
  for (const cubin::Kernel& kernel : file.kernels()) {
    Report ignored(kernel.name);
    const Program program(targetOf(file), codeOf(kernel), ignored);
    visitPairs(program, [&](const Pair& pair) {
      if (pair.acrossWait && !program[pair.firstStep].timing.keepsDistances) return;
      const size_t row = target::Distances::row(pair.hazard, pair.first.file, pair.first.port);
      Measurement& cell = cells_[row * target::Distances::kPorts + static_cast<size_t>(pair.second.port)];
      if (cell.times == 0 || pair.distance < cell.shortest) {
        cell = {pair.hazard,
                pair.first.file,
                pair.first.port,
                pair.second.port,
                pair.distance,
                0,
                cell.times,
                fmt::format("{}, then {}, in {}", program.cite(pair.firstStep), program.cite(pair.secondStep),
                            kernel.name)};
      }
      ++cell.times;
      cell.timesShortest += pair.distance == cell.shortest ? 1 : 0;
    });
  }
}

std::vector<Measurement> Survey::measurements() const {
  std::vector<Measurement> seen;
  std::ranges::copy_if(cells_, std::back_inserter(seen), [](const Measurement& cell) { return cell.times != 0; });
  return seen;
}

std::string Survey::table() const {
  constexpr size_t kColumns = 116;
  std::string text =
      "// Made by measure-timing; do not edit. After an access at the third argument's port, the fewest cycles that\n"
      "// ptxas left before an access at each other port.\n";
  std::string row;
  for (const Measurement& cell : measurements()) {
    const std::string entry = fmt::format("{{{}, {}}}", spelling(cell.second), cell.shortest);
    if (rowName(cell) != row) {
      text += fmt::format("{}seen({}, {{", row.empty() ? "" : "});\n", rowName(cell));
      row = rowName(cell);
    } else {
      text += text.size() - text.rfind('\n') + entry.size() > kColumns ? ",\n     " : ", ";
    }
    text += entry;
  }
  return row.empty() ? text : text + "});\n";
}

}  // namespace ptxng::check
