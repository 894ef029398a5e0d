#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <random>

#include "phases/recipe.h"

namespace ptxng::phases {
namespace {

class RecipeDrawer {
 public:
  explicit RecipeDrawer(uint64_t seed) : random_(seed) {
    for (size_t index = 0; index < kPhaseCount; ++index) {
      if (allPhases()[index].isOptional()) optional_.push_back(index);
    }
  }

  /// The standard fixes the engine's numbers, but not those of its distributions.
  size_t below(size_t count) { return random_() % count; }

  std::string drawStatement() {
    const size_t index = optional_[below(optional_.size())];
    const std::string_view name = allPhases()[index].name;
    const std::optional<Window> window = windowOf(index);
    const size_t kind = below(10);
    if (kind < 2) return "knob " + ori::drawKnobAssignment(random_());
    if (kind < 4 || !window) return fmt::format("disable {}", name);
    if (kind < 5) return fmt::format("repeat {} {}", name, 2 + below(2));
    const size_t place = window->after + below(std::min(window->before, kDispatchedCount) - window->after);
    if (kind < 6) return fmt::format("cpy{}", place + 1);
    return fmt::format("{} {} after {}", kind < 8 ? "insert" : "move", name, allPhases()[place].name);
  }

 private:
  std::mt19937_64 random_;
  std::vector<size_t> optional_;
};

}  // namespace

void applyRandomRecipe(uint64_t seed, std::string_view function, Plan& plan) {
  constexpr size_t kMostStatements = 40;
  RecipeDrawer drawer(seed ^ llvm::xxh3_64bits(llvm::StringRef(function)));
  for (size_t left = 1 + drawer.below(kMostStatements); left > 0; --left) {
    const std::string text = drawer.drawStatement();
    Order before = plan.order;
    try {
      obey(splitStatements(text, "--random-recipe").front(), plan);
    } catch (const CompileError&) {
      // An earlier statement has moved the place that this one names.
      plan.order = std::move(before);
    }
  }
}

}  // namespace ptxng::phases
