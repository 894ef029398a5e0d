#include "regalloc/regalloc.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "regalloc/prepare.h"
#include "regalloc/rewrite.h"
#include "regalloc/snapshot.h"
#include "regalloc/spill.h"
#include "support/diagnostics.h"

namespace ptxng::regalloc {
namespace {

using ori::RegFile;

/// After so many rounds of spilling, an unfinished warpgroup product gives up its registers, at the price of a wait.
constexpr uint32_t kOverlappingRounds = 4;

/// Assigns registers and writes them in, unless a file runs out. Returns by how many registers each one does.
PerFile<uint32_t> tryToAllocate(ori::Function& fn, const analysis::Loops& loops, bool overlapProducts = true) {
  Webs webs(fn, loops);
  if (fn.mayContain(ori::Opcode::GMMA)) webs.pinProducts(fn, overlapProducts && fn.options.optLevel > 0);
  const Assignment assignment = assignRegisters(fn, loops, webs);
  PerFile<uint32_t> excess;
  for (const RegFile file : {RegFile::Gpr, RegFile::Pred, RegFile::UGpr, RegFile::UPred}) {
    excess[file] = assignment[file].count - std::min(assignment[file].count, registersAvailable(fn, file));
    if (isUniform(file) && excess[file] > 0) throw CompileError(0, "Internal error: too many uniform values are live");
  }
  if (excess[RegFile::Gpr] + excess[RegFile::Pred] == 0) writeRegisters(fn, loops, webs, assignment);
  return excess;
}

/// Spills to budgets that start at the size of each file, and fall for as long as the result cannot be packed.
void allocateWithSpills(ori::Function& fn, PerFile<uint32_t> excess, SpillLog* log) {
  isolateJoinEdges(fn);
  const analysis::Dominators dominators(fn);
  const analysis::Loops loops(fn, dominators);
  const Snapshot unspilled(fn);
  PerFile<uint32_t> budgets;
  PerFile<uint32_t> failures;
  // Each round starts from the same code, unless it spills other predicates.
  PerFile<std::optional<NextUses>> uses;
  while (fn.stage != ori::Stage::Allocated) {
    unspilled.restore(fn);
    if (log != nullptr) log->clear();
    for (const RegFile file : {RegFile::Pred, RegFile::Gpr}) {
      if (excess[file] > 0) {
        if (failures[file] == 0) {
          budgets[file] = registersAvailable(fn, file) - (file == RegFile::Gpr ? 1 : 0);
        } else if (budgets[file] == 0) {
          // XLA looks for the first two words.
          throw CompileError(0, fmt::format("Insufficient registers ({}) to compile an instruction in function {}",
                                            fn.resources.registerLimit, fn.name));
        } else {
          // The step doubles, so that few rounds reach a budget of 0, which always fits.
          budgets[file] -= std::min(budgets[file], std::max(excess[file], (1U << failures[file]) / 4));
        }
        ++failures[file];
        if (file == RegFile::Pred) uses[RegFile::Gpr].reset();
      }
      if (failures[file] == 0) continue;
      if (!uses[file]) uses[file].emplace(fn, loops, file);
      spill(fn, dominators, loops, file, budgets[file], *uses[file], log, failures[file] > 1);
    }
    excess = tryToAllocate(fn, loops, failures[RegFile::Gpr] <= kOverlappingRounds);
  }
}

}  // namespace

void allocateRegisters(ori::Function& fn) { allocateAndLog(fn, nullptr); }

void allocateAndLog(ori::Function& fn, SpillLog* log) {
  const analysis::Dominators dominators(fn);
  gatherUniformRuns(fn, dominators);
  const PerFile<uint32_t> excess = tryToAllocate(fn, analysis::Loops(fn, dominators));
  if (fn.stage != ori::Stage::Allocated) allocateWithSpills(fn, excess, log);
}

}  // namespace ptxng::regalloc
