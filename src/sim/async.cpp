// Asynchronous copies and stores, mbarriers, and the barrier of a cluster.
#include "sim/async.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <cstring>

#include "sim/access.h"
#include "sim/atomic.h"

namespace ptxng::sim {
namespace {

/// The counts of an mbarrier are kept negated, in 20 bits. Where the transactions lie is our guess.
constexpr uint32_t kCountMask = (1U << 20) - 1;
constexpr uint32_t kTransactionMask = (1U << 21) - 1;
constexpr uint32_t kExpectedAt = 1;
constexpr uint32_t kTransactionsAt = 21;
constexpr uint32_t kPendingAt = 43;
constexpr uint32_t kPhaseAt = 63;
constexpr uint32_t kMbarrierBytes = 8;

uint32_t transferBytes(const Step& step) { return step.has(Mod::N128) ? 16 : step.has(Mod::N64) ? 8 : 4; }

/// The destination holds garbage until the copy lands.
void copyToShared(Step& step) {
  const Access destination(step, Space::Shared);
  const Access source(step, Space::Global, 1);
  const uint32_t size = transferBytes(step);
  const LaneMask reading = step.predicate(0);
  forLanes(step.lanes, [&](uint32_t lane) {
    uint8_t* to = destination.locate(lane, size, true);
    uint64_t address = source.address(lane);
    const auto zeros = static_cast<uint32_t>(step.has(Mod::ZFILL) ? address % size : 0);
    const uint32_t count = hasLane(reading, lane) ? size - zeros : 0;
    address -= zeros;
    if (count != 0 && address % size != 0) throw Stop{FaultKind::BadAddress, "the source is misaligned", lane};
    const uint8_t* from = count == 0 ? to : step.device.memory.locate(address, count, false, lane);
    step.device.fillWithGarbage(to, size);
    step.warp.copies.add([=] {
      std::memmove(to, from, count);
      std::memset(to + count, 0, size - count);
    });
  });
}

void commitCopies(Step& step) { step.warp.copies.commit(step.op.instruction.control.writeScoreboard); }

void arriveAfterCopies(Step& step) {
  const Access access(step, Space::Shared);
  uint8_t* object = access.locate(firstLane(step.lanes), kMbarrierBytes, true);
  const int lanes = std::popcount(step.lanes);
  const MbarrierUpdate update = step.has(Mod::ARVCNT) ? MbarrierUpdate{.arrivals = static_cast<uint32_t>(lanes)}
                                                      : MbarrierUpdate{.transactions = -lanes};
  WorkGroups& copies = step.warp.copies;
  if (!step.has(Mod::ARVCNT) && !step.has(Mod::TRANSCNT)) {
    // Plain loads poll such an mbarrier, so nothing would deliver a late signal.
    copies.finishUpTo(copies.added());
    return forLanes(step.lanes, [&](uint32_t) { arriveAtWords(object); });
  }
  step.warp.block.cluster.signals.defer(object, [=, &copies, end = copies.added()] {
    copies.finishUpTo(end);
    updateMbarrier(object, update);
  });
}

/// The modifier says how many arrive (A) and how many transactions are expected (T): 0, 1, the register, or for X its
/// negation.
MbarrierUpdate updateOf(const Step& step, uint32_t value) {
  MbarrierUpdate update = {.drops = step.has(Mod::OPTOUT)};
  const Mod amounts = step.op.find({Mod::A1T0, Mod::A0T1, Mod::A0TR, Mod::A0TX, Mod::ART0});
  update.arrivals = amounts == Mod::ART0 ? value : amounts == Mod::A1T0 || amounts == Mod::None ? 1 : 0;
  if (amounts == Mod::None || amounts == Mod::A0TR) update.transactions = static_cast<int32_t>(value);
  if (amounts == Mod::A0TX) update.transactions = -static_cast<int32_t>(value);
  if (amounts == Mod::A0T1) update.transactions = 1;
  return update;
}

/// Lanes that arrive at one object together all see its state from before the first.
void arriveAtMbarrier(Step& step) {
  const Access access(step, step.has(Mod::RED) ? Space::Cluster : Space::Shared);
  const Lanes values = step.bits(1);
  WideLanes states{};
  forLanes(step.lanes, [&](uint32_t lane) {
    const LaneMask peers =
        step.lanesWhere([&](uint32_t other) { return access.address(other) == access.address(lane); });
    states[lane] = updateMbarrier(access.locate(lane, kMbarrierBytes, true), updateOf(step, values[lane]));
    states[lane] = states[firstLane(peers)];
    if (step.has(Mod::TMASK)) states[lane] = states[lane] >> 32 << 32 | peers;
  });
  if (!step.has(Mod::RED)) step.writeWide(states);
}

void checkMbarrierPhase(Step& step) {
  const Access access(step, Space::Shared);
  const Lanes phases = step.bits(1);
  const LaneMask over = step.lanesWhere([&](uint32_t lane) {
    return access.locate(lane, kMbarrierBytes, false)[kMbarrierBytes - 1] >> 7 != phases[lane] >> 31;
  });
  step.writePredicate(0, over);
  forLanes(step.lanes & ~over, [&](uint32_t lane) {
    step.warp.block.cluster.signals.deliver(access.locate(lane, kMbarrierBytes, false));
    step.unsettled = true;
  });
}

void useMbarrier(Step& step) {
  if (step.has(Mod::ARRIVE)) return arriveAtMbarrier(step);
  if (step.has(Mod::PHASECHK)) return checkMbarrierPhase(step);
  if (step.has(Mod::IVALL)) return;
  const Access access(step, Space::Shared);
  forLanes(step.lanes, [&](uint32_t lane) {
    uint8_t* object = access.locate(lane, kMbarrierBytes, true);
    step.warp.block.cluster.signals.deliver(object);
    if (!step.has(Mod::EXCH)) return;
    const uint64_t word = step.uniformPair(step.op.value(1).reg);
    std::memcpy(object, &word, sizeof word);
  });
}

/// STAS and REDAS. The address is a pair: the data's and the mbarrier's.
void storeAndSignal(Step& step) {
  const Operand& places = step.op.value(0);
  if (places.value != 0 || places.reg == mercury::kRZ) unmodelled("this form");
  const uint32_t size = transferBytes(step);
  Cluster& cluster = step.warp.block.cluster;
  forLanes(step.lanes, [&](uint32_t lane) {
    uint8_t* to = cluster.locate(step.reg(places.reg)[lane], size, size, lane);
    uint8_t* object = cluster.locate(step.reg(places.reg, 1)[lane], kMbarrierBytes, kMbarrierBytes, lane);
    std::array<uint32_t, 4> data{};
    for (uint32_t word = 0; word < size / 4; ++word) data.at(word) = step.reg(step.op.value(1).reg, word)[lane];
    cluster.signals.defer(object, [=, &op = step.op] {
      if (op.instruction.mnemonic == Mnemonic::STAS) {
        std::memcpy(to, data.data(), size);
      } else {
        reduceInto(op, {.bytes = size, .isSigned = op.has(Mod::S32)}, {to, size}, data.data());
      }
      updateMbarrier(object, {.transactions = -static_cast<int32_t>(size)});
    });
  });
}

/// An answer holds x, then y and z, then whether a cluster was cancelled in its lowest bit.
void cancelCluster(Step& step) {
  Device& device = step.device;
  Cluster& cluster = step.warp.block.cluster;
  std::array<uint32_t, 4> answer{};
  device.fillWithGarbage(answer.data(), sizeof answer);
  answer[2] &= ~1U;
  if (device.nextCluster < device.endCluster) {
    const Dim3 corner = Cluster::cornerOf(device, device.nextCluster++);
    answer = {corner.x, corner.y | corner.z << 16, answer[2] | 1, answer[3]};
  }
  const uint64_t places = step.uniformPair(step.op.value(0).reg);
  for (const auto& block : cluster.blocks) {
    if (!step.has(Mod::BROADCAST) && block.get() != &step.warp.block) continue;
    const auto locate = [&](uint32_t address, uint32_t size) {
      return cluster.locate(block->rank * kWindowBytes + address % kWindowBytes, size, size, kLaneCount);
    };
    uint8_t* to = locate(llvm::Lo_32(places), sizeof answer);
    uint8_t* object = locate(llvm::Hi_32(places), kMbarrierBytes);
    cluster.signals.defer(object, [=] {
      std::memcpy(to, answer.data(), sizeof answer);
      updateMbarrier(object, {.transactions = -static_cast<int32_t>(sizeof answer)});
    });
  }
}

void clusterBarrier(Step& step) {
  if (!step.device.explicitCluster) throw Stop{FaultKind::BadCode, "the launch has no clusters"};
  if (step.lanes != step.path.lanes || (step.warp.waitingLanes(Wait::Gather) & ~step.path.partners) != 0 ||
      (step.lanes | step.path.partners) != step.warp.alive) {
    throw Stop{FaultKind::AbsentLane, "the warp reaches the cluster's barrier in pieces"};
  }
  step.warp.arrival = {.waits = step.op.instruction.mnemonic == Mnemonic::UCGABAR_WAIT, .ofCluster = true};
  step.path.wait = Wait::Gather;
  step.path.waitingAt = &step.op;
  step.unsettled = true;
}

/// ptxas parks a pair of registers there.
void moveReturnAddress(Step& step) {
  Lanes& half = step.warp.returnAddress.at(step.has(Mod::RPC_HI) ? 1 : 0);
  if (step.op.valueCount == 0) return step.write(half);
  const Lanes values = step.bits(0);
  forLanes(step.lanes, [&](uint32_t lane) { half[lane] = values[lane]; });
}

/// Grids run one after another, and every proxy sees the same memory.
void nothingToOrder(Step&) {}

void fenceView(Step& step) {
  if (step.has(Mod::T)) step.warp.tensorStores.commit(step.op.instruction.control.writeScoreboard);
}

constexpr auto kAsyncSemantics = std::to_array<Semantics>({
    {Mnemonic::LDGSTS, copyToShared, "E BYPASS LTC64B LTC128B LTC256B 64 128 ZFILL", Unit::Global},
    {Mnemonic::LDGDEPBAR, commitCopies, "", Unit::Other},
    {Mnemonic::ARRIVES, arriveAfterCopies, "LDGSTSBAR 64 ARVCNT TRANSCNT", Unit::Other},
    {Mnemonic::SYNCS, useMbarrier,
     "ARRIVE TRANS64 TMASK RED OPTOUT A1T0 A0T1 A0TR A0TX ART0 PHASECHK TRYWAIT EXCH 64 CCTL IV IVALL", Unit::Shared},
    {Mnemonic::STAS, storeAndSignal, "64 128", Unit::Global},
    {Mnemonic::REDAS, storeAndSignal, "ADD MIN MAX INC DEC AND OR XOR S32 64", Unit::Global},
    {Mnemonic::UCGABAR_ARV, clusterBarrier, ""},
    {Mnemonic::UCGABAR_WAIT, clusterBarrier, ""},
    {Mnemonic::RPCMOV, moveReturnAddress, "32 Rpc.LO Rpc.HI"},
    {Mnemonic::UGETNEXTWORKID, cancelCluster, "SELFCAST BROADCAST", Unit::Other},
    {Mnemonic::FENCE, fenceView, "VIEW ASYNC S G T", Unit::Other},
    {Mnemonic::PREEXIT, nothingToOrder, ""},
    {Mnemonic::ACQBULK, nothingToOrder, ""},
});

}  // namespace

void WorkGroups::wait(uint32_t mask, uint32_t allowed) {
  for (size_t index = groups_.size(); index-- > 0;) {
    if ((mask >> groups_[index].scoreboard & 1) == 0 || allowed-- != 0) continue;
    finishUpTo(groups_[index].end);
    groups_.erase(groups_.begin(), groups_.begin() + static_cast<ptrdiff_t>(index + 1));
    return;
  }
}

void WorkGroups::finishUpTo(uint64_t count) {
  if (count <= done_) return;
  const auto end = work_.begin() + static_cast<ptrdiff_t>(count - std::exchange(done_, count));
  std::for_each(work_.begin(), end, [](const Deferred& work) { work(); });
  work_.erase(work_.begin(), end);
}

uint64_t updateMbarrier(uint8_t* object, const MbarrierUpdate& update) {
  uint64_t old = 0;
  std::memcpy(&old, object, sizeof old);
  const auto countAt = [&](uint32_t position) { return (0 - static_cast<uint32_t>(old >> position)) & kCountMask; };
  if (update.arrivals > countAt(kPendingAt)) {
    throw Stop{FaultKind::Hazard, "more arrive at the mbarrier than its phase expects"};
  }
  const uint32_t expected = countAt(kExpectedAt) - (update.drops ? update.arrivals : 0);
  const uint32_t pending = countAt(kPendingAt) - update.arrivals;
  const uint64_t transactions = ((old >> kTransactionsAt) + update.transactions) & kTransactionMask;
  const bool completes = pending == 0 && transactions == 0;
  const auto field = [](uint32_t count, uint32_t position) { return uint64_t{(0 - count) & kCountMask} << position; };
  const uint64_t word = field(expected, kExpectedAt) | transactions << kTransactionsAt |
                        field(completes ? expected : pending, kPendingAt) |
                        ((old >> kPhaseAt) ^ (completes ? 1 : 0)) << kPhaseAt;
  std::memcpy(object, &word, sizeof word);
  return old;
}

void Signals::deliver(const uint8_t* object) {
  const auto isDue = [&](const auto& signal) { return object == nullptr || signal.first == object; };
  if (llvm::none_of(pending_, isDue)) return;
  for (auto& signal : std::exchange(pending_, {})) {
    if (isDue(signal)) {
      signal.second();
    } else {
      pending_.push_back(std::move(signal));
    }
  }
}

std::span<const Semantics> asyncSemantics() { return kAsyncSemantics; }

}  // namespace ptxng::sim
