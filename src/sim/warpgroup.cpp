// Warpgroup products are computed as late as their waits allow. USETMAXREG trades registers within a block.
#include "sim/warpgroup.h"

#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <utility>

#include "sim/step.h"

namespace ptxng::sim {
namespace {

constexpr uint32_t kWarpsPerGroup = 4;
constexpr uint32_t kRegisterGranule = 8;

bool isWarpgroupProduct(const Op& op) {
  using enum Mnemonic;
  const Mnemonic mnemonic = op.instruction.mnemonic;
  return mnemonic == HGMMA || mnemonic == QGMMA || mnemonic == IGMMA || mnemonic == BGMMA;
}

bool continuesSums(const Op& earlier, const Op& later) {
  const auto shapeOf = [](const Op& op) { return op.instruction.mods[op.has(Mod::SP) ? 1 : 0]; };
  return isWarpgroupProduct(later) && later.writes == earlier.writes && shapeOf(later) == shapeOf(earlier);
}

void requireAllLanes(const Step& step) {
  if (step.lanes != step.warp.alive) throw Stop{FaultKind::AbsentLane, "only a part of the warp is here"};
}

void startProduct(Step& step) {
  requireAllLanes(step);
  const bool inRegisters = step.op.value(0).kind == OperandKind::Gpr;
  const uint32_t first = step.op.value(inRegisters ? 1 : 0).reg;
  Product product = {.op = &step.op, .addsSums = step.predicate(0) != 0};
  if (first != mercury::kURZ) product.descriptors = {step.uniformPair(first), step.uniformPair(first + 2)};
  step.warp.warpgroup.issue(product);
  step.written = step.op.liveResults;
}

/// A group finishes for all four warps at once, since code lets one thread release the shared memory after its wait.
void awaitProducts(Step& step) {
  requireAllLanes(step);
  if (step.has(Mod::ARRIVE)) return;
  Warp& warp = step.warp;
  const uint64_t issued = warp.warpgroup.groupCount();
  const uint64_t count = issued - std::min<uint64_t>(issued, step.op.value(0).value);
  const std::span<Warp> later =
      std::span(warp.block.warps).subspan(size_t{warp.index / kWarpsPerGroup} * kWarpsPerGroup);
  if (later.size() < kWarpsPerGroup) throw Stop{FaultKind::BadLaunch, "the warpgroup has fewer than four warps"};
  const std::span<Warp> group = later.first(kWarpsPerGroup);
  if (std::ranges::any_of(group, [&](const Warp& w) { return w.alive != 0 && w.warpgroup.groupCount() < count; })) {
    step.path.next = step.op.address;
    step.unsettled = true;
    return;
  }
  for (Warp& member : group) member.warpgroup.compute(member, count);
  warp.warpgroup.retire(count);
}

void changeRegisters(Step& step) {
  requireAllLanes(step);
  Warp& warp = step.warp;
  const auto rounded = [](uint32_t count) { return llvm::alignTo(count, kRegisterGranule); };
  const uint32_t before = warp.warpgroup.owned();
  const auto wanted = static_cast<uint32_t>(step.op.value(0).value);
  if (before == 0) throw Stop{FaultKind::BadCode, "the kernel does not declare that it changes its registers"};
  if (!warp.warpgroup.idle()) throw Stop{FaultKind::Hazard, "a warpgroup product is unfinished"};
  const bool grows = step.has(Mod::TRY_ALLOC);
  if (grows ? wanted < before : wanted > rounded(before)) {
    throw Stop{FaultKind::BadCode, fmt::format("the warp has {} registers", before)};
  }
  uint64_t taken = wanted;
  for (const Warp& other : warp.block.warps) taken += &other == &warp ? 0 : rounded(other.warpgroup.owned());
  const bool granted = taken <= warp.block.warps.size() * rounded(step.device.kernel.registerCount);
  if (grows) step.writePredicate(0, granted ? kAllLanes : 0);
  if (!granted) {
    step.unsettled = true;
    return;
  }
  const uint32_t kept = std::min(before, wanted) - target::kReservedRegisters;
  step.device.fillWithGarbage(&warp.registers[kept], (warp.registers.size() - kept) * sizeof(Lanes));
  warp.warpgroup.own(wanted);
}

constexpr auto kWarpgroupSemantics = std::to_array<Semantics>({
    {Mnemonic::HGMMA, startProduct, "64x SP F16 F32 BF16 TF32 negA negB negA.negB tnspA tnspB gsb0"},
    {Mnemonic::QGMMA, startProduct, "64x SP F16 F32 E4M3 E5M2 negA negB negA.negB gsb0"},
    {Mnemonic::IGMMA, startProduct, "64x SP U8 S8 SAT gsb0"},
    {Mnemonic::BGMMA, startProduct, "64x AND POPC gsb0"},
    {Mnemonic::WARPGROUP, awaitProducts, "ARRIVE DEPBAR LE gsb0"},
    {Mnemonic::USETMAXREG, changeRegisters, "TRY_ALLOC DEALLOC CTAPOOL", Unit::Other},
});

}  // namespace

void WarpgroupState::issue(const Product& product) {
  unfinished_.emplace_back(product).group = groupCount_;
  if (product.op->has(Mod::GSB0)) ++groupCount_;
  barred_ |= product.op->writes;
  held_ |= product.op->lateReads;
  watching_ = true;
}

void WarpgroupState::compute(Warp& warp, uint64_t count) {
  for (Product& product : unfinished_) {
    if (product.group < count && !std::exchange(product.computed, true)) computeProduct(warp, product);
  }
}

void WarpgroupState::retire(uint64_t count) {
  std::erase_if(unfinished_, [&](const Product& product) { return product.group < count; });
  updateRegisters();
}

void WarpgroupState::own(uint32_t count) {
  owned_ = count;
  updateRegisters();
}

void WarpgroupState::updateRegisters() {
  barred_.reset();
  held_.reset();
  for (uint32_t reg = owned_ - target::kReservedRegisters; owned_ != 0 && reg < kFirstUniformSlot; ++reg)
    barred_.set(reg);
  for (const Product& product : unfinished_) {
    barred_ |= product.op->writes;
    held_ |= product.op->lateReads;
  }
  watching_ = owned_ != 0 || !unfinished_.empty();
}

void WarpgroupState::checkEach(const Op& op) const {
  for (uint32_t reg = owned_ - target::kReservedRegisters; owned_ != 0 && reg < kFirstUniformSlot; ++reg) {
    if (op.touched[reg])
      throw Stop{FaultKind::BadCode, fmt::format("R{} is out of range; the warp has {} registers", reg, owned_)};
  }
  for (const Product& product : unfinished_) {
    const RegisterSet clash = (op.touched & product.op->writes) | (op.writes & product.op->lateReads);
    if (clash.none() || continuesSums(*product.op, op)) continue;
    uint32_t reg = 0;
    while (!clash[reg]) ++reg;
    throw Stop{FaultKind::Hazard,
               fmt::format("R{} is used with no wait for the product at {:#06x}", reg, product.op->address)};
  }
}

uint32_t mostRegisters(const cubin::Kernel& kernel) {
  const bool changes = std::ranges::any_of(kernel.attributes, [](const cubin::Attribute& attribute) {
    return attribute.code == cubin::AttributeCode::RegisterReconfiguration;
  });
  return changes ? kFirstUniformSlot : kernel.registerCount;
}

std::span<const Semantics> warpgroupSemantics() { return kWarpgroupSemantics; }

}  // namespace ptxng::sim
