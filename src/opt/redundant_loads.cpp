#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "opt/accesses.h"
#include "opt/forwarding.h"
#include "opt/passes.h"

namespace ptxng::opt {
namespace {

using ori::Instr;

/// What is remembered holds a register, and each access is compared with all of it.
constexpr size_t kRememberedAccesses = 16;

class LoadSharer {
 public:
  explicit LoadSharer(ori::Function& fn) : fn_(fn), forwarding_(fn) {}

  void run() {
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      ori::Block& block = fn_.blocks[ori::BlockId(index)];
      if (block.preds.size() != 1 || block.preds.front().index() + 1 != index) known_.clear();
      std::erase_if(block.instrs, [&](Instr* instr) {
        if (changed_) forwarding_.apply(*instr);
        return instr != block.instrs.back() && isRedundant(*instr);
      });
    }
    if (changed_) forwarding_.applyToPhis();
    fn_.chores.simplify |= changed_;
  }

 private:
  bool isRedundant(Instr& instr) {
    const ori::Effects effects = effectsOf(instr);
    if (effects.pure()) return false;
    const std::optional<PlainAccess> access = asPlainAccess(instr);
    if (!access) {
      if (isSynchronisationPoint(effects) || effects.writes != ori::kNoMemory) known_.clear();
      return false;
    }
    if (access->stores) {
      llvm::erase_if(known_, [&](const PlainAccess& old) { return old.mayOverlap(*access); });
      // Old code reads back its store to shared memory to see which lane won.
      if (access->space != ori::kLocal || access->bytes < sizeof(uint32_t)) return false;
    } else if (const auto* old = llvm::find_if(known_, [&](const PlainAccess& one) { return holds(one, *access); });
               old != known_.end()) {
      const std::span<const ori::Operand> words =
          old->data().subspan((access->begin() - old->begin()) / sizeof(uint32_t));
      for (const auto [def, word] : llvm::zip(instr.defs(), words)) forwarding_.forward(def, word.plain());
      return changed_ = true;
    }
    if (!std::ranges::all_of(access->data(),
                             [](ori::Operand slot) { return slot.isValue() || (slot.isImm() && slot.bits != 0); }))
      return false;
    if (known_.size() == kRememberedAccesses) known_.erase(known_.begin());
    known_.push_back(*access);
    return false;
  }

  static bool holds(const PlainAccess& old, const PlainAccess& load) {
    if (!old.hasBaseOf(load)) return false;
    if (std::min(old.bytes, load.bytes) < sizeof(uint32_t))
      return old.begin() == load.begin() && old.instr->mods == load.instr->mods;
    return old.begin() <= load.begin() && load.end() <= old.end() &&
           (load.begin() - old.begin()) % sizeof(uint32_t) == 0;
  }

  ori::Function& fn_;
  Forwarding forwarding_;
  llvm::SmallVector<PlainAccess, kRememberedAccesses> known_;
  bool changed_ = false;
};

}  // namespace

void shareLoads(ori::Function& fn) { LoadSharer(fn).run(); }

}  // namespace ptxng::opt
