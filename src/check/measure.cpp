#include "check/measure.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "check/checks.h"

namespace ptxng::check {
namespace {

std::string pairName(const Program& program, const Pair& pair, bool byMnemonic) {
  static constexpr std::array<std::string_view, 4> kHazards = {"RAW", "WAR", "WAW", "WAW-guarded"};
  static constexpr std::array<std::string_view, 5> kFiles = {"R", "UR", "P", "UP", "B"};
  const auto side = [&](const Access& access, uint32_t step) {
    if (!byMnemonic) return std::string(spelling(access.port));
    return fmt::format("{}:{}", spelling(access.port), spelling(program[step].instruction.mnemonic));
  };
  return fmt::format("{} {} {} {}", kHazards[static_cast<size_t>(pair.hazard)],
                     kFiles[static_cast<size_t>(pair.first.file)], side(pair.first, pair.firstStep),
                     side(pair.second, pair.secondStep));
}

}  // namespace

std::string describe(const Measurement& measurement) {
  return fmt::format("{}: table {}, ptxas {} ({} of {} times): {}", measurement.pair, measurement.table,
                     measurement.shortest, measurement.timesShortest, measurement.times, measurement.example);
}

void Survey::add(const cubin::File& file) {
  const target::Target& target = targetOf(file);
  const target::Distances& distances = target.timing().distances;
  for (const cubin::Kernel& kernel : file.kernels()) {
    Report ignored(kernel.name);
    const Program program(target, codeOf(kernel), ignored);
    visitPairs(program, [&](const Pair& pair) {
      const size_t tableRow = target::Distances::row(pair.hazard, pair.first.file, pair.first.port);
      uint64_t key = tableRow * target::Distances::kPorts + static_cast<size_t>(pair.second.port);
      for (const uint32_t step : {pair.firstStep, pair.secondStep}) {
        key = key << 16 | (byMnemonic_ ? static_cast<uint16_t>(program[step].instruction.mnemonic) : 0U);
      }
      Measurement& row = rows_[key];
      if (row.times++ == 0 || pair.distance < row.shortest) {
        row.pair = pairName(program, pair, byMnemonic_);
        row.table = distances.between(pair.hazard, pair.first.file, pair.first.port, pair.second.port);
        row.worstCase = std::ranges::max(distances.cycles[tableRow]);
        row.shortest = pair.distance;
        row.timesShortest = 0;
        row.example =
            fmt::format("{}, then {}, in {}", program.cite(pair.firstStep), program.cite(pair.secondStep), kernel.name);
      }
      row.timesShortest += pair.distance == row.shortest ? 1 : 0;
    });
  }
}

std::vector<Measurement> Survey::measurements() const {
  std::vector<Measurement> rows;
  for (const auto& entry : rows_) rows.push_back(entry.second);
  std::ranges::sort(rows, {}, &Measurement::pair);
  return rows;
}

}  // namespace ptxng::check
