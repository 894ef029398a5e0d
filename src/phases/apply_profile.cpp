#include "phases/apply_profile.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "analysis/frequencies.h"
#include "analysis/loops.h"

namespace ptxng::phases {
namespace {

using ori::BlockId;

/// A block is rare if its loop, or its function, runs more than this many times for each of its own runs.
constexpr double kRareRatio = 50;

/// The profiled code may have computed a pure instruction elsewhere, so those count only for want of others.
std::optional<double> measuredRuns(const ori::Function& fn, const ori::Block& block,
                                   const profile::KernelCounts& counts, bool heads = false) {
  llvm::SmallVector<uint64_t, 32> movable;
  llvm::SmallVector<uint64_t, 32> fixed;
  for (const ori::Instr* instr : llvm::drop_end(block.instrs)) {
    const profile::LineCount* count = instr->isPhi() ? nullptr : counts.find(fn.ptxLine(instr->line));
    if (count != nullptr) (effectsOf(*instr).pure() ? movable : fixed).push_back(count->runs);
  }
  auto& votes = fixed.empty() ? movable : fixed;
  if (votes.empty()) return std::nullopt;
  // In a loop that was unrolled, the counter's lines ran less often than the others.
  const size_t rank = heads ? votes.size() - 1 : votes.size() / 2;
  std::ranges::nth_element(votes, votes.begin() + rank);
  return static_cast<double>(votes[rank]);
}

}  // namespace

void applyProfile(ori::Function& fn, const profile::KernelCounts& counts) {
  constexpr BlockId kEntry(0);
  const double entries =
      fn.isKernel ? static_cast<double>(counts.warps) : measuredRuns(fn, fn.blocks[kEntry], counts).value_or(0);
  if (entries == 0) return;
  const analysis::Dominators dominators(fn);
  const analysis::Loops loops(fn, dominators);
  IdMap<BlockId, double> runs(fn.blocks.size());
  runs[kEntry] = entries;
  const auto runsAround = [&](BlockId id) {
    return loops.depth(id) > 0 && !loops.isHeader(id) ? runs[loops.innermost(id)] : entries;
  };
  double work = entries * static_cast<double>(fn.blocks[kEntry].instrs.size());
  for (size_t index = 1; index < fn.blocks.size(); ++index) {
    const BlockId id(index);
    ori::Block& block = fn.blocks[id];
    double arrivals = 0;
    for (const BlockId pred : block.preds) arrivals += pred < id ? runs[pred] : 0;
    const bool heads = std::ranges::any_of(block.preds, [&](BlockId pred) { return pred >= id; });
    const std::optional<double> measured = measuredRuns(fn, block, counts, heads);
    if (heads) {
      if (const BlockId parent = dominators.parent(id); loops.depth(parent) >= loops.depth(id))
        arrivals =
            std::min(arrivals, loops.isHeader(id) && loops.enclosing(id).valid() ? runs[loops.enclosing(id)] : entries);
      runs[id] = measured.value_or(analysis::kUnknownTrips * arrivals);
      if (measured && arrivals > 0)
        block.trips = static_cast<uint16_t>(std::clamp<double>(std::round(runs[id] / arrivals), 1, UINT16_MAX));
    } else {
      runs[id] = std::min(measured.value_or(block.cold ? 0 : arrivals), arrivals);
      if (!loops.hasIrreducibleCycle()) runs[id] = std::min(runs[id], runsAround(id));
    }
    work += runs[id] * static_cast<double>(block.instrs.size());
  }
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId id(index);
    ori::Block& block = fn.blocks[id];
    block.runs =
        static_cast<uint32_t>(std::clamp<double>(analysis::kEntryRuns * runs[id] / entries, 1, analysis::kMostRuns));
    // Where most warps leave at once, the rest may still do most of the work.
    block.cold |= kRareRatio * runs[id] < std::max(runsAround(id), entries) &&
                  kRareRatio * runs[id] * static_cast<double>(block.instrs.size()) < work;
  }
}

}  // namespace ptxng::phases
