// Decides which block, warp and path runs next, and issues its instructions.
#include "sim/emulator.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "sim/block_counts.h"
#include "sim/step.h"

namespace ptxng::sim {
namespace {

/// Clusters, or blocks, start in order and this many interleave, so one may wait for its neighbours.
constexpr size_t kConcurrentClusters = 16;
constexpr uint32_t kFixedTurn = 256;
constexpr uint32_t kLongTurn = 1 << 16;

class Scheduler {
 public:
  explicit Scheduler(Device& device)
      : device_(device),
        model_(device.code, residentBlocks(device)),
        executed_(device.code.size() / mercury::kInstructionBytes),
        runs_(device.options.countsBlocks ? device.code.size() / mercury::kInstructionBytes : 0) {}

  void run() {
    const auto anyWaiting = [&] { return device_.nextCluster < device_.endCluster; };
    while (anyWaiting() || !clusters_.empty()) {
      while (anyWaiting() && clusters_.size() < (device_.options.longTurns ? 1 : kConcurrentClusters)) {
        clusters_.push_back(std::make_unique<Cluster>(device_, device_.nextCluster++));
      }
      const size_t choice = pick(clusters_.size(), clusterTurn_);
      Cluster& cluster = *clusters_[choice];
      runTurn(cluster);
      if (!cluster.finished()) continue;
      warp_ = nullptr;
      retire(cluster);
      clusters_.erase(clusters_.begin() + static_cast<ptrdiff_t>(choice));
    }
  }

  std::string describe(const Stop& stop) const {
    if (warp_ == nullptr) return stop.cause;
    const std::string who = stop.lane < kLaneCount ? fmt::format("thread {}", warp_->index * kLaneCount + stop.lane)
                                                   : fmt::format("warp {}", warp_->index);
    return fmt::format("{:#06x} `{}`, block {}, {}: {}", address_, device_.code.text(address_), warp_->block.number,
                       who, stop.cause);
  }
  llvm::BitVector takeExecuted() { return std::move(executed_); }
  uint64_t instructions() const { return instructions_; }
  profile::KernelCounts counts(const profile::PtxLines& lines) const {
    return {device_.launch.kernel, warps_, countLines(device_.target.isa(), device_.code, runs_, lines)};
  }
  uint64_t cycles() { return model_.finish(); }

 private:
  static uint32_t residentBlocks(const Device& device) {
    const uint64_t warps = (device.launch.block.count() + kLaneCount - 1) / kLaneCount;
    return static_cast<uint32_t>(std::min({device.target.residentWarps(device.kernel.registerCount) / warps,
                                           device.target.sharedBytesPerSm / std::max<uint64_t>(device.sharedBytes, 1),
                                           uint64_t{device.target.maxBlocksPerSm}}));
  }

  size_t pick(size_t count, uint64_t& turn) {
    return device_.options.fixedSchedule ? turn++ % count : device_.schedule.below(count);
  }

  /// Gives each warp of the cluster that can run one turn; the seeded order skips some, so that others run far ahead.
  void runTurn(Cluster& cluster) {
    const bool fixed = device_.options.fixedSchedule;
    const size_t perBlock = cluster.blocks.front()->warps.size();
    const size_t count = cluster.blocks.size() * perBlock;
    const size_t first = fixed ? 0 : device_.schedule.below(count);
    bool live = false;
    for (size_t i = first; i < first + count; ++i) {
      Warp& warp = cluster.blocks[i % count / perBlock]->warps[i % perBlock];
      if (warp.waitingLanes(Wait::None) == 0) continue;
      if (!live || fixed || device_.schedule.below(2) == 0) runWarp(warp);
      live = true;
    }
    if (live) return;
    reportDeadlock(**std::ranges::find_if(cluster.blocks, [](const auto& block) { return block->liveWarps != 0; }));
  }

  void retire(Cluster& cluster) {
    cluster.signals.deliver();
    for (const auto& block : cluster.blocks) {
      if (block->tensorMemory.takenUnits != 0)
        throw Stop{FaultKind::Trap, fmt::format("block {} exits with tensor memory allocated", block->number)};
      warps_ += block->warps.size();
      std::vector<WarpHistory> histories;
      for (Warp& warp : block->warps) {
        warp.bulkCopies.finishUpTo(warp.bulkCopies.added());
        histories.push_back(std::move(warp.history));
      }
      if (device_.options.modelCycles) model_.addBlock(std::move(histories));
    }
  }

