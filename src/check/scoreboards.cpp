// Follows each access that happens at no fixed time until a wait proves that it is over.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#include "check/checks.h"
#include "check/flow.h"

namespace ptxng::check {
namespace {

using mercury::Mnemonic;
using target::Queue;

struct PendingAccess {
  uint16_t reg = 0;
  bool write = false;
  bool byStore = false;
  Queue queue = Queue::None;
  /// ptxas relies on the order of a queue within a block only, and so no code may further.
  bool inBlock = true;
  bool tracked = false;  ///< It has a scoreboard of its own.
  Condition condition = kAlways;
  /// The scoreboards whose fall to zero proves that the access is over.
  uint8_t scoreboards = 0;
  /// For each of them, how many of its counts cannot fall before that.
  std::array<uint8_t, target::kScoreboardCount> counts{};
  uint32_t step = 0;

  auto key() const { return std::tuple(reg, write, byStore, queue, inBlock, tracked, condition, scoreboards); }
  bool operator==(const PendingAccess& other) const { return key() == other.key() && counts == other.counts; }

  void cover(uint32_t scoreboard) {
    constexpr uint8_t kCounterLimit = 64;
    if (scoreboard >= target::kScoreboardCount) return;
    scoreboards |= 1U << scoreboard;
    counts[scoreboard] = std::min<uint8_t>(counts[scoreboard] + 1, kCounterLimit);
  }
  /// Makes this stand for `other` too, which has the same key. Returns whether it changed.
  bool absorb(const PendingAccess& other) {
    const auto before = counts;
    std::ranges::transform(counts, other.counts, counts.begin(), [](uint8_t a, uint8_t b) { return std::min(a, b); });
    return counts != before;
  }
};

class ScoreboardAnalysis {
 public:
  using State = std::vector<PendingAccess>;

  ScoreboardAnalysis(const Program& program, const Options& options, Report& report)
      : program_(program), options_(options), report_(report) {}

  static State entry(bool /*kernel*/) { return {}; }

  void run(State& state, uint32_t index) {
    const Step& step = program_[index];
    for (PendingAccess& old : state) old.inBlock &= !step.startsBlock;
    const uint8_t waits = step.instruction.control.waitMask;
    if (waits != 0) std::erase_if(state, [waits](const PendingAccess& old) { return (old.scoreboards & waits) != 0; });
    if (step.instruction.mnemonic == Mnemonic::DEPBAR && step.condition == kAlways) waitForCount(state, step);
    if (step.instruction.mnemonic == Mnemonic::BAR && !options_.strict) finishProducts(state);
    for (const Access& access : program_.accesses(step)) checkAccess(state, index, access);
    checkLeaving(state, index);
    if (options_.strict) checkOrder(state, index);
    if (step.timing.scoreboarded) issue(state, index);
    if (step.instruction.mnemonic == Mnemonic::BAR && !options_.strict) finishReads(state, index);
    for (const Access& access : program_.accesses(step)) {
      if (access.write) forgetCondition(state, access);
    }
  }

  void leave(State& state, uint32_t index, bool taken) const {
    dropOtherLanes(state, program_[index], taken);
    if (taken && program_[index].transfer == Transfer::CallOutside) state.clear();
  }

  static bool merge(State& into, const State& from) {
    bool grew = false;
    for (const PendingAccess& pending : from) grew |= add(into, pending);
    return grew;
  }

 private:
  static bool add(State& state, const PendingAccess& pending) {
    for (PendingAccess& known : state) {
      if (known.reg == pending.reg && known.key() == pending.key()) return known.absorb(pending);
    }
    state.push_back(pending);
    return true;
  }

  static void waitForCount(State& state, const Step& step) {
    const auto uses = step.instruction.uses();
    if (uses.size() < 2 || uses[0].reg >= target::kScoreboardCount) return;
    const int64_t alsoZero = uses.size() > 2 ? uses[2].value : 0;
    std::erase_if(state, [&](const PendingAccess& old) {
      return old.counts[uses[0].reg] > uses[1].value || (old.scoreboards & alsoZero) != 0;
    });
  }

