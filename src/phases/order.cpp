#include "phases/order.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <array>

#include "opt/passes.h"

namespace ptxng::phases {
namespace {

constexpr std::string_view kRecipes = "ApplyNvOptRecipes";
constexpr std::string_view kLastExpansion = "LateExpansion";
constexpr std::string_view kPredication = "OriDoPredication";
constexpr std::string_view kReconvergence = "OriPropagateVaryingSecond";
constexpr std::string_view kUniforms = "ConvertToUniformReg";

struct WideWindow {
  void (*run)(ori::Function&);
  std::string_view after;
  std::string_view before;
};

/// Before reconvergence the flow graph may change and no value is in a uniform register. Before predication hardly any
/// instruction has a guard. A row whose own place is outside its function's window gets the default one.
constexpr auto kWideWindows = std::to_array<WideWindow>({
    {opt::removeDeadCode, kRecipes, "OriPropagateGmma"},
    {opt::removeDeadCodeAgain, kRecipes, "OriPropagateGmma"},
    {opt::forwardCopies, kRecipes, kReconvergence},
    {opt::simplify, kRecipes, kReconvergence},
    {opt::simplifyAgain, kRecipes, kReconvergence},
    {opt::simplifyBranches, kRecipes, kReconvergence},
    {opt::numberValues, kRecipes, kReconvergence},
    {opt::hoistInvariants, kRecipes, kReconvergence},
    {opt::foldAddresses, kRecipes, kPredication},
    {opt::selectInstructions, kRecipes, kPredication},
    {opt::unrollLoops, kRecipes, kLastExpansion},
    {opt::predicateBranches, "MidExpansion", kReconvergence},
});

bool isFixed(const Phase& phase) {
  return phase.required || &phase == allPhases().data() || phase.name == kRecipes || phase.name == kUniforms;
}

/// It changes what the later phases may assume.
bool isLandmark(const Phase& phase) { return isFixed(phase) || phase.name == kPredication; }

size_t indexOf(std::string_view name) {
  return std::ranges::find(allPhases(), name, &Phase::name) - allPhases().begin();
}

}  // namespace

Order defaultOrder() {
  Order order(kDispatchedCount);
  for (size_t index = 0; index < order.size(); ++index) order[index].phase = static_cast<uint8_t>(index);
  return order;
}

std::optional<Window> windowOf(size_t index) {
  const Phase& phase = allPhases()[index];
  if (isFixed(phase)) return std::nullopt;
  if (phase.printsFinishedCode()) return Window{indexOf("MercGenerateSassUCode"), kPhaseCount};
  if (phase.onlyLooks() || index >= kDispatchedCount) return Window{indexOf(kRecipes), kPhaseCount};
  if (const auto* wide = std::ranges::find(kWideWindows, phase.run, &WideWindow::run); wide != kWideWindows.end()) {
    const Window window = {indexOf(wide->after), indexOf(wide->before)};
    if (window.after < index && index < window.before) return window;
  }
  Window window = {index - 1, index + 1};
  while (!isLandmark(allPhases()[window.after])) --window.after;
  while (window.before < kPhaseCount && !isLandmark(allPhases()[window.before])) ++window.before;
  return window;
}

std::optional<std::string> findUnsoundStep(const Order& order) {
  std::array<size_t, kPhaseCount + 1> first{};
  first.fill(order.size());
  for (size_t at = order.size(); at-- > 0;) first[order[at].phase] = at;
  for (const auto [at, step] : llvm::enumerate(order)) {
    const Phase& phase = allPhases()[step.phase];
    if (step.disabled || (!step.inserted && phase.status != Status::Active)) continue;
    const std::optional<Window> window = windowOf(step.phase);
    if (!window || (first[window->after] < at && at < first[window->before])) continue;
    const bool early = at < first[window->after];
    return fmt::format("Unsafe order: {} must run {} {}", phase.name, early ? "after" : "before",
                       allPhases()[early ? window->after : window->before].name);
  }
  return std::nullopt;
}

}  // namespace ptxng::phases
