#include "sched/list_scheduler.h"
#include "sched/sched.h"

namespace ptxng::sched {
namespace {

/// The first scheduler made the long moves; this one fills short gaps.
constexpr uint32_t kAllocatedWindow = 24;

struct NoLimits {
  static bool admit(uint32_t /*node*/, uint32_t /*oldest*/) { return true; }
  static bool released(uint32_t /*node*/, uint32_t /*oldest*/) { return true; }
};

}  // namespace

void scheduleAfterAllocation(ori::Function& fn) {
  DependenceGraph graph(fn);
  ListScheduler scheduler;
  NoLimits limits;
  RegionFinder finder;
  for (ori::Block& block : fn.blocks) {
    for (const Region& region : finder.split(block)) {
      graph.build(region);
      scheduler.run(graph, region.instrs, kAllocatedWindow, limits);
    }
  }
}

}  // namespace ptxng::sched
