#include "check/operand_survey.h"

#include <fmt/format.h>

#include <bit>

#include "check/checks.h"

namespace ptxng::check {

namespace {

OperandPlace placeOf(const Step& step, const Access& access) {
  using mercury::Mod;
  OperandPlace place = {.mnemonic = step.instruction.mnemonic, .operand = access.operand, .port = access.port};
  if (step.timing.pipe != target::Pipe::Tensor || step.timing.port == target::Port::Wgmma) return place;
  const mercury::Mods& mods = step.instruction.mods;
  place.sparse = mods.has(Mod::SP);
  place.wideElements = mods.has(Mod::TF32);
  place.shape = mods[place.sparse ? 1 : 0];
  return place;
}

/// ptxas also stalls at the edges of blocks and of collective regions, after a BSSY, and for a unit that is still busy.
bool hasOtherReason(const Program& program, uint32_t consumer) {
  constexpr uint32_t kLongestBusy = 8;
  if (program[consumer].startsBlock || program[consumer - 1].startsBlock) return true;
  if (program[consumer].instruction.mods.has(mercury::Mod::COLLECTIVE)) return true;
  // From sm_103 on, that of 64-bit floats is busy for 64 cycles.
  const bool slowDoubles =
      !program.target().timing().of(mercury::Mnemonic::DADD, {}).isTimed(true, target::RegisterFile::Gpr);
  if (slowDoubles && program[consumer].instruction.mods.has(mercury::Mod::F64)) return true;
  uint32_t elapsed = program[consumer - 1].cycles();
  for (uint32_t index = consumer - 1; index != 0 && (elapsed += program[index - 1].cycles()) <= kLongestBusy; --index) {
    const Step& earlier = program[index - 1];
    if (earlier.instruction.mnemonic == mercury::Mnemonic::BSSY) return true;
    if (earlier.timing.scoreboarded && program[consumer].timing.scoreboarded) return true;
  }
  return false;
}

}  // namespace

std::string OperandPair::name() const {
  static constexpr std::array<std::string_view, 5> kFiles = {"R", "UR", "P", "UP", "B"};
  return fmt::format("{} result {} ({}) to {} {} ({}), in {}", spelling(producer.mnemonic), producer.operand,
                     spelling(producer.port), spelling(consumer.mnemonic),
                     consumer.operand == kGuardOperand ? "guard" : fmt::format("source {}", consumer.operand),
                     spelling(consumer.port), kFiles.at(static_cast<size_t>(file)));
}

void OperandSurvey::add(const cubin::File& file) {
  for (const cubin::Kernel& kernel : file.kernels()) {
    Report ignored(kernel.name);
    const Program program(targetOf(file), codeOf(kernel), ignored);
    const target::Distances& table = program.target().timing().distances;
    std::vector<bool> explained(program.size());
    visitPairs(program, [&](const Pair& pair) {
      if (pair.distance <= table.between(pair.hazard, pair.first.file, pair.first.port, pair.second.port))
        explained[pair.secondStep] = true;
    });
    visitPairs(program, [&](const Pair& pair) {
      if (pair.hazard != target::Hazard::ReadAfterWrite ||
          (pair.acrossWait && !program[pair.firstStep].timing.keepsDistances))
        return;
      const OperandPlace producer = placeOf(program[pair.firstStep], pair.first);
      const OperandPlace consumer = placeOf(program[pair.secondStep], pair.second);
      const auto [place, added] = places_.try_emplace(
          {std::bit_cast<uint64_t>(producer), std::bit_cast<uint64_t>(consumer), static_cast<uint8_t>(pair.first.file)},
          pairs_.size());
      if (added) pairs_.push_back({producer, consumer, pair.first.file});
      const auto note = [&](Shortest& shortest) {
        if (pair.distance < shortest.cycles) {
          shortest = {pair.distance, 0,
                      fmt::format("{}, then {}, in {}", program.cite(pair.firstStep), program.cite(pair.secondStep),
                                  kernel.name)};
        }
        shortest.times += pair.distance == shortest.cycles ? 1 : 0;
      };
      OperandPair& seen = pairs_[place->second];
      note(pair.acrossJump ? seen.acrossJump : seen.straight);
      if (!pair.acrossJump && pair.secondStep == pair.firstStep + 1 && !explained[pair.secondStep] &&
          !hasOtherReason(program, pair.secondStep))
        note(seen.unexplained);
    });
  }
}

}  // namespace ptxng::check
