// A warp alone would take the sum of its stalls and waits. Other warps fill those, until a pipe is full.
#include "phases/estimate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "analysis/frequencies.h"
#include "sched/accesses.h"
#include "target/occupancy.h"

namespace ptxng::phases {
namespace {

constexpr double kHeaviestBlock = 1e12;
constexpr uint32_t kSchedulers = 4;
constexpr uint32_t kUsualThreads = 128;

/// A loop spans the laid-out blocks from its header to the last that branches back.
std::vector<double> weighBlocks(const ori::Function& fn) {
  std::vector<double> weights(fn.blocks.size());
  std::vector<std::pair<size_t, double>> open = {{fn.blocks.size(), 1}};
  for (size_t index = 0; index < weights.size(); ++index) {
    const ori::Block& block = fn.blocks[ori::BlockId(index)];
    if (block.cold) break;
    while (open.back().first <= index) open.pop_back();
    size_t end = 0;
    for (const ori::BlockId pred : block.preds)
      end = std::max<size_t>(end, fn.blocks[pred].cold ? 0 : pred.index() + 1);
    if (end > index)
      open.emplace_back(end, std::min(open.back().second * (block.trips != 0 ? block.trips : analysis::kUnknownTrips),
                                      kHeaviestBlock));
    weights[index] = open.back().second;
  }
  return weights;
}

double warpsPerScheduler(const ori::Function& fn) {
  const ori::Resources& resources = fn.resources;
  const uint32_t threads = resources.maxThreads[0] * resources.maxThreads[1] * resources.maxThreads[2];
  const target::Occupancy occupancy = target::occupancyOf(
      *fn.target,
      {threads != 0 ? threads : kUsualThreads, resources.registerCount, resources.sharedBytes, resources.barrierCount});
  return std::max(occupancy.warps, kSchedulers) / double{kSchedulers};
}

}  // namespace

double estimateCycles(const ori::Function& fn) {
  const std::vector<double> weights = weighBlocks(fn);
  std::array<double, static_cast<size_t>(target::Pipe::Count)> busy{};
  std::array<uint64_t, mercury::Control::kNoScoreboard + 1> arrivals{};
  double issued = 0;
  double alone = 0;
  uint64_t now = 0;
  for (size_t index = 0; index < weights.size(); ++index) {
    const uint64_t start = now;
    for (const ori::Instr* instr : fn.blocks[ori::BlockId(index)].instrs) {
      const target::Timing timing = sched::timingOf(fn.target->timing(), *instr);
      const mercury::Control control = instr->control;
      for (uint32_t board = 0; board < target::kScoreboardCount; ++board) {
        if ((control.waitMask >> board & 1) != 0) now = std::max(now, arrivals[board]);
      }
      arrivals[control.writeScoreboard] = std::max(arrivals[control.writeScoreboard], now + timing.expectedLatency);
      now += std::max<uint32_t>(control.stall, 1);
      issued += weights[index];
      if (timing.pipe != target::Pipe::None)
        busy[static_cast<size_t>(timing.pipe)] += weights[index] * timing.issueCycles;
    }
    alone += weights[index] * static_cast<double>(now - start);
  }
  // A launch may have anything from one warp to all that fit.
  return std::max(issued, std::ranges::max(busy)) + alone / std::sqrt(warpsPerScheduler(fn));
}

}  // namespace ptxng::phases