  uint32_t turnLength() {
    if (device_.options.longTurns) return kLongTurn;
    return device_.options.fixedSchedule ? kFixedTurn : 1 + device_.schedule.below(2U << device_.schedule.below(9));
  }

  void runWarp(Warp& warp) {
    const bool fixed = device_.options.fixedSchedule;
    warp_ = &warp;
    // Paths take turns in a ring; the seeded order starts anywhere in it.
    if (warp.paths.size() > 1 && !warp.keepsPath) {
      std::ranges::rotate(warp.paths, warp.paths.begin() + (fixed ? 1 : device_.schedule.below(warp.paths.size())));
    }
    Path* path = &*std::ranges::find(warp.paths, Wait::None, &Path::wait);
    for (uint32_t turn = turnLength(); turn != 0; --turn) {
      if (!issue(warp, *path)) return;
    }
  }

  /// Whether the path can simply go on.
  bool issue(Warp& warp, Path& path) {
    address_ = path.next;
    if (instructions_ == device_.options.stepBudget) {
      throw Stop{FaultKind::StepBudget, fmt::format("still running after {} instructions", instructions_)};
    }
    ++instructions_;
    const Op& op = device_.code.at(path.next);
    path.next += mercury::kInstructionBytes;

    if (op.instruction.control.waitMask != 0) warp.await(op.instruction.control.waitMask);

    const LaneMask reached = path.lanes;
    if (device_.options.inspect) inspect(warp, reached);
    Step step(warp, path, op, reached);
    const LaneMask enabled = step.lanes &= step.predicate(op.instruction.guard);
    warp.history.issue(op, enabled != 0);
    if (enabled != 0 && !runs_.empty()) ++runs_[address_ / mercury::kInstructionBytes];
    warp.scoreboards.check(op, enabled);
    if (enabled != 0) warp.warpgroup.check(op);
    if (enabled != 0) {
      executed_.set(address_ / mercury::kInstructionBytes);
      if (device_.races) device_.races->issue(step);
      if (op.uniform) step.lanes &= -enabled;
      op.semantics->execute(step);
      if ((op.liveResults & ~step.written) != 0) unmodelled("one of this form's results");
    }
    if (op.unit != Unit::Fixed)
      warp.scoreboards.issue(op, op.readsUniformLate || (op.uniform && enabled != 0) ? kAllLanes : enabled);
    if (device_.options.trace) trace(warp, op, reached, enabled);
    warp.keepsPath =
        (warp.keepsPath || op.writesUniform) && !step.unsettled && path.next == address_ + mercury::kInstructionBytes;
    if (path.woken != 0 && !warp.keepsPath) unmodelled("a jump or a wait of woken lanes");
    if (step.yielded) warp.yield(reached);
    if (step.unsettled) warp.settle();
    return !step.unsettled && !step.yielded;
  }

  /// That of the traced thread, if it is among `reached`.
  std::optional<uint32_t> tracedLane(const Warp& warp, LaneMask reached) const {
    const uint64_t threads = device_.launch.block.count();
    const uint64_t thread = device_.options.traceThread % threads;
    const bool inWarp = warp.block.number == device_.options.traceThread / threads && warp.index == thread / kLaneCount;
    return inWarp && hasLane(reached, thread % kLaneCount) ? std::optional<uint32_t>(thread % kLaneCount)
                                                           : std::nullopt;
  }

  void inspect(const Warp& warp, LaneMask reached) const {
    const std::optional<uint32_t> lane = tracedLane(warp, reached);
    if (!lane) return;
    const Code::Part& part = *(std::ranges::upper_bound(device_.code.parts(), address_, {}, &Code::Part::start) - 1);
    ThreadView view = {.section = part.section->name,
                       .address = address_ - part.start,
                       .instruction = device_.code.text(address_),
                       .stackStart = device_.stackTop - device_.stackBytes,
                       .stack = std::span(warp.stacks).subspan(size_t{*lane} * device_.stackBytes, device_.stackBytes)};
    for (const Lanes& reg : warp.registers) view.registers.push_back(reg[*lane]);
    for (size_t index = 0; index < warp.predicates.size(); ++index)
      view.predicates |= (warp.predicates[index] >> *lane & 1) << index;
    device_.options.inspect(view);
  }

