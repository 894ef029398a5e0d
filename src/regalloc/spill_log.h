// What the spiller decided, for --explain.
#pragma once

#include <vector>

#include "ori/function.h"

namespace ptxng::regalloc {

struct SpillEvent {
  ori::ValueId value;
  uint32_t line = 0;
  /// What brings the value back at `line`. Null if it leaves its register there.
  const ori::Instr* reload = nullptr;
};

using SpillLog = std::vector<SpillEvent>;

/// As `allocateRegisters`. Unless it is null, `log` gets the events of the spilling that was kept.
void allocateAndLog(ori::Function& fn, SpillLog* log);

}  // namespace ptxng::regalloc