  /// Two kernels of cuBLAS take a DMMA to be over once all have read their sources and a barrier has passed.
  static void finishProducts(State& state) {
    const auto isProduct = [](const PendingAccess& old) { return old.queue == Queue::Tensor; };
    if (std::ranges::none_of(state, [&](const PendingAccess& old) { return isProduct(old) && !old.write; }))
      std::erase_if(state, isProduct);
  }

  /// Before sm_90 ptxas often takes a barrier to have read its operands at once, and to end the reads of memory
  /// instructions.
  void finishReads(State& state, uint32_t index) const {
    if (!program_.target().has(target::Feature::PromptBarriers)) return;
    std::erase_if(state, [&](const PendingAccess& old) {
      return !old.write && (old.step == index || old.queue == Queue::Memory);
    });
  }

  void checkAccess(State& state, uint32_t index, const Access& access) {
    const Step& step = program_[index];
    std::erase_if(state, [&](const PendingAccess& old) {
      if (old.reg != access.reg || (!old.write && !access.write)) return false;
      if (old.condition == opposite(step.condition)) return false;
      const Queue queue = old.write ? step.timing.writeQueue : step.timing.readQueue;
      // ptxas waits before a global or local load overwrites a store's source, but not for another load's.
      const bool overtakes = old.byStore && step.timing.writeQueue == Queue::None;
      if (access.write && old.inBlock && queue != Queue::None && queue == old.queue && !overtakes) return false;
      report_.add(
          Fault::MissingWait, index, old.step,
          fmt::format("`{}` {} {}, which {} may still {}; {}", program_.text(index), access.write ? "writes" : "reads",
                      registerName(access), program_.cite(old.step), old.write ? "write" : "read",
                      old.scoreboards == 0 ? "no scoreboard tracks that"
                                           : fmt::format("wait for SB{}", std::countr_zero(old.scoreboards))));
      return true;
    });
  }

  /// Code that we cannot see must find nothing in flight. Nor must the lanes that meet in a collective region.
  void checkLeaving(const State& state, uint32_t index) {
    const Step& step = program_[index];
    const mercury::Instruction& instruction = step.instruction;
    const bool outside = step.transfer == Transfer::CallOutside ||
                         (step.transfer == Transfer::Return && instruction.mods.has(mercury::Mod::ABS));
    if (!outside && instruction.mnemonic != Mnemonic::ENDCOLLECTIVE && !instruction.mods.has(mercury::Mod::COLLECTIVE))
      return;
    for (const PendingAccess& old : state) {
      const bool matters = outside ? old.write || options_.strict : old.scoreboards != 0;
      if (!matters || old.condition == opposite(step.condition)) continue;
      report_.add(Fault::MissingWait, index, old.step,
                  fmt::format("`{}` comes while {} is in flight", program_.text(index), program_.cite(old.step)));
    }
  }

  /// An acquire's load must be back before the cache is emptied, and a bulk copy have its operands before the warp
  /// ends.
  void checkOrder(const State& state, uint32_t index) {
    const Step& step = program_[index];
    const bool invalidates = step.instruction.mods.has(mercury::Mod::IVALL);
    if (!invalidates && step.instruction.mnemonic != Mnemonic::EXIT) return;
    for (const PendingAccess& old : state) {
      const Step& earlier = program_[old.step];
      const bool matters = invalidates ? old.write && earlier.timing.port == target::Port::Memory &&
                                             earlier.instruction.mods.has(mercury::Mod::STRONG)
                                       : !old.write && earlier.timing.readsUniformLate;
      if (!matters || old.condition == opposite(step.condition)) continue;
      report_.add(Fault::MissingWait, index, old.step,
                  fmt::format("`{}` comes while {} is in flight", program_.text(index), program_.cite(old.step)));
    }
  }

