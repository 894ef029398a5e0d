// The checks that `checkCode` runs.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include "check/program.h"

namespace ptxng::check {

/// What each instruction must satisfy wherever it stands: control fields, reuse flags, alignment, register count.
void checkInstructions(const Program& program, const Options& options, Report& report);

/// Accesses at a fixed time must be far enough apart.
void checkDistances(const Program& program, const Options& options, Report& report);

/// Accesses at no fixed time must be waited for.
void checkScoreboards(const Program& program, const Options& options, Report& report);

/// LDGSTS must keep its distance from loads of shared memory.
void checkAsyncCopies(const Program& program, const Options& options, Report& report);

/// The registers of a warpgroup product must be left alone until its wait, and only those that a warp owns be named.
void checkWarpgroups(const Program& program, const Options& options, Report& report);

/// Uniform registers must be written only where the warp is together, or be read before any other part of it can run.
void checkUniformWrites(const Program& program, Report& report);

/// Each form and combination of modifiers must be one that ptxas was seen to emit.
void checkForms(const Program& program, Report& report);

/// Two accesses to one register, on some path.
struct Pair {
  target::Hazard hazard{};
  uint32_t firstStep = 0;
  uint32_t secondStep = 0;
  Access first;
  Access second;
  uint32_t distance = 0;
  /// What lies between them. Only `visitPairs` tells.
  bool acrossJump = false;
  bool acrossWait = false;
};

/// Calls `visit`, at least once, for each pair that is closer than the drain time.
void visitPairs(const Program& program, llvm::function_ref<void(const Pair&)> visit);

/// What the wait for one scoreboard does at an instruction, on the path where it does most.
enum class WaitUse : uint8_t {
  NothingInFlight,
  CoveredByAnother,  ///< The instruction's other waits prove as much.
  Early,             ///< It ends accesses that the instruction has no conflict with.
  Conflict,
};
WaitUse useOfWait(const Program& program, uint32_t index, uint32_t scoreboard);

/// Keeps a list of accesses in flight true across an edge: drops those that only other lanes made.
template <typename Entries>
void dropOtherLanes(Entries& entries, const Step& step, bool taken) {
  if (step.condition == kAlways || !step.decidedByGuard) return;
  const Condition others = taken ? opposite(step.condition) : step.condition;
  std::erase_if(entries, [others](const auto& entry) { return entry.condition == others; });
}

/// Keeps it true across a write: the old value of a predicate says nothing about its later readers.
template <typename Entries>
void forgetCondition(Entries& entries, const Access& write) {
  if (write.file != target::RegisterFile::Pred && write.file != target::RegisterFile::UPred) return;
  for (auto& entry : entries) {
    if (entry.condition / 2 == write.reg) entry.condition = kAlways;
  }
}

}  // namespace ptxng::check
