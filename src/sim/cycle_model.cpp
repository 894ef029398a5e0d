#include "sim/cycle_model.h"

#include <llvm/ADT/SmallVector.h>

#include <array>
#include <list>
#include <optional>

#include "sim/image.h"
#include "sim/instruction_cost.h"

namespace ptxng::sim {
namespace {

constexpr uint64_t kNever = ~uint64_t{0};
constexpr uint32_t kSourceLatency = 10;
constexpr uint32_t kBarrierLatency = 20;

}  // namespace

/// When the last few members of an in-order queue finish, for the waits that let some of them stay unfinished.
class Completions {
 public:
  void add(uint64_t time) {
    const uint64_t latest = std::max(time, allBut(0));
    times_[++count_ % times_.size()] = latest;
  }
  uint64_t allBut(uint64_t unfinished) const {
    return unfinished < std::min<uint64_t>(count_, times_.size()) ? times_[(count_ - unfinished) % times_.size()] : 0;
  }

 private:
  std::array<uint64_t, 8> times_{};
  uint64_t count_ = 0;
};

class CycleModel::Replay {
 public:
  Replay(Code& code, uint32_t residentBlocks) : code_(code), residentBlocks_(std::max(residentBlocks, 1U)) {}

  void addBlock(std::vector<WarpHistory> histories) {
    runUntilAtMost(residentBlocks_ - 1);
    ResidentBlock& block = blocks_.emplace_back();
    block.warps.resize(histories.size());
    block.running = histories.size();
    for (size_t index = 0; index < histories.size(); ++index) {
      ResidentWarp& warp = block.warps[index];
      warp.block = &block;
      warp.events = std::move(histories[index].events);
      warp.free = lastEnd_;
      for (const WarpHistory::Event event : warp.events) {
        if (event.kind < WarpHistory::Kind::Arrived) continue;
        if (event.number >= block.meetings.size()) block.meetings.resize(event.number + 1);
        ++block.meetings[event.number].missing;
      }
      warp.scheduler = &schedulers_[warpCount_++ % schedulers_.size()];
      warp.scheduler->warps.push_back(&warp);
    }
    for (ResidentWarp& warp : block.warps) advance(warp);
  }

  uint64_t runUntilAtMost(size_t blocks) {
    while (blocks_.size() > blocks) {
      for (Scheduler& scheduler : schedulers_) {
        if (scheduler.stale) choose(scheduler);
      }
      Scheduler& first = *std::ranges::min_element(schedulers_, {}, &Scheduler::start);
      const ResidentBlock* block = first.chosen->block;
      issue(first);
      if (block->running == 0) blocks_.remove_if([&](const ResidentBlock& other) { return &other == block; });
    }
    return lastEnd_;
  }

 private:
  struct ResidentBlock;
  struct Scheduler;

  struct ResidentWarp {
    ResidentBlock* block = nullptr;
    Scheduler* scheduler = nullptr;
    std::vector<WarpHistory::Event> events;
    size_t next = 0;
    uint64_t free = 0;        ///< When its last stall ends.
    uint64_t ready = kNever;  ///< When the waits of its next instruction end as well.
    const Op* op = nullptr;
    InstructionCost cost;
    std::array<Completions, 8> scoreboards;
    Completions products;
  };
  struct Meeting {
    uint32_t missing = 0;
    uint64_t latest = 0;
    llvm::SmallVector<ResidentWarp*, 0> waiting;
  };
  struct ResidentBlock {
    std::vector<ResidentWarp> warps;
    std::vector<Meeting> meetings;
    size_t running = 0;
  };
  struct Scheduler {
    std::vector<ResidentWarp*> warps;
    std::array<uint64_t, static_cast<size_t>(Pipe::Count)> pipeFree{};
    uint64_t free = 0;
    ResidentWarp* chosen = nullptr;
    uint64_t start = kNever;
    bool stale = false;

    uint64_t& pipeFor(Pipe pipe) {
      uint64_t& own = pipeFree[static_cast<size_t>(pipe)];
      uint64_t& heavy = pipeFree[static_cast<size_t>(Pipe::HeavyFma)];
      return pipe == Pipe::LightFma && own > free && heavy < own ? heavy : own;
    }
  };

  /// The warp that can issue first: the one that issued last if it can, else the oldest.
  static void choose(Scheduler& scheduler) {
    const ResidentWarp* last = scheduler.chosen;
    scheduler.start = kNever;
    scheduler.stale = false;
    for (ResidentWarp* warp : scheduler.warps) {
      const uint64_t start = std::max({scheduler.free, warp->ready, scheduler.pipeFor(warp->cost.pipe)});
      if (start > scheduler.start || (start == scheduler.start && warp != last)) continue;
      scheduler.start = start;
      scheduler.chosen = warp;
    }
  }

