#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <bit>

#include "opt/passes.h"
#include "ori/builder.h"
#include "ori/handles.h"
#include "ori/slot_map.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Opcode;
using ori::Operand;

/// The machine can send these instructions' predicate results to PT.
bool hasOptionalPredicates(Opcode opcode) {
  return opcode == Opcode::IADD3 || opcode == Opcode::LEA || opcode == Opcode::LOP3 || opcode == Opcode::SHFL;
}

class DeadCode {
 public:
  explicit DeadCode(ori::Function& fn) : fn_(fn), states_(fn.values.size()) {}

  /// One walk backwards settles all but what is read only around a loop.
  void run() {
    for (size_t index = fn_.blocks.size(); index-- > 0;) {
      const ori::BlockId block(index);
      for (Instr*& instr : llvm::reverse(fn_.blocks[block].instrs)) {
        if (visit(*instr)) continue;
        if (doubtful_.empty() || doubtful_.back().first != block) doubtful_.emplace_back(block, places_.size());
        places_.push_back(&instr);
      }
    }
    while (!revived_.empty()) markInputs(*revived_.pop_back_val());

    for (const auto& [block, first] : llvm::reverse(doubtful_)) {
      bool removes = false;
      for (; places_.size() > first; places_.pop_back()) {
        Instr*& instr = *places_.back();
        if (std::ranges::none_of(instr->defs(), [&](Operand def) { return isLive(def); }) &&
            !effectsOf(*instr).observable()) {
          instr = nullptr;
          removes = true;
        } else if (instr->defCount > 1 && instr->tiedCount == 0) {
          dropDeadResults(*instr);
        }
      }
      if (removes) std::erase(fn_.blocks[block].instrs, nullptr);
    }
  }

 private:
  /// `Passed` is unread when the walk came by its instruction. After the store of a byte, the compiler would have to
  /// load all else again.
  enum class State : uint16_t { Unread, Live, Passed };

  bool isRead(Operand def) const { return def.isValue() && states_[def.value()] == State::Live; }
  bool isLive(Operand def) const { return isRead(def) || def.isReg(); }

  /// Returns whether the instruction surely stays as it is.
  bool visit(const Instr& instr) {
    const size_t count = instr.defCount;
    bool stays = count == 0 ? traits(instr.opcode).effects.observable()
                            : isRead(instr.def()) && (count == 1 || (count == 2 && isRead(instr.def(1))));
    if (!stays) {
      const size_t liveDefs = std::ranges::count_if(instr.defs(), [&](Operand def) { return isRead(def); });
      if (liveDefs == 0 && !(count > 0 && instr.def().isReg()) && !effectsOf(instr).observable()) {
        setResults(states_, instr, State::Passed);
        states_.spare() = State::Live;
        return false;
      }
      stays = liveDefs == count;
    }
    markInputs(instr);
    return stays;
  }

  [[gnu::always_inline]] void markInputs(const Instr& instr) {
    forEachInput(instr, [&](const Operand& input) {
      if (std::exchange(states_[input], State::Live) == State::Passed) revive(input);
    });
  }

  [[gnu::noinline]] void revive(Operand input) { revived_.push_back(fn_.defOf(input)); }

  /// Takes the channels that nothing reads out of a fetch's mask. One must stay.
  void dropDeadChannels(Instr& instr) {
    const std::span<const Operand> far = instr.defs().first(instr.def().width);
    const std::span<const Operand> near = instr.defs().subspan(far.size(), instr.def(far.size()).width);
    const ori::Vec predicates(instr.defs().subspan(far.size() + near.size()));
    uint32_t& mask = channelMaskOf(instr).bits;
    std::array<ori::Vec, 2> kept;
    uint32_t rest = mask;
    for (size_t index = 0; rest != 0; ++index) {
      const uint32_t channel = rest & -rest;
      rest ^= channel;
      const Operand value = index < 2 ? near[index] : far[index - 2];
      if (isLive(value) || mask == channel) {
        kept[kept[0].size() < 2 ? 0 : 1].push(value);
      } else {
        mask ^= channel;
      }
    }
    if (kept[1].size() == 0) kept[1] = ori::kZero;
    fn_.reshape(instr, kept[0].size() + kept[1].size() + predicates.size(), instr.useCount, 0);
    Operand* slot = instr.slots;
    for (const ori::Vec& run : {kept[1], kept[0]}) {
      for (size_t word = 0; word < run.size(); ++word, ++slot) {
        *slot = run[word];
        slot->width = word == 0 ? run.size() : 0;
      }
    }
    std::ranges::copy(predicates, slot);
  }

  void dropDeadResults(Instr& instr) {
    if (isFetch(instr.opcode) && instr.isStaged()) return dropDeadChannels(instr);
    const bool lastIsDead = !isLive(instr.def(instr.defCount - 1));
    if (lastIsDead && hasOptionalPredicates(instr.opcode) && isPredicate(instr.def(instr.defCount - 1).file)) {
      fn_.reshape(instr, instr.defCount - 1, instr.useCount, 0);
    } else if (instr.is(Opcode::LOP3) && !isLive(instr.def())) {
      instr.def() = ori::kZero;
    } else if (lastIsDead && instr.is(Opcode::IMAD_WIDE) && instr.defCount == 2 && instr.useCount == 4) {
      fn_.reshape(instr, 1, 3, 0);
      fn_.setOpcode(instr, Opcode::IMAD);
      instr.mods = {};
      instr.def().width = instr.use(2).width = 1;
      // It may now be a shift.
      fn_.chores.simplify |= instr.use(1).isImm() && std::has_single_bit(instr.use(1).bits) && instr.use(2).is(0);
    } else if (lastIsDead && instr.is(Opcode::LDC)) {
      fn_.reshape(instr, 1, instr.useCount, 0);
      instr.mods = {};
      instr.def().width = 1;
    }
  }

  ori::Function& fn_;
  ori::SlotMap<State> states_;
  /// Where the instructions are that have a result which nothing was yet seen to read, and each block's first of them.
  llvm::SmallVector<Instr**, 512> places_;
  llvm::SmallVector<std::pair<ori::BlockId, size_t>, 128> doubtful_;
  llvm::SmallVector<const Instr*> revived_;
};

}  // namespace

void removeDeadCode(ori::Function& fn) {
  DeadCode(fn).run();
  fn.chores.deadCode = false;
  fn.keptLiveness.reset();
}

void removeDeadCodeAgain(ori::Function& fn) {
  if (fn.chores.deadCode) removeDeadCode(fn);
}

}  // namespace ptxng::opt
