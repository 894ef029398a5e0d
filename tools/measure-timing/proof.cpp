#include "proof.h"

#include <fmt/format.h>

#include <algorithm>

#include "check/check.h"
#include "check/operand_survey.h"
#include "check/removed_waits.h"
#include "mercury/instruction.h"

namespace ptxng {
namespace {

using Files = std::vector<cubin::File>;

bool isSilent(const Files& files) {
  uint64_t instructions = 0;
  uint64_t findings = 0;
  for (const cubin::File& file : files) {
    for (const cubin::Kernel& kernel : file.kernels()) instructions += kernel.code.size() / mercury::kInstructionBytes;
    for (const check::Finding& finding : check::checkCubin(file)) {
      fmt::print("{}\n", describe(finding));
      ++findings;
    }
  }
  fmt::print("{} findings in {} cubins with {} instructions\n", findings, files.size(), instructions);
  return findings == 0;
}

bool noticesRemovedWaits(const Files& files, uint64_t wanted, uint64_t seed) {
  constexpr double kGoal = 0.9;
  uint64_t waits = 0;
  for (const cubin::File& file : files) waits += check::countWaits(file);
  check::RemovalTallies tallies;
  const double share = wanted == 0 ? 1 : static_cast<double>(wanted) / static_cast<double>(waits);
  for (const cubin::File& file : files) check::removeWaits(file, share, seed, tallies);
  uint64_t removed = 0;
  for (const check::RemovalTally& tally : tallies) removed += tally.count;
  const auto part = [&](const check::RemovalTally& tally) {
    return static_cast<double>(tally.count) / static_cast<double>(removed);
  };
  fmt::print("{} of {} waits removed, one at a time:\n", removed, waits);
  for (size_t index = 0; index < tallies.size(); ++index) {
    const check::RemovalTally& tally = tallies.at(index);
    fmt::print("{:8} {:5.1f}%  {}\n", tally.count, 100 * part(tally), explanation(static_cast<check::Removal>(index)));
    if (index != 0 && tally.count != 0) fmt::print("{:17}such as {:.120}\n", "", tally.example);
  }
  return part(tallies[0]) >= kGoal;
}

/// A pair contradicts the tables if ptxas came closer than the chip is taken to allow, or if it never came as close as
/// we do, though it had nothing else to wait for.
bool agreesWithTables(const check::OperandSurvey& survey, const target::TimingModel& model) {
  size_t confirmed = 0, contradicted = 0, jumping = 0, jumpingConfirmed = 0;
  for (const check::OperandPair& pair : survey.pairs()) {
    const auto entry = [&](const target::Distances& table) {
      return table.between(target::Hazard::ReadAfterWrite, pair.file, pair.producer.port, pair.consumer.port);
    };
    const uint32_t allowed = entry(model.distances);
    confirmed += pair.shortest() <= allowed ? 1 : 0;
    jumping += pair.acrossJump.times != 0 ? 1 : 0;
    jumpingConfirmed += pair.acrossJump.cycles <= allowed ? 1 : 0;
    const bool tooClose = pair.shortest() < entry(model.required);
    if (!tooClose && (pair.shortest() <= allowed || pair.unexplained.cycles != pair.shortest())) continue;
    ++contradicted;
    const check::Shortest& seen = !tooClose                                 ? pair.unexplained
                                  : pair.straight.cycles == pair.shortest() ? pair.straight
                                                                            : pair.acrossJump;
    fmt::print("{}: the table has {}, but ptxas's shortest is {}: {:.200}\n", pair.name(),
               tooClose ? entry(model.required) : allowed, pair.shortest(), seen.example);
  }
  fmt::print("{} pairs of a result and an operand: {} contradict the tables; ptxas comes as close as we may in {}\n",
             survey.pairs().size(), contradicted, confirmed);
  fmt::print("{} of them were seen across a jump, {} of those as close as we may\n", jumping, jumpingConfirmed);
  return contradicted == 0;
}

}  // namespace

bool proveTiming(const std::vector<std::string>& paths, const std::string& probes, uint64_t waits, uint64_t seed) {
  Files files;
  check::OperandSurvey survey;
  for (const std::string& path : paths) survey.add(files.emplace_back(cubin::File::load(path)));
  if (!probes.empty()) survey.add(cubin::File::load(probes));
  // With a finding in the untouched code, every removal would count as caught.
  const bool checkerHolds = isSilent(files) && noticesRemovedWaits(files, waits, seed);
  return agreesWithTables(survey, check::targetOf(files.front()).timing()) && checkerHolds;
}

}  // namespace ptxng