  void trace(const Warp& warp, const Op& op, LaneMask reached, LaneMask enabled) const {
    const std::optional<uint32_t> traced = tracedLane(warp, reached);
    if (!traced) return;
    const uint32_t lane = *traced;
    std::string line = fmt::format("{:04x} {:08x} {:<56}", op.address, reached, device_.code.text(op.address));
    if (!hasLane(enabled, lane)) line += " (guarded off)";
    for (uint32_t slot = 0; slot < op.writes.size() && hasLane(enabled, lane); ++slot) {
      if (!op.writes[slot]) continue;
      const uint32_t value = slot < kFirstUniformSlot     ? warp.registers[slot][lane]
                             : slot < kFirstPredicateSlot ? warp.uniformRegisters[slot - kFirstUniformSlot]
                             : slot < kFirstUniformPredicateSlot
                                 ? warp.predicates[slot - kFirstPredicateSlot] >> lane & 1
                                 : warp.uniformPredicates[slot - kFirstUniformPredicateSlot] & 1;
      line += fmt::format(" {}={:#x}", registerName(slot), value);
    }
    device_.options.trace(line);
  }

  [[noreturn]] void reportDeadlock(const Block& block) {
    constexpr size_t kMaxListed = 400;
    std::string waits;
    warp_ = nullptr;
    for (const Warp& warp : block.warps) {
      for (const Path& path : warp.paths) {
        if (waits.size() > kMaxListed) break;
        waits += fmt::format("; warp {} lanes {:#010x} at {:#06x} `{}`", warp.index, path.lanes,
                             path.waitingAt->address, device_.code.text(path.waitingAt->address));
      }
    }
    throw Stop{FaultKind::Deadlock, fmt::format("every thread of block {} waits{}", block.number, waits)};
  }

  Device& device_;
  CycleModel model_;
  llvm::BitVector executed_;
  std::vector<uint64_t> runs_;
  uint64_t warps_ = 0;
  std::vector<std::unique_ptr<Cluster>> clusters_;
  uint64_t clusterTurn_ = 0;
  uint64_t instructions_ = 0;
  const Warp* warp_ = nullptr;
  uint32_t address_ = 0;
};

}  // namespace

std::string_view spelling(FaultKind kind) {
  constexpr std::array<std::string_view, 13> kNames = {
      "unmodelled",  "bad launch",  "bad code",      "hazard",
      "absent lane", "bad address", "outside frame", "outside shared memory",
      "trap",        "deadlock",    "step budget",   "driver",
      "data race"};
  return kNames.at(static_cast<size_t>(kind));
}

Program::Program(std::string_view cubin) : image_(std::make_unique<Image>(cubin)) {}
Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;
Program::~Program() = default;

const cubin::File& Program::file() const { return image_->file(); }

Outcome Program::run(const Launch& launch, const RunOptions& options) const {
  Outcome outcome;
  std::optional<Device> device;
  std::optional<Scheduler> scheduler;
  try {
    const cubin::Kernel* kernel = image_->file().findKernel(launch.kernel);
    if (kernel == nullptr || !kernel->isEntry) throw Stop{FaultKind::BadLaunch, "the cubin has no such kernel"};
    scheduler.emplace(device.emplace(*image_, *kernel, launch, options)).run();
  } catch (const Stop& stop) {
    outcome.fault = {stop.kind, fmt::format("{}: {}: {}", launch.kernel, spelling(stop.kind),
                                            scheduler ? scheduler->describe(stop) : stop.cause)};
  }
  if (device && scheduler) {
    device->collect(outcome);
    outcome.executed = scheduler->takeExecuted();
    outcome.instructions = scheduler->instructions();
    outcome.cycles = scheduler->cycles();
    if (options.countsBlocks) outcome.counts = scheduler->counts(image_->ptxLines());
  }
  return outcome;
}

}  // namespace ptxng::sim
