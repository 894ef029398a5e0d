// One function on its way through the phases, and the phases that need more than the function.
#pragma once

#include "phases/manager.h"

namespace ptxng::phases {

struct Run {
  ori::Function& fn;
  const Options& options;
  Report& report;
  Plan plan;
  /// Assignments of knobs that the search tries. They come after the recipe's.
  std::span<const std::string_view> trial;
  bool asked = false;         ///< The user inserted the current step, or named it in --dump-after.
  std::string_view previous;  ///< The last step that could change the code.
};

void applyRecipes(Run& run);
void useProfile(Run& run);
void validate(Run& run);
void reportSize(Run& run);
void reportPressure(Run& run);
void reportRegisters(Run& run);
void reportMemory(Run& run);
void dumpSass(Run& run);
void dumpWords(Run& run);
void breakForDebugger(Run& run);

/// Throws CompileError, which blames the previous step.
void verifyIr(const Run& run);

/// The finished code, an instruction a line.
std::string printSass(const ori::Function& fn);

size_t instructionCount(const ori::Function& fn);

/// Takes `fn` from lowered Ori to `fn.code`, and returns the knobs that it ran with.
ori::Knobs runPhases(ori::Function& fn, const Options& options, std::span<const std::string_view> trial,
                     Report& report);

}  // namespace ptxng::phases