  void issue(State& state, uint32_t index) const {
    const Step& step = program_[index];
    const mercury::Control control = step.instruction.control;
    for (PendingAccess& old : state) {
      const Queue queue = old.write ? step.timing.writeQueue : step.timing.readQueue;
      if (queue == Queue::None || queue != old.queue) continue;
      // A later access stands in only for one without a scoreboard, but always adds to the count of a shared one.
      const bool untracked = old.inBlock && !old.tracked;
      for (const uint32_t scoreboard :
           {uint32_t{control.writeScoreboard}, uint32_t{old.write ? control.kNoScoreboard : control.readScoreboard}}) {
        if (untracked || (old.scoreboards >> scoreboard & 1) != 0) old.cover(scoreboard);
      }
    }
    for (const Access& access : program_.accesses(step)) {
      if (!step.isLate(access)) continue;
      PendingAccess pending = {
          .reg = access.reg,
          .write = access.write,
          .byStore = step.instruction.defCount == 0,
          .queue = access.write ? step.timing.writeQueue : step.timing.readQueue,
          .tracked = (access.write ? control.writeScoreboard : control.readScoreboard) != control.kNoScoreboard,
          .condition = step.condition,
          .step = index};
      pending.cover(control.writeScoreboard);
      if (!access.write) pending.cover(control.readScoreboard);
      // A generic atomic's predicate depends only on its address, and is there once that has been read.
      if (step.instruction.mnemonic == Mnemonic::ATOM && access.file == target::RegisterFile::Pred) {
        pending.cover(control.readScoreboard);
      }
      // An older access in the same queue is over when this one is.
      std::erase_if(state, [&](const PendingAccess& old) {
        return old.reg == pending.reg && old.write == pending.write && old.byStore == pending.byStore &&
               old.queue == pending.queue && old.queue != Queue::None &&
               (pending.condition == kAlways || pending.condition == old.condition);
      });
      add(state, pending);
    }
  }

  const Program& program_;
  const Options& options_;
  Report& report_;
};

/// Watches one instruction while the analysis runs.
class WaitObserver : public ScoreboardAnalysis {
 public:
  WaitObserver(const Program& program, const Options& options, Report& report, uint32_t index, uint32_t scoreboard)
      : ScoreboardAnalysis(program, options, report), program_(program), index_(index), bit_(1U << scoreboard) {}

  void run(State& state, uint32_t index) {
    for (const PendingAccess& old : index == index_ ? std::span(state) : std::span<PendingAccess>()) {
      if ((old.scoreboards & bit_) == 0) continue;
      const Step& step = program_[index];
      const bool conflicts = std::ranges::any_of(program_.accesses(step), [&](const Access& access) {
        return access.reg == old.reg && (access.write || old.write);
      });
      const bool covered = (old.scoreboards & step.instruction.control.waitMask & ~bit_) != 0;
      use_ = std::max(use_, covered ? WaitUse::CoveredByAnother : conflicts ? WaitUse::Conflict : WaitUse::Early);
    }
    ScoreboardAnalysis::run(state, index);
  }
  WaitUse use() const { return use_; }

 private:
  const Program& program_;
  uint32_t index_;
  uint32_t bit_;
  WaitUse use_ = WaitUse::NothingInFlight;
};

}  // namespace

WaitUse useOfWait(const Program& program, uint32_t index, uint32_t scoreboard) {
  Report ignored(program.code().name);
  const Options options;
  WaitObserver observer(program, options, ignored, index, scoreboard);
  Flow(program, observer, ignored).solve();
  return observer.use();
}

void checkScoreboards(const Program& program, const Options& options, Report& report) {
  ScoreboardAnalysis analysis(program, options, report);
  Flow(program, analysis, report).solve();
}

}  // namespace ptxng::check