  void issue(Scheduler& scheduler) {
    ResidentWarp& warp = *scheduler.chosen;
    const InstructionCost cost = warp.cost;
    const mercury::Control control = warp.op->instruction.control;
    const bool ran = warp.events[warp.next++].kind == WarpHistory::Kind::Ran;
    const uint64_t start = scheduler.start + cost.bankCycles;
    uint64_t served = start;
    if (cost.isProduct) {
      uint64_t& tensor = scheduler.pipeFor(Pipe::Tensor);
      tensor = std::max(tensor, start) + cost.pipeCycles;
      if (warp.op->has(Mod::GSB0)) warp.products.add(tensor);
    } else if (cost.pipe != Pipe::None) {
      scheduler.pipeFor(cost.pipe) = start + cost.pipeCycles;
    }
    if (ran && cost.memoryCycles != 0) served = memoryFree_ = std::max(memoryFree_, start) + cost.memoryCycles;
    warp.scoreboards[control.writeScoreboard].add(served + (ran ? cost.latency : kSourceLatency));
    warp.scoreboards[control.readScoreboard].add(served + kSourceLatency);
    warp.free = start + std::max<uint32_t>(control.stall, 1);
    scheduler.free = start + 1;
    advance(warp);
  }

  /// Takes `first` to its next instruction, and with it the warps that its arrival at a barrier releases.
  void advance(ResidentWarp& first) {
    llvm::SmallVector<ResidentWarp*> pending = {&first};
    while (!pending.empty()) {
      ResidentWarp& warp = *pending.pop_back_val();
      warp.scheduler->stale = true;
      warp.ready = kNever;
      if (warp.next == warp.events.size()) {
        lastEnd_ = std::max(lastEnd_, warp.free);
        std::erase(warp.scheduler->warps, &warp);
        --warp.block->running;
      } else if (const WarpHistory::Event event = warp.events[warp.next]; event.kind < WarpHistory::Kind::Arrived) {
        prepare(warp, event.number);
      } else {
        ++warp.next;
        Meeting& meeting = warp.block->meetings[event.number];
        meeting.latest = std::max(meeting.latest, warp.free);
        if (event.kind == WarpHistory::Kind::Waited) meeting.waiting.push_back(&warp);
        if (event.kind == WarpHistory::Kind::Arrived) pending.push_back(&warp);
        if (--meeting.missing != 0) continue;
        for (ResidentWarp* released : meeting.waiting) released->free = meeting.latest + kBarrierLatency;
        pending.append(std::exchange(meeting.waiting, {}));
      }
    }
  }

  void prepare(ResidentWarp& warp, uint32_t number) {
    const Op& op = code_.at(number * mercury::kInstructionBytes);
    if (number >= costs_.size()) costs_.resize(number + 1);
    std::optional<InstructionCost>& cost = costs_[number];
    if (!cost)
      cost = costOf(
          op, warp.op != nullptr && warp.op->address + mercury::kInstructionBytes == op.address ? warp.op : nullptr);
    warp.op = &op;
    warp.cost = *cost;
    warp.ready = warp.free;
    const auto await = [&](const Completions& queue, int64_t unfinished) {
      warp.ready = std::max(warp.ready, queue.allBut(unfinished));
    };
    forLanes(op.instruction.control.waitMask, [&](uint32_t scoreboard) { await(warp.scoreboards[scoreboard], 0); });
    if (op.instruction.mnemonic == Mnemonic::DEPBAR && op.valueCount > 1) {
      await(warp.scoreboards[op.value(0).reg], op.value(1).value);
    } else if (op.instruction.mnemonic == Mnemonic::WARPGROUP && op.has(Mod::DEPBAR)) {
      await(warp.products, op.value(0).value);
    }
  }

  Code& code_;
  size_t residentBlocks_;
  std::vector<std::optional<InstructionCost>> costs_;
  std::array<Scheduler, 4> schedulers_;
  std::list<ResidentBlock> blocks_;
  uint64_t warpCount_ = 0;
  uint64_t memoryFree_ = 0;
  uint64_t lastEnd_ = 0;
};

CycleModel::CycleModel(Code& code, uint32_t residentBlocks) : replay_(std::make_unique<Replay>(code, residentBlocks)) {}
CycleModel::~CycleModel() = default;

void CycleModel::addBlock(std::vector<WarpHistory> warps) { replay_->addBlock(std::move(warps)); }

uint64_t CycleModel::finish() { return replay_->runUntilAtMost(0); }

}  // namespace ptxng::sim
