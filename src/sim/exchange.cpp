// Instructions that pass values between the lanes of a warp.
#include <fmt/core.h>

#include <algorithm>

#include "sim/step.h"

namespace ptxng::sim {
namespace {

LaneMask participants(const Step& step) { return step.lanes | step.path.partners; }

/// What each participant offers.
template <typename Values>
Values withPartners(const Step& step, Values values) {
  forLanes(step.path.partners, [&](uint32_t lane) { values[lane] = step.path.offered[lane]; });
  return values;
}

void shuffle(Step& step) {
  const Lanes values = withPartners(step, step.bits(0)), operand = step.bits(1), control = step.bits(2);
  const LaneMask present = participants(step);
  const LaneMask absent = step.path.named & step.warp.alive & ~(step.path.lanes | present);
  LaneMask inRange = 0;
  step.compute([&](uint32_t lane) -> uint64_t {
    const int self = static_cast<int>(lane), by = static_cast<int>(operand[lane] & 31);
    const int segment = static_cast<int>(control[lane] >> 8 & 31);
    const int limit = (self & segment) | (static_cast<int>(control[lane] & 31) & ~segment);
    const int wanted = step.has(Mod::UP)     ? self - by
                       : step.has(Mod::DOWN) ? self + by
                       : step.has(Mod::BFLY) ? self ^ by
                                             : (self & segment) | (by & ~segment);
    const bool valid = step.has(Mod::UP) ? wanted >= limit : wanted <= limit;
    const uint32_t source = valid ? wanted : lane;
    inRange |= static_cast<LaneMask>(valid) << lane;
    if (hasLane(absent, source)) {
      throw Stop{FaultKind::AbsentLane,
                 fmt::format("lane {} is on another path; lanes {:#x} are here", source, present), lane};
    }
    return hasLane(present, source) ? values[source] : step.device.garbage.next();
  });
  step.writePredicate(0, inRange);
}

void vote(Step& step) {
  const LaneMask present = participants(step);
  LaneMask ballot = step.predicate(0) & step.lanes;
  forLanes(step.path.partners, [&](uint32_t lane) { ballot |= step.path.offered[lane] << lane; });
  // This is `activemask`, whose result names the lanes of the operations that follow.
  if (step.op.instruction.use(0).reg == mercury::kPT && ballot != 0) step.path.named = present;
  const bool verdict = step.has(Mod::ANY) ? ballot != 0 : ballot == present || (step.has(Mod::EQ) && ballot == 0);
  step.compute([&](uint32_t) { return ballot; });
  step.writePredicate(0, verdict ? kAllLanes : 0);
}

void match(Step& step) {
  WideLanes values{};
  if (step.has(Mod::U64)) {
    values = withPartners(step, step.rawWide(0));
  } else {
    std::ranges::copy(withPartners(step, step.bits(0)), values.begin());
  }
  const LaneMask present = participants(step);
  bool allSame = true;
  step.compute([&](uint32_t lane) {
    LaneMask same = 0;
    forLanes(present, [&](uint32_t other) { same |= static_cast<LaneMask>(values[other] == values[lane]) << other; });
    allSame = same == present;
    return step.has(Mod::ALL) && !allSame ? 0 : same;
  });
  if (step.has(Mod::ALL)) step.writePredicate(0, allSame ? kAllLanes : 0);
}

void reduceLanes(Step& step) {
  const Lanes values = withPartners(step, step.bits(0));
  const LaneMask present = participants(step);
  const uint32_t bias = step.has(Mod::S32) ? 1U << 31 : 0;
  uint32_t total = values[firstLane(present)];
  forLanes(present & (present - 1), [&](uint32_t lane) {
    const uint32_t value = values[lane];
    if (step.has(Mod::MIN) || step.has(Mod::MAX)) {
      total = ((total ^ bias) < (value ^ bias)) == step.has(Mod::MIN) ? total : value;
    } else {
      total = step.has(Mod::SUM)   ? total + value
              : step.has(Mod::OR)  ? total | value
              : step.has(Mod::XOR) ? total ^ value
                                   : total & value;
    }
  });
  step.compute([&](uint32_t) { return total; });
}

void reduceFloats(Step& step) {
  if (!step.has(Mod::F32)) return reduceLanes(step);
  const Lanes values = withPartners(step, step.bits(0));
  const bool magnitudes = step.has(Mod::MINABS) || step.has(Mod::MAXABS);
  const auto at = [&](uint32_t lane) { return magnitudes ? kF32.magnitude(values[lane]) : values[lane]; };
  uint64_t total = at(firstLane(participants(step)));
  forLanes(participants(step), [&](uint32_t lane) {
    total = minOrMax(step.op, kF32, total, at(lane), step.has(Mod::MIN) || step.has(Mod::MINABS), 0);
  });
  step.compute([&](uint32_t) { return total; });
}

void elect(Step& step) {
  const LaneMask named = step.op.valueCount != 0 ? step.bits(0)[0] : kAllLanes;
  const LaneMask candidates = participants(step) & step.predicate(0) & named;
  step.compute([&](uint32_t) { return firstLane(candidates); });
  step.writePredicate(0, candidates & -candidates);
}

/// Which lane is read is unpublished, so any may be. The predicate marks the lanes whose value is another; loops that
/// use it need each R2UR to read the same lane.
void moveToUniform(Step& step) {
  const Lanes values = step.bits(0);
  LaneMask rest = step.lanes;
  const bool compares = step.op.liveResults > 1;
  for (uint32_t skip = compares ? 0 : step.device.garbage.below(std::popcount(rest)); skip != 0; --skip)
    rest &= rest - 1;
  const uint32_t chosen = values[firstLane(rest)];
  step.compute([&](uint32_t) { return chosen; });
  const LaneMask before = step.has(Mod::OR) ? step.predicate(step.op.instruction.def(1)) : 0;
  step.writePredicate(0, before | step.lanesWhere([&](uint32_t lane) { return values[lane] != chosen; }));
}

constexpr std::array<Semantics, 8> kWarpSemantics = {{
    {Mnemonic::SHFL, shuffle, "IDX UP DOWN BFLY", Unit::Shared},
    {Mnemonic::VOTE, vote, "ALL ANY EQ"},
    {Mnemonic::VOTEU, vote, "ALL ANY EQ"},
    {Mnemonic::MATCH, match, "ALL ANY U64", Unit::Other},
    {Mnemonic::REDUX, reduceLanes, "AND OR XOR SUM MIN MAX S32", Unit::Reduction},
    {Mnemonic::CREDUX, reduceFloats, "MIN MAX MINABS MAXABS S32 F32 NAN"},
    {Mnemonic::ELECT, elect, ""},
    {Mnemonic::R2UR, moveToUniform, "OR BROADCAST FILL"},
}};

}  // namespace

std::span<const Semantics> warpSemantics() { return kWarpSemantics; }

}  // namespace ptxng::sim
