// Phis that say nothing new.
#include <algorithm>
#include <optional>

#include "opt/evaluate.h"
#include "opt/forwarding.h"
#include "opt/passes.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Operand;

constexpr uint32_t kMostPhiSweeps = 8;

/// Whether two phis of one block always agree. Around a loop it is enough that each adds the same to itself.
bool stayEqual(const ori::Function& fn, const Instr& a, const Instr& b) {
  return a.def().file == b.def().file && std::ranges::equal(a.uses(), b.uses(), [&](Operand x, Operand y) {
           if (x == y) return !x.isUndef();
           const Instr* first = fn.defOf(x);
           const Instr* second = fn.defOf(y);
           return first != nullptr && second != nullptr && isPlainAdd(*first) && isPlainAdd(*second) &&
                  first->use(0) == a.def() && second->use(0) == b.def() &&
                  std::ranges::equal(first->uses().subspan(1), second->uses().subspan(1));
         });
}

}  // namespace

/// Assumes that each phi has one source, and gives that up where two meet, so that cycles of phis fold as a whole.
void removeRedundantPhis(ori::Function& fn) {
  std::vector<const Instr*> phis;
  for (const ori::Block& block : fn.blocks) phis.insert(phis.end(), block.phis().begin(), block.phis().end());
  if (phis.empty()) return;
  IdMap<ori::ValueId, Operand> origins(fn.values.size());
  const auto originOf = [&](Operand source) {
    return source.isValue() && fn.defOf(source)->isPhi() ? origins[source.value()] : source;
  };
  bool changed = true;
  for (uint32_t sweep = 0; changed; ++sweep) {
    if (sweep == kMostPhiSweeps) return;
    changed = false;
    for (const Instr* phi : phis) {
      Operand& origin = origins[phi->def().value()];
      if (origin == phi->def()) continue;
      Operand only;
      for (const Operand source : phi->uses()) {
        const Operand one = source.isUndef() || source.isReg() ? phi->def() : originOf(source);
        if (!one.isUndef()) only = only.isUndef() || only == one ? one : phi->def();
        if (only == phi->def()) break;
      }
      changed |= std::exchange(origin, only) != only;
    }
  }
  Forwarding forwarding(fn);
  for (const Instr* phi : phis) {
    const Operand origin = origins[phi->def().value()];
    if (origin == phi->def() || origin.isUndef()) continue;
    forwarding.forward(phi->def(), origin);
    changed = true;
  }
  if (!changed) return;
  forwarding.applyEverywhere();
  foldConstantBranches(fn);
}

void mergeEqualPhis(ori::Function& fn) {
  constexpr size_t kMostCompared = 16;
  std::optional<Forwarding> forwarding;
  for (const ori::Block& block : fn.blocks) {
    const std::span<Instr* const> phis = block.phis();
    for (size_t index = 1; index < phis.size(); ++index) {
      const auto earlier = phis.first(index).last(std::min(index, kMostCompared));
      const auto twin =
          std::ranges::find_if(earlier, [&](const Instr* phi) { return stayEqual(fn, *phi, *phis[index]); });
      if (twin == earlier.end()) continue;
      if (!forwarding) forwarding.emplace(fn);
      forwarding->forward(phis[index]->def(), (*twin)->def());
    }
  }
  if (forwarding) forwarding->applyEverywhere();
  fn.chores.simplify |= forwarding.has_value();
}

}  // namespace ptxng::opt
