// Branches, calls, convergence and block barriers.
#include <fmt/core.h>

#include "sim/advice.h"
#include "sim/services.h"
#include "sim/step.h"

namespace ptxng::sim {
namespace {

/// Under the fixed schedule, waiting lanes give up on a yielding path after this many of its yields.
constexpr uint32_t kPatience = 64;
constexpr uint32_t kSeededPatience = 8;

void jump(Step& step, LaneMask lanes, uint64_t address) {
  if (lanes == 0) return;
  if (address % mercury::kInstructionBytes != 0 || address >= step.device.code.size()) {
    throw Stop{FaultKind::BadCode, fmt::format("{:#x} is no instruction's address", address), firstLane(lanes)};
  }
  step.unsettled |= lanes != step.path.lanes;
  step.warp.split(step.path, lanes).next = static_cast<uint32_t>(address);
}

/// The lanes that pass both the guard and the predicate operand.
LaneMask takers(const Step& step) { return step.lanes & step.predicate(0); }

uint64_t targetOf(const Step& step) {
  const Operand& operand = step.op.value(step.op.valueCount - 1);
  if (operand.kind == OperandKind::Target) return operand.value;
  if (operand.kind != OperandKind::Imm) unmodelled("this kind of target");
  return step.path.next + int64_t{static_cast<int32_t>(operand.value)};
}

void branch(Step& step) {
  LaneMask lanes = takers(step) & step.predicate(1);
  if (step.has(Mod::DIV) || step.has(Mod::CONV)) {
    // The whole path goes one way, by whether the lanes that pass the guard are just the named ones.
    const LaneMask named = step.op.valueCount > 1 ? step.bits(0)[0] : kAllLanes;
    const bool converged = lanes == (named & step.warp.alive);
    if (converged) step.path.named = named;
    lanes = converged == step.has(Mod::CONV) ? step.path.lanes : 0;
  } else if (step.has(Mod::U)) {
    lanes = (step.has(Mod::ANY) ? lanes != 0 : lanes == step.path.lanes) ? step.path.lanes : 0;
  }
  jump(step, lanes, targetOf(step));
}

/// BRX, CALL and RET go to their target plus the register pair that they may have.
void branchRelative(Step& step) {
  const uint64_t base = targetOf(step);
  if (step.op.valueCount == 1) return jump(step, takers(step), base);
  const WideLanes offsets = step.rawWide(0);
  for (LaneMask rest = takers(step); rest != 0;) {
    const uint64_t offset = offsets[firstLane(rest)];
    const LaneMask group = rest & step.lanesWhere([&](uint32_t lane) { return offsets[lane] == offset; });
    jump(step, group, base + offset);
    rest &= ~group;
  }
}

/// CALL.ABS and RET.ABS go to the sum of the register pair and the constant that they may have.
void callOrReturn(Step& step) {
  if (!step.has(Mod::ABS)) return branchRelative(step);
  const auto isRegister = [&](size_t index) {
    return step.op.value(index).kind == OperandKind::Gpr || step.op.value(index).kind == OperandKind::UGpr;
  };
  const size_t last = step.op.valueCount - 1;
  const uint64_t constant = isRegister(last) ? 0 : step.op.value(last).value;
  const WideLanes addresses = isRegister(0) ? step.rawWide(0) : WideLanes{};
  for (LaneMask rest = takers(step); rest != 0;) {
    const uint64_t address = addresses[firstLane(rest)];
    const LaneMask group = rest & step.lanesWhere([&](uint32_t lane) { return addresses[lane] == address; });
    rest &= ~group;
    if (const std::string_view service = step.device.serviceAt(address + constant); !service.empty()) {
      // Lanes that make one call together have one return address.
      jump(step, group, callService(step, service, group)[firstLane(group)] - kCodeWindow);
      continue;
    }
    jump(step, group, address + constant - kCodeWindow);
  }
}

void readProgramCounter(Step& step) {
  WideLanes addresses;
  addresses.fill(kCodeWindow + (step.op.valueCount == 0 ? step.op.address : targetOf(step)));
  step.writeWide(addresses);
}

void exitThreads(Step& step) {
  const LaneMask lanes = takers(step);
  step.path.lanes &= ~lanes;
  step.warp.alive &= ~lanes;
  step.unsettled = true;
  if (step.warp.alive != 0) return;
  --step.warp.block.liveWarps;
  step.warp.block.openBarriers();
  if (step.device.explicitCluster) step.warp.block.cluster.openBarrier();
}

Path& blockLanes(Step& step, LaneMask lanes, Wait wait) {
  Path& path = step.warp.split(step.path, lanes);
  path.wait = wait;
  path.waitingAt = &step.op;
  step.unsettled = true;
  return path;
}

uint32_t convergenceBarrier(const Step& step) {
  for (const Operand& operand : step.op.instruction.operands) {
    if (operand.kind == OperandKind::Barrier && operand.reg < target::kBarrierRegisterCount) return operand.reg;
  }
  unmodelled("this form");
}

void startRegion(Step& step) {
  const LaneMask lanes = takers(step);
  Lanes& views = step.warp.convergence.at(convergenceBarrier(step));
  forLanes(lanes, [&](uint32_t lane) { views[lane] = lanes; });
}

void endRegion(Step& step) {
  const LaneMask lanes = takers(step);
  if (lanes == 0) return;
  const uint32_t barrier = convergenceBarrier(step);
  const Lanes& views = step.warp.convergence.at(barrier);
  const LaneMask strangers = lanes & step.lanesWhere([&](uint32_t lane) { return !hasLane(views[lane], lane); });
  if (strangers != 0) throw Stop{FaultKind::BadCode, "the lane has run no BSSY for this barrier", firstLane(strangers)};
  blockLanes(step, lanes, Wait::Rejoin).barrier = barrier;
}

void leaveRegion(Step& step) {
  step.warp.leave(convergenceBarrier(step), takers(step));
  step.unsettled = true;
}

/// Only the use that ptxas makes of it: to wake the whole of each quad, and to go back to the lanes from before.
void moveActiveMask(Step& step, Lanes& views) {
  if (step.op.instruction.defCount != 0) return forLanes(step.lanes, [&](uint32_t lane) { views[lane] = step.lanes; });
  const LaneMask own = step.path.lanes & ~step.path.woken;
  if (step.lanes != step.path.lanes || views[firstLane(own)] != own) unmodelled("such a change of the active lanes");
  const LaneMask quads = ((own | own >> 1 | own >> 2 | own >> 3) & 0x11111111) * 0xf;
  step.path.lanes = step.has(Mod::PQUAD) ? quads : own;
  step.path.woken = step.path.lanes & ~own;
  step.warp.keepsPath = true;
}

void moveBarrier(Step& step) {
  Lanes& views = step.warp.convergence.at(convergenceBarrier(step));
  if (step.has(Mod::MACTIVE)) return moveActiveMask(step, views);
  Lanes values{};
  if (const Operand& source = step.op.value(0); source.kind == step.op.instruction.def(0).kind) {
    values = step.warp.convergence.at(source.reg);
    if (step.has(Mod::CLEAR))
      forLanes(step.lanes, [&](uint32_t lane) { step.warp.convergence.at(source.reg)[lane] = 0; });
  } else if (step.op.instruction.def(0).kind == OperandKind::Gpr && step.op.instruction.defCount != 0) {
    step.write(views);
    if (!step.has(Mod::CLEAR)) return;
  } else {
    values = step.bits(step.op.valueCount - 1);
    // ptxas lets lanes BREAK a barrier that others have saved, so restoring it cannot bring them back.
    Lanes& departed = step.warp.departed.at(convergenceBarrier(step));
    forLanes(step.lanes, [&](uint32_t lane) {
      const LaneMask gone = values[lane] & departed[lane];
      values[lane] &= ~gone;
      departed[lane] &= ~gone;
    });
  }
  forLanes(step.lanes, [&](uint32_t lane) { views[lane] = values[lane]; });
}

void syncWarp(Step& step) {
  Lanes masks;
  masks.fill(kAllLanes);
  if (!step.has(Mod::ALL)) masks = step.bits(0);
  for (LaneMask rest = takers(step); rest != 0;) {
    const LaneMask named = masks[firstLane(rest)];
    const LaneMask group = rest & step.lanesWhere([&](uint32_t lane) { return masks[lane] == named; });
    if ((group & ~named) != 0) {
      throw Stop{FaultKind::AbsentLane, fmt::format("the lane is not in its own mask {:#x}", named),
                 firstLane(group & ~named)};
    }
    blockLanes(step, group, Wait::WarpSync).named = named;
    rest &= ~group;
  }
}

void endCollective(Step& step) { step.path.partners = 0; }

void yieldTurn(Step& step) {
  step.unsettled = true;
  if (step.warp.waitingLanes(Wait::Rejoin) == 0) return;
  step.yielded = step.device.options.fixedSchedule ? ++step.warp.yields[firstLane(step.lanes)] % kPatience == 0
                                                   : step.device.schedule.below(kSeededPatience) == 0;
}

void blockBarrier(Step& step) {
  Warp& warp = step.warp;
  const LaneMask earlier = warp.waitingLanes(Wait::Gather);
  if ((earlier & ~step.path.partners) != 0) {
    throw Stop{FaultKind::AbsentLane,
               fmt::format("lanes {:#x} reach a barrier apart from lanes {:#x}", step.lanes, earlier)};
  }
  const uint32_t lane = firstLane(step.lanes);
  Arrival arrival = {.barrier = step.bits(0)[lane] & 0xf, .waits = !step.has(Mod::ARV)};
  if (step.op.valueCount > 1) {
    // With two registers, one holds both: the barrier in its low half and the count in its high half.
    const bool packed = step.op.value(0).kind == OperandKind::Gpr && step.op.value(1).kind == OperandKind::Gpr;
    arrival.threads = step.bits(1)[lane] >> (packed ? 16 : 0) & 0xfff;
  }
  if (arrival.threads % kLaneCount != 0) throw Stop{FaultKind::BadCode, "the thread count is no multiple of 32"};
  if (arrival.barrier >= step.device.kernel.barrierCount) {
    throw Stop{FaultKind::BadCode, fmt::format("barrier {} is used, but the kernel declares {}", arrival.barrier,
                                               step.device.kernel.barrierCount)};
  }
  arrival.votes = (earlier != 0 ? warp.arrival.votes : 0) | (step.has(Mod::RED) ? takers(step) : 0);
  warp.arrival = arrival;
  blockLanes(step, step.lanes, Wait::Gather);
}

void readBarrierResult(Step& step) {
  if (!step.has(Mod::RESULT)) unmodelled("this form");
  step.compute([&](uint32_t) { return step.warp.barrierVotes; });
  step.writePredicate(0, step.warp.barrierVerdict ? kAllLanes : 0);
}

void waitForScoreboard(Step& step) {
  const Op& op = step.op;
  if (op.valueCount == 1) return step.warp.await(static_cast<uint32_t>(op.value(0).value));
  if (op.value(0).kind != OperandKind::Scoreboard) unmodelled("this form");
  step.warp.await(1U << op.value(0).reg, static_cast<uint32_t>(op.value(1).value));
  if (op.valueCount > 2) step.warp.await(static_cast<uint32_t>(op.value(2).value));
}

void trap(Step& step) { throw Stop{FaultKind::Trap, "the kernel trapped", firstLane(step.lanes)}; }

/// Memory is sequentially consistent here, so fences and cache operations have nothing left to do.
void alreadyOrdered(Step&) {}

/// Only a profiler sees the event: the counters are stand-ins.
void signalProfiler(Step&) {}

constexpr std::array<Semantics, 26> kControlSemantics = {{
    {Mnemonic::BRA, branch, "DIV CONV U ANY"},
    {Mnemonic::BRX, branchRelative, ""},
    {Mnemonic::BRXU, branchRelative, ""},
    {Mnemonic::CALL, callOrReturn, "REL ABS NOINC"},
    {Mnemonic::RET, callOrReturn, "REL ABS NODEC"},
    {Mnemonic::LEPC, readProgramCounter, ""},
    {Mnemonic::EXIT, exitThreads, ""},
    {Mnemonic::BSSY, startRegion, "RELIABLE RECONVERGENT"},
    {Mnemonic::BSYNC, endRegion, "RELIABLE RECONVERGENT"},
    {Mnemonic::BREAK, leaveRegion, "RELIABLE"},
    {Mnemonic::BMOV, moveBarrier, "32 CLEAR MACTIVE PQUAD", Unit::Other},
    {Mnemonic::WARPSYNC, syncWarp, "ALL COLLECTIVE EXCLUSIVE"},
    {Mnemonic::ENDCOLLECTIVE, endCollective, ""},
    {Mnemonic::YIELD, yieldTurn, ""},
    {Mnemonic::NANOSLEEP, yieldTurn, "SYNCS WARP"},
    {Mnemonic::BAR, blockBarrier, "SYNC ARV RED POPC AND OR DEFER_BLOCKING", Unit::Other},
    {Mnemonic::B2R, readBarrierResult, "RESULT", Unit::Other},
    {Mnemonic::DEPBAR, waitForScoreboard, "LE"},
    {Mnemonic::BPT, trap, "TRAP INT"},
    {Mnemonic::NOP, alreadyOrdered, ""},
    {Mnemonic::PMTRIG, signalProfiler, ""},
    {Mnemonic::MEMBAR, alreadyOrdered, "ALL SC CTA SM GPU SYS VC", Unit::Global},
    {Mnemonic::ERRBAR, alreadyOrdered, ""},
    {Mnemonic::CGAERRBAR, alreadyOrdered, ""},
    {Mnemonic::CCTL, controlCache, "IVALL E PF1 PF2 PML2 DML2 RML2 C LDCU IV DEEP", Unit::Global},
    {Mnemonic::CCTLL, controlCache, "PF1 PF2", Unit::Global},
}};

}  // namespace

std::span<const Semantics> controlSemantics() { return kControlSemantics; }

}  // namespace ptxng::sim
