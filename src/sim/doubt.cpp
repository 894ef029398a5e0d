#include "sim/doubt.h"

namespace ptxng::sim {
namespace {

Doubt doubtFrom(const Fault& fault) { return {std::string(spelling(fault.kind)), fault.message}; }

}  // namespace

RunOptions plainRun(RunOptions options) {
  options.fixedSchedule = true;
  options.longTurns = false;
  options.findRaces = options.countsBlocks = false;
  return options;
}

RunOptions unkindRun(RunOptions options) {
  options.trace = nullptr;
  options.garbageSeed = options.seed + 1;
  options.moveStack = true;
  options.modelCycles = options.countsBlocks = false;
  return options;
}

std::optional<Doubt> findDoubt(const Program& program, const Launch& launch, RunOptions options, const Outcome& plain) {
  if (plain.fault) return doubtFrom(*plain.fault);
  options.trace = nullptr;
  const auto disagreement = [&](const Outcome& other) {
    return other.fault ? other.fault->message : findDifference(plain, other);
  };
  const Outcome unkind = program.run(launch, unkindRun(options));
  if (unkind.fault && unkind.fault->kind == FaultKind::DataRace) return doubtFrom(*unkind.fault);
  const std::optional<std::string> detail = disagreement(unkind);
  if (!detail) return std::nullopt;
  RunOptions variation = plainRun(options);
  variation.garbageSeed = options.seed + 1;
  if (disagreement(program.run(launch, variation))) return Doubt{"uninitialised state", *detail};
  variation.moveStack = true;
  return Doubt{disagreement(program.run(launch, variation)) ? "stack address" : "thread order", *detail};
}

}  // namespace ptxng::sim
