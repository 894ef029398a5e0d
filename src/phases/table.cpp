#include "phases/table.h"

#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <array>

#include "debug/marks.h"
#include "emit/older_chips.h"
#include "emit/passes.h"
#include "opt/fit_target.h"
#include "opt/passes.h"
#include "phases/run.h"
#include "regalloc/regalloc.h"
#include "sched/sched.h"
#include "scoreboard/scoreboard.h"
#include "warp/passes.h"
#include "warpgroup/passes.h"

namespace ptxng::phases {
namespace {

void settleInstructions(ori::Function& fn) {
  emit::fitAsyncInstructions(fn);
  debug::detachMarks(fn);
}

constexpr std::array<Phase, kPhaseCount> kPhases = {{
#define ROW(name, category, gate, status, required, run, role) \
  {#name, Category::category, Gate::gate, Status::status, required, run, role},
#define OPTIONAL(name, category, gate, run, role) ROW(name, category, gate, Active, false, run, role)
#define REQUIRED(name, category, gate, run, role) ROW(name, category, gate, Active, true, run, role)
#define SERVICE(name, category, gate, serve, role) \
  {#name, Category::category, Gate::gate, Status::Active, false, nullptr, role, serve},
#define HOOK(name, category, gate, role) ROW(name, category, gate, Hook, false, nullptr, role)
#define GRAPHICS(name, category, gate, role) ROW(name, category, gate, Graphics, false, nullptr, role)
#define PINNED(name, category, gate, run, role) \
  {#name, Category::category, Gate::gate, Status::Active, false, run, role, nullptr, true},
#include "phases/phases.def"
}};
static_assert(kPhases[kDispatchedCount].name == "DebuggerBreak" && kPhases.back().name == "NOP");

constexpr bool inOrder(std::initializer_list<std::string_view> names) {
  const Phase* next = kPhases.begin();
  for (const std::string_view name : names) next = std::ranges::find(next, kPhases.end(), name, &Phase::name);
  return next != kPhases.end();
}
static_assert(inOrder({"MidExpansion", "LateEnforceArgumentRestrictions", "ScheduleInstructions", "AllocateRegisters"}),
              "the scheduler and the allocator see only operands that the machine takes");
static_assert(inOrder({"ForwardProgress", "OriDoPredication", "OriPropagateVaryingSecond", "ConvertToUniformReg"}),
              "reconvergence is planned on the final flow graph, and uniform registers rely on it");
static_assert(inOrder({"PostExpansion", "PostSchedule", "PlaceBlocksInSourceOrder", "AdvancedScoreboardsAndOpexes"}),
              "stalls are exact only if no instruction is added or moved after them");

}  // namespace

bool Phase::runsAt(uint32_t optLevel) const {
  if (gate == Gate::OnlyO0) return optLevel == 0;
  return optLevel >= std::max(static_cast<uint32_t>(gate), isOptional() ? 1U : 0U);
}

bool Phase::onlyLooks() const { return serve != nullptr && category != Category::Optimization; }

bool Phase::isOptional() const {
  return status == Status::Active && !required && !pinned && !onlyLooks() && serve != applyRecipes;
}

std::span<const Phase, kPhaseCount> allPhases() { return kPhases; }

std::optional<size_t> findPhase(std::string_view name) {
  const auto* found = std::ranges::find_if(
      kPhases, [&](const Phase& phase) { return llvm::StringRef(phase.name).equals_insensitive(name); });
  return found == kPhases.end() ? std::nullopt : std::optional<size_t>(found - kPhases.begin());
}

}  // namespace ptxng::phases
