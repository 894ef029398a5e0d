#include "opt/slice.h"

#include <llvm/ADT/STLExtras.h>
#include <algorithm>

namespace ptxng::opt {

Slicer::Slicer(const ori::Function& fn, const ori::Block& block) : fn_(fn) {
  for (const auto [place, instr] : llvm::enumerate(block.instrs)) places_[instr] = place;
}

std::optional<Slicer::Slice> Slicer::feeding(std::span<const ori::Operand> operands) const {
  constexpr size_t kLongestSlice = 24;
  Slice slice;
  const auto add = [&](std::span<const ori::Operand> inputs) {
    for (const ori::Operand input : inputs) {
      ori::Instr* def = fn_.defOf(input);
      if (def != nullptr && places_.contains(def) && !llvm::is_contained(slice, def)) slice.push_back(def);
    }
  };
  add(operands);
  // NOLINTNEXTLINE(modernize-loop-convert): it grows
  for (size_t next = 0; next < slice.size(); ++next) {
    const ori::Effects effects = effectsOf(*slice[next]);
    if (slice.size() > kLongestSlice || !effects.pure() || effects.mayFault) return std::nullopt;
    if (!slice[next]->isPhi()) add(slice[next]->inputs());
  }
  std::ranges::sort(slice, {}, [&](const ori::Instr* instr) { return places_.lookup(instr); });
  return slice;
}

}  // namespace ptxng::opt
