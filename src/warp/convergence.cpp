#include "warp/convergence.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "analysis/block_uniformity.h"
#include "mercury/codec.h"

namespace ptxng::warp {
namespace {

using ori::Block;
using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

/// Facts flow round a loop once in each pass. After this many we stop hoping, so that time stays linear.
constexpr uint32_t kHopefulPasses = 10;
/// A value that is handed on from phi to phi takes a pass for each. After this many, all phis are taken to vary.
constexpr uint32_t kPatientPasses = 32;

/// The most instructions that split lanes run apart to save a barrier, and one that also needs BREAKs.
constexpr size_t kPlainBarrierWorth = 2;
constexpr size_t kBrokenBarrierWorth = 10;
constexpr size_t kLongTail = 1000;

bool mayPairUp(const Instr& a, const Instr& b) {
  return a.opcode == b.opcode && (a.mods == b.mods || a.opcode == Opcode::BAR);
}

bool isActiveMask(const Instr& instr) {
  return instr.is(Opcode::VOTE) && instr.use(0).is(1) && instr.def().isValue() && !instr.isGuarded();
}

}  // namespace

bool isBlockOrClusterBarrier(const Instr& instr) {
  return instr.opcode == Opcode::BAR || instr.opcode == Opcode::CGABAR_ARV || instr.opcode == Opcode::CGABAR_WAIT;
}

bool countsBystanders(const Instr& instr) {
  return instr.opcode != Opcode::SHFL && instr.opcode != Opcode::WARPSYNC && !isBlockOrClusterBarrier(instr);
}

Operand maskOf(const Instr& instr) { return instr.form == ori::Form::Masked ? instr.uses().back() : ori::imm(~0U); }

Convergence::Convergence(const ori::Function& fn, const Scopes& scopes)
    : fn_(fn), scopes_(scopes), blocks_(fn.blocks.size()), spreads_(fn.values.size()), areas_(2 * fn.blocks.size()) {
  for (uint32_t area = 0; area < areas_.size(); ++area) areas_[area].leader = area;
  // Other lanes may be in another function, at an operation that we cannot see.
  allCollective_ = fn.takesPartInCalls();
  for (uint32_t pass = 0; std::exchange(unsettled_, false); ++pass) {
    if (pass == kHopefulPasses) assumeTheWorst();
    for (const BlockId block : scopes.order()) {
      if (pass == kPatientPasses) {
        for (const Instr* phi : fn.blocks[block].phis()) raise(phi->def(), Spread::Varying);
      }
      Cursor at = enter(block);
      for (const Instr* instr : fn.blocks[block].instrs) {
        if (!instr->isPhi()) visit(*instr, at);
      }
      leave(at);
    }
    numberBarriers();
  }
  dropUnprofitableBarriers();
  numberBarriers();
}

Convergence::Spread Convergence::spreadOf(Operand operand) const {
  if (!fn_.isKernel && operand.isReg() && operand.file == ori::RegFile::Gpr) return Spread::Varying;
  return operand.isUndef() ? Spread::Varying : spreads_[operand];
}

Convergence::Spread Convergence::widestSpread(std::span<const Operand> operands) const {
  Spread widest = Spread::Uniform;
  for (const Operand operand : operands) widest = std::max(widest, spreadOf(operand));
  return widest;
}

Convergence::Spread Convergence::resultSpread(const Instr& instr, const Cursor& at) const {
  const Spread together = at.split == kWhole ? Spread::Uniform : Spread::Grouped;
  const auto shared = [&](Spread spread) { return instr.isGuarded() ? Spread::Varying : std::max(together, spread); };
  switch (instr.opcode) {
    case Opcode::S2R:
    case Opcode::CS2R_32:
      return analysis::isSameForBlock(fn_, instr.use(0)) ? widestSpread(instr.inputs()) : Spread::Varying;
    case Opcode::LDG:
    case Opcode::LDS:
      return std::max(together, widestSpread(instr.inputs()));
    case Opcode::SYNCS_BASIC:
      if (!instr.mods.has(Mod::PHASECHK)) return Spread::Varying;
      // Predication leaves the result undefined only where nothing depends on it.
      if (instr.tiedCount == 1 && instr.tied()[0].isUndef())
        return std::max({together, widestSpread(instr.uses()), spreadOf(instr.guard())});
      return std::max(together, widestSpread(instr.inputs()));
    case Opcode::VOTE:
    case Opcode::REDUX:
    case Opcode::BAR:
      return shared(spreadOf(maskOf(instr)));
    case Opcode::SHFL: {
      const bool broadcasts = instr.mods.has(Mod::IDX) && instr.use(2).is(0x1f);
      return broadcasts ? shared(std::max(spreadOf(instr.use(1)), spreadOf(maskOf(instr)))) : Spread::Varying;
    }
    default: {
      if (!traits(instr.opcode).effects.pure()) return Spread::Varying;
      if (!fn_.isKernel) return widestSpread(instr.inputs());
      Spread widest = Spread::Uniform;
      forEachInput(instr, [&](Operand input) {
        widest = std::max(widest, input.isUndef() ? Spread::Varying : spreads_[input]);
      });
      return widest;
    }
  }
}

void Convergence::raise(Operand result, Spread spread) {
  // Only there can a use come before its definition in the order of scopes.
  unsettled_ |= scopes_.hasIrreducibleCycle() && result.isValue() && spreads_[result] < spread;
  spreads_[result] = std::max(spreads_[result], spread);
  spreads_.spare() = Spread::Uniform;
}

Convergence::Cursor Convergence::enter(BlockId block) {
  const Block& code = fn_.blocks[block];
  BlockFacts& facts = blocks_[block];
  Cursor at = {.block = block, .area = block.index()};
  const Split start = code.preds.empty() ? kUntraceable : scopes_.start(block);
  if (code.preds.empty() && !fn_.isKernel) at.split = kUntraceable;
  size_t splitEdges = 0;
  for (const BlockId pred : code.preds) {
    const Split split = blocks_[pred].afterBranch;
    if (split == kWhole) continue;
    ++splitEdges;
    // What parted in an earlier iteration is the concern of the scopes around the loop.
    at.split = std::max(at.split, scopes_.place(pred) >= scopes_.place(block) ? std::min(split, start) : split);
    uniteAreas(at.area, blocks_[pred].areaAfter);
  }

  const bool parted = at.split >= start;
  const Spread least = parted ? Spread::Varying : at.split == kWhole ? Spread::Uniform : Spread::Grouped;
  for (const Instr* phi : code.phis()) raise(phi->def(), std::max(least, widestSpread(phi->uses())));

  // If one way round an operation gathers the whole warp, lanes can only take the other on their way out.
  const bool bypass = splitEdges == 1 && code.preds.size() == 2 &&
                      llvm::is_contained(code.preds, scopes_.head(block)) &&
                      blocks_[scopes_.head(block)].afterBranch != kWhole;
  facts.hasBarrier = parted && scopes_.isJoin(block) && !facts.tooDeep && !bypass;
  if (facts.hasBarrier) {
    const BlockFacts& head = blocks_[scopes_.head(block)];
    at.split = facts.escaped ? start : facts.leaky ? std::max(head.beforeBranch, kUntraceable) : head.beforeBranch;
    if (at.split != kWhole) uniteAreas(at.area, head.areaAfter);
  }
  facts.converged = at.split == kWhole;
  if (facts.converged) at.area = static_cast<uint32_t>(fn_.blocks.size()) + block.index();
  return at;
}

void Convergence::visit(const Instr& instr, Cursor& at) {
  if (instr.form == ori::Form::Masked || instr.flags.aligned) {
    meetings_[&instr] = meet(instr, at);
  } else if (instr.opcode == Opcode::YIELD || instr.opcode == Opcode::NANOSLEEP) {
    if (at.split != kWhole) markLeaky(at.block);
  } else if (instr.opcode == Opcode::CALL) {
    // The callee may yield, or let its lanes return apart.
    markLeaky(at.block);
    at.split = std::max(at.split, kUntraceable);
    at.metMask = Operand{};
    blocks_[at.block].converged = false;
  } else if (isActiveMask(instr)) {
    at.metMask = instr.def();
    at.metExactly = true;
  }
  if (instr.defCount == 0 || (instr.defCount == 1 && spreads_[instr.def()] == Spread::Varying)) return;
  const Spread spread = resultSpread(instr, at);
  for (const Operand result : instr.defs()) raise(result, spread);
}

Meeting Convergence::meet(const Instr& instr, Cursor& at) {
  const Operand mask = maskOf(instr);
  const bool oneGroup = isUniform(mask);
  const bool met = mask == at.metMask;
  const bool mustPart = countsBystanders(instr) && !oneGroup && !(met && at.metExactly);
  if (at.split == kWhole) return mustPart ? Meeting::Partition : Meeting::Present;
  if (met && !mustPart) return Meeting::Present;

  markLeaky(at.block);
  if (!oneGroup) at.split = scopes_.place(at.block);
  if (!instr.flags.aligned && !met) {
    listInArea(instr, at.area);
    if (allCollective_ || collective_.contains(&instr)) {
      at.metMask = Operand();
      return Meeting::Collective;
    }
  }
  at.metMask = mask;
  at.metExactly = mustPart;
  if (mask.is(~0U)) {
    at.split = kWhole;
    at.area = static_cast<uint32_t>(fn_.blocks.size()) + at.block.index();
  }
  return Meeting::Wait;
}

void Convergence::leave(const Cursor& at) {
  const Block& code = fn_.blocks[at.block];
  const Instr& branch = code.terminator();
  BlockFacts& facts = blocks_[at.block];
  const Spread tolerated = at.split == kWhole ? Spread::Uniform : Spread::Grouped;
  const bool diverges = code.succs.size() > 1 && widestSpread(branch.inputs()) > tolerated;
  const auto goesOn = [&](BlockId succ) {
    const Block& next = fn_.blocks[succ];
    return succ > at.block &&
           (next.instrs.size() > next.phis().size() + 1 || next.succs.size() != 1 || next.succs[0] > succ);
  };
  // With marks or fences before the EXIT, the lanes that leave are still there.
  facts.shedsLanes = diverges && !fn_.options.debug && !fn_.options.errorsVisibleAtExit &&
                     branch.opcode == Opcode::BRA &&
                     (onlyExits(fn_, code.succs[0]) || (onlyExits(fn_, code.succs[1]) && goesOn(code.succs[0])));
  const Split after = diverges && !facts.shedsLanes ? scopes_.place(at.block) : at.split;
  const Split assumed = facts.afterBranch;
  facts.beforeBranch = at.split;
  facts.afterBranch = after;
  facts.areaAfter = at.area;

  for (const BlockId succ : code.succs) {
    if (onlyExits(fn_, succ)) continue;
    scopes_.forEachEscaped(at.block, succ,
                           [&](BlockId scope) { blocks_[scope].escaped |= after >= scopes_.start(scope); });
    if (scopes_.place(succ) > scopes_.place(at.block)) continue;
    // The successor was visited under assumptions about this edge.
    facts.afterBranch = std::max(after, assumed);
    unsettled_ |= std::min(after, scopes_.start(succ)) > assumed;
    if (facts.afterBranch != kWhole) uniteAreas(at.area, succ.index());
    const size_t edge = fn_.blocks[succ].predIndex(at.block);
    for (const Instr* phi : fn_.blocks[succ].phis()) unsettled_ |= spreadOf(phi->use(edge)) > spreadOf(phi->def());
  }
}

void Convergence::markLeaky(BlockId block) {
  BlockId scope = scopes_.around(block);
  while (scope.valid() && !std::exchange(blocks_[scope].leaky, true)) scope = scopes_.around(scope);
}

uint32_t Convergence::findArea(uint32_t area) {
  while (areas_[area].leader != area) area = areas_[area].leader = areas_[areas_[area].leader].leader;
  return area;
}

void Convergence::uniteAreas(uint32_t a, uint32_t b) {
  const uint32_t kept = findArea(b);
  const uint32_t absorbed = findArea(a);
  if (kept == absorbed) return;
  areas_[absorbed].leader = kept;
  for (const Instr* operation : std::exchange(areas_[absorbed].operations, {})) listInArea(*operation, kept);
}

void Convergence::listInArea(const Instr& operation, uint32_t area) {
  auto& listed = areas_[findArea(area)].operations;
  const auto* partner = std::ranges::find_if(listed, [&](const Instr* other) { return mayPairUp(operation, *other); });
  if (partner == listed.end()) return listed.push_back(&operation);
  if (*partner == &operation) return;
  for (const Instr* member : {&operation, *partner}) unsettled_ |= collective_.insert(member).second && !allCollective_;
}

void Convergence::assumeTheWorst() {
  allCollective_ = true;
  for (const BlockId block : scopes_.order()) {
    const auto& succs = fn_.blocks[block].succs;
    if (std::ranges::any_of(succs, [&](BlockId succ) { return scopes_.place(succ) <= scopes_.place(block); })) {
      blocks_[block].afterBranch = scopes_.place(block);
    }
  }
}

void Convergence::numberBarriers() {
  // A scope's join comes after those of the scopes within it.
  for (const BlockId block : llvm::reverse(scopes_.order())) {
    const BlockId scope = scopes_.around(block);
    BlockFacts& facts = blocks_[block];
    facts.barrierDepth = scope.valid() ? barrierDepth(scope) + (hasBarrier(scope) ? 1 : 0) : 0;
    if (facts.hasBarrier && facts.barrierDepth >= kScopeBarrierCount) facts.tooDeep = unsettled_ = true;
  }
}

void Convergence::dropUnprofitableBarriers() {
  // How many instructions lead straight from a block's start to the next BSYNC or to the exit.
  IdMap<BlockId, size_t> tail(fn_.blocks.size(), kLongTail);
  IdMap<BlockId, BlockId> next(fn_.blocks.size());
  for (const BlockId block : llvm::reverse(scopes_.order())) {
    const Block& code = fn_.blocks[block];
    const auto goesOn = [&](BlockId succ) { return !onlyExits(fn_, succ); };
    size_t length = code.instrs.size() - code.phis().size() - (code.succs.size() > 1 ? 0 : 1);
    if (length > kBrokenBarrierWorth || std::ranges::count_if(code.succs, goesOn) > 1) continue;
    if (std::ranges::any_of(code.instrs, [](const Instr* instr) { return effectsOf(*instr).convergent; })) continue;
    if (const auto* succ = std::ranges::find_if(code.succs, goesOn); succ != code.succs.end()) {
      if (scopes_.place(*succ) <= scopes_.place(block)) continue;
      if (!hasBarrier(*succ)) next[block] = *succ;
      if (!hasBarrier(*succ) || scopes_.start(*succ) >= scopes_.place(block))
        length += hasBarrier(*succ) ? kLongTail : tail[*succ];
    }
    tail[block] = length;
    BlockFacts& facts = blocks_[block];
    if (!facts.hasBarrier || length > (facts.escaped ? kBrokenBarrierWorth : kPlainBarrierWorth)) continue;
    facts.hasBarrier = false;
    for (BlockId apart = block; apart.valid(); apart = std::exchange(next[apart], {})) blocks_[apart].converged = false;
  }
}

}  // namespace ptxng::warp
