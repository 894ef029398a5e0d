#include "verdict.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "sim/gpu.h"

namespace ptxng::gpu {
namespace {

using sim::Outcome;
using sim::RunOptions;

constexpr uint64_t kFurtherOrders = 4;

/// Makes `expected` agree with `actual` in each element in which `one` and `other` disagree.
void excuse(Outcome& expected, Outcome actual, Outcome one, Outcome other) {
  if (one.fault || other.fault) return;
  for (auto [target, source, a, b] :
       llvm::zip_equal(sim::resultBuffers(expected.arguments), sim::resultBuffers(actual.arguments),
                       sim::resultBuffers(one.arguments), sim::resultBuffers(other.arguments))) {
    const size_t size = sim::byteSize(target->type);
    for (size_t at = 0; at + size <= target->bytes.size(); at += size) {
      if (!std::equal(&a->bytes[at], &a->bytes[at] + size, &b->bytes[at]))
        std::copy_n(&source->bytes[at], size, &target->bytes[at]);
    }
  }
}

/// Whether the result depends on the order of threads or on what was never written.
bool isUnstable(const sim::Program& program, const sim::Launch& launch, const Outcome& plain) {
  for (uint64_t seed = 1; seed <= kFurtherOrders; ++seed) {
    const Outcome other = emulate(
        program, launch, {.seed = seed, .longTurns = seed % 2 == 0, .garbageSeed = seed + 1, .moveStack = true});
    if (!other.fault && sim::findDifference(plain, other)) return true;
  }
  return false;
}

Ruling compare(const sim::Launch& launch, const Witness& ours, const Witness* reference) {
  const RunOptions plain = {.fixedSchedule = true};
  const Outcome emulated = emulate(ours.program, launch, plain);
  if (emulated.fault) return {Verdict::DiffersFromEmulator, "only the emulator faults: " + emulated.fault->message};
  const bool likePtxas = reference == nullptr || !sim::findDifference(ours.onDevice, reference->onDevice);
  if (likePtxas && !sim::findDifference(ours.onDevice, emulated)) return {Verdict::Same};

  // Only the reference can show that the launch is at fault: if ours alone is unstable, ours is wrong.
  const sim::Program& authority = reference != nullptr ? reference->program : ours.program;
  const Outcome emulatedReference = reference != nullptr ? emulate(authority, launch, plain) : emulated;
  if (!emulatedReference.fault && isUnstable(authority, launch, emulatedReference))
    return {Verdict::Inconclusive, "on the emulator, the result depends on thread order or on unwritten state"};
  if (!likePtxas) {
    // The tests that were packed have accepted what differs on the emulator too: undefined results, and faults of
    // ptxas.
    Outcome expected = reference->onDevice;
    excuse(expected, ours.onDevice, emulated, emulatedReference);
    if (auto difference = sim::findDifference(ours.onDevice, expected)) return {Verdict::DiffersFromPtxas, *difference};
  }
  Outcome expected = emulated;
  for (const sim::MufuMode mode : {sim::MufuMode::Low, sim::MufuMode::High, sim::MufuMode::Mixed})
    excuse(expected, ours.onDevice, emulated, emulate(ours.program, launch, {.fixedSchedule = true, .mufu = mode}));
  if (auto difference = sim::findDifference(ours.onDevice, expected))
    return {Verdict::DiffersFromEmulator, *difference};
  return {Verdict::Same};
}

}  // namespace

Outcome emulate(const sim::Program& program, const sim::Launch& launch, RunOptions options) {
  options.modelCycles = false;
  Outcome full = program.run(launch, options);
  Outcome outcome = {.fault = std::move(full.fault), .arguments = launch.arguments};
  if (outcome.fault) return outcome;
  for (auto [to, from] : llvm::zip_equal(sim::resultBuffers(outcome.arguments), sim::resultBuffers(full.arguments)))
    to->bytes = std::move(from->bytes);
  return outcome;
}

Ruling ruleOnFaults(const std::optional<sim::Fault>& ours, const std::optional<sim::Fault>& theirs) {
  const std::string ofPtxas = theirs ? "ptxas's fails: " + theirs->message : "";
  if (!ours) return {Verdict::Inconclusive, ofPtxas};
  if (theirs) return {Verdict::BothFail, ours->message + "; " + ofPtxas};
  return {ours->kind == sim::FaultKind::StepBudget ? Verdict::Hang : Verdict::Fault, ours->message};
}

Ruling rule(const sim::Launch& launch, const Witness& ours, const std::optional<Witness>& reference) {
  const std::optional<sim::Fault> theirFault = reference ? reference->onDevice.fault : std::nullopt;
  if (ours.onDevice.fault) return ruleOnFaults(ours.onDevice.fault, theirFault);
  const Witness* usable = reference && !theirFault ? &*reference : nullptr;
  Ruling ruling = compare(launch, ours, usable);
  ruling.againstPtxas = usable != nullptr;
  if (theirFault && ruling.detail.empty()) ruling.detail = ruleOnFaults(std::nullopt, theirFault).detail;
  return ruling;
}

}  // namespace ptxng::gpu
