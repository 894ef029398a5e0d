// Arguments for a kernel of which only the parameters' sizes are known.
#pragma once

#include "sim/emulator.h"

namespace ptxng::sim {

inline constexpr uint32_t kMadeUpAttempts = 8;

struct MadeUpLaunch {
  Launch launch;
  EndlessMemory memory;
  Outcome outcome;  ///< Of `program`.
};

/// Each attempt has another block size, other integers or other memory. Trial runs of `program` tell which words are
/// pointers, counts and floats.
MadeUpLaunch makeUpLaunch(const Program& program, const KernelSignature& kernel, uint32_t attempt, RunOptions options);

}  // namespace ptxng::sim
