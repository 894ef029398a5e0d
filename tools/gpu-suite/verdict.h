// Compares what our cubin leaves on a device with what that of ptxas leaves there, and with the emulator.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "sim/emulator.h"

namespace ptxng::gpu {

enum class Verdict : uint8_t {
  Same,
  Inconclusive,
  DiffersFromPtxas,
  DiffersFromEmulator,
  Fault,
  Hang,
  BothFail,
  NotRun
};

inline constexpr std::array<std::string_view, 8> kVerdictNames = {
    "same", "inconclusive", "differs from ptxas", "differs from emulator", "fault", "hang", "both fail", "not run"};

constexpr bool isFinding(Verdict verdict) { return verdict > Verdict::Inconclusive && verdict < Verdict::NotRun; }

struct Ruling {
  Verdict verdict = Verdict::NotRun;
  std::string detail;
  bool againstPtxas = false;  ///< Whether ptxas's cubin gave a result to compare with.
};

/// A cubin, and what it did on the device.
struct Witness {
  const sim::Program& program;
  sim::Outcome onDevice;
};

/// At least one of them is a fault.
Ruling ruleOnFaults(const std::optional<sim::Fault>& ours, const std::optional<sim::Fault>& theirs);

Ruling rule(const sim::Launch& launch, const Witness& ours, const std::optional<Witness>& reference);

/// One run on the emulator, of which only what a GPU would give back is kept.
sim::Outcome emulate(const sim::Program& program, const sim::Launch& launch, sim::RunOptions options);

}  // namespace ptxng::gpu
