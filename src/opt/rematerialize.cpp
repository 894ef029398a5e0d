// Values that are cheaper to compute again than to keep. The scheduler does more of this where it gains occupancy.
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>
#include <algorithm>
#include "analysis/liveness.h"
#include "opt/counted_loops.h"
#include "opt/evaluate.h"
#include "opt/loop_ends.h"
#include "opt/passes.h"
#include "ori/builder.h"
#include "ori/cfg.h"

namespace ptxng::opt {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Opcode;
using ori::Operand;

/// The `k` of a `value` that is `base + k`.
std::optional<uint32_t> distanceFrom(const ori::Function& fn, Operand base, Operand value) {
  if (base.isImm() && value.isImm()) return value.bits - base.bits;
  const Instr* sum = fn.defOf(value);
  if (sum == nullptr || !isPlainAdd(*sum) || sum->use(0) != base || !sum->use(1).isImm() ||
      sum->use(1).hasModifiers() || !sum->use(2).is(0))
    return std::nullopt;
  return sum->use(1).bits;
}

/// Gives the readers in each block their own copy of what `isRepeated` names.
template <typename Test>
void repeatInBlocks(ori::Function& fn, Test isRepeated) {
  std::vector<Instr*> code;
  llvm::SmallDenseMap<const Instr*, Instr*> copies;
  bool changed = false;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    Block& block = fn.blocks[BlockId(index)];
    code.clear();
    copies.clear();
    for (Instr* instr : block.instrs) {
      for (Operand& input : instr->inputs()) {
        if (instr->isPhi() || !isRepeated(input, BlockId(index))) continue;
        const Instr* def = fn.defOf(input);
        Instr*& copy = copies[def];
        if (copy == nullptr) (copy = code.emplace_back(fn.clone(*def)))->line = instr->line;
        input.retarget(copy->def(input.plain() == def->def().plain() ? 0 : 1));
      }
      code.push_back(instr);
    }
    if (copies.empty()) continue;
    block.instrs = code;
    changed = true;
  }
  if (changed) removeDeadCode(fn);
}

}  // namespace

void reloadConstantsAfterLoops(ori::Function& fn) {
  if (!hasCycle(fn)) return;
  const LoopEnds ends(fn);
  struct Reads {
    BlockId first;
    bool inLoop = false;
  };
  ori::SlotMap<Reads> reads(fn.values.size());
  bool hasLateReader = false;
  for (const auto [index, block] : llvm::enumerate(fn.blocks)) {
    const BlockId id(index);
    for (const Instr* instr : block.instrs) {
      if (readsBankOnly(*instr)) {
        for (const Operand def : instr->defs()) reads[def.value()].first = id;
      }
      forEachInput(*instr, [&](Operand input) {
        if (!reads[input].first.valid()) return;
        reads[input].inLoop |= ends.inLoop(id);
        hasLateReader |= ends.liesPastLoop(reads[input].first, id);
      });
    }
  }
  if (!hasLateReader) return;
  repeatInBlocks(fn, [&](Operand input, BlockId block) {
    const Reads own = reads[input];
    return own.first.valid() && !own.inLoop && ends.liesPastLoop(own.first, block);
  });
}

void deriveCounters(ori::Function& fn) {
  constexpr size_t kMostCounters = 12;
  ori::SlotMap<uint32_t> reads;
  std::vector<Instr*> sums;
  ori::Builder builder(fn, sums);
  bool changed = false;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    Block& block = fn.blocks[BlockId(index)];
    if (!loopsByItself(fn, BlockId(index))) continue;
    const size_t back = block.predIndex(BlockId(index));
    llvm::SmallVector<std::pair<const Instr*, uint32_t>, kMostCounters> counters;
    for (const Instr* phi : block.phis()) {
      const std::optional<uint32_t> step = distanceFrom(fn, phi->def(), phi->use(back));
      if (step && counters.size() < kMostCounters) counters.emplace_back(phi, *step);
    }
    for (auto& [phi, step] : counters) {
      for (const auto& [other, otherStep] : counters) {
        if (other == nullptr || other == phi || otherStep != step) continue;
        const std::optional<uint32_t> lead = distanceFrom(fn, other->use(1 - back), phi->use(1 - back));
        if (lead && reads.size() == 0) reads = analysis::countUses(fn);
        // Its own step must die, or the loop would grow.
        if (!lead || reads[phi->use(back).value()] != 1) continue;
        builder.setLine(fn.defOf(phi->use(back))->line);
        builder.emit(Opcode::IADD3, {}, {phi->def()}, {other->def(), ori::imm(*lead), ori::kZero});
        std::erase(block.instrs, std::exchange(phi, nullptr));
        changed = true;
        break;
      }
    }
    // One may be computed from another that was replaced after it.
    std::ranges::reverse(sums);
    block.instrs.insert(block.instrs.begin() + std::ssize(block.phis()), sums.begin(), sums.end());
    sums.clear();
  }
  if (changed) foldAddresses(fn);
}

void recoverCountersAfterLoops(ori::Function& fn) {
  struct Counter {
    BlockId loop;
    Operand next;
    uint32_t step = 0;
  };
  ori::SlotMap<Counter> counters;
  std::vector<Instr*> code;
  ori::Builder builder(fn, code);
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const BlockId id(index);
    Block& block = fn.blocks[id];
    if (loopsByItself(fn, id)) {
      counters.resize(fn.values.size());
      for (const Instr* phi : block.phis()) {
        const Operand next = phi->use(block.predIndex(id));
        if (const std::optional<uint32_t> step = distanceFrom(fn, phi->def(), next))
          counters[phi->def().value()] = {id, next, *step};
      }
    }
    if (counters.size() == 0 || llvm::is_contained(block.succs, id)) continue;
    code.clear();
    llvm::SmallDenseMap<uint32_t, Operand> recovered;
    for (Instr* instr : block.instrs) {
      for (Operand& input : instr->inputs()) {
        if (!counters.lookUp(input).loop.valid() || instr->isPhi()) continue;
        const Counter counter = counters[input.value()];
        Operand& old = recovered[input.bits];
        builder.setLine(instr->line);
        if (old.isUndef()) old = builder.add(counter.next, ori::imm(0 - counter.step));
        input.retarget(old);
      }
      code.push_back(instr);
    }
    if (!recovered.empty()) block.instrs = code;
  }
}

void repeatComparisons(ori::Function& fn) {
  // Each block needs some predicates for itself.
  constexpr ptrdiff_t kMostKeptPredicates = 5;
  constexpr size_t kFewestBlocks = 4;
  if (fn.blocks.size() < kFewestBlocks) return;
  const ori::SlotMap<BlockId> homes = analysis::findHomes(fn);
  const auto isPredicateFromAfar = [&](Operand input, BlockId block) {
    return input.file == ori::RegFile::Pred && input.isValue() && homes.contains(input.value()) &&
           homes[input.value()] != block;
  };
  llvm::SmallVector<uint32_t, kMostKeptPredicates + 1> farRead;
  for (const auto [index, block] : llvm::enumerate(fn.blocks)) {
    if (std::ssize(farRead) > kMostKeptPredicates) break;
    for (const Instr* instr : block.instrs) {
      for (const Operand input : instr->inputs()) {
        if (isPredicateFromAfar(input, BlockId(index)) && std::ssize(farRead) <= kMostKeptPredicates &&
            !llvm::is_contained(farRead, input.bits))
          farRead.push_back(input.bits);
      }
    }
  }
  if (std::ssize(farRead) <= kMostKeptPredicates) return;

  const analysis::Liveness ofPredicates(fn, {.onlyFile = ori::RegFile::Pred});
  IdMap<ori::ValueId, uint8_t> crowded;
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const std::span<const ori::ValueId> predicates = ofPredicates.liveIn(BlockId(index));
    if (std::ssize(predicates) <= kMostKeptPredicates) continue;
    crowded.resize(fn.values.size());
    for (const ori::ValueId value : predicates) crowded[value] = 1;
  }
  if (crowded.size() == 0) return;
  const analysis::Liveness liveness(fn, {.atStarts = false});
  repeatInBlocks(fn, [&](Operand input, BlockId block) {
    if (!isPredicateFromAfar(input, block) || crowded[input.value()] == 0) return false;
    const Instr& test = *fn.defOf(input);
    return (test.is(Opcode::ISETP) || test.is(Opcode::FSETP)) && test.defCount == 1 && !test.isGuarded() &&
           std::ranges::all_of(test.uses(), [&](Operand source) {
             return source.isImm() || (source.isValue() && !isPredicate(source.file) &&
                                       std::ranges::binary_search(liveness.liveOut(block), source.value()));
           });
  });
}

}  // namespace ptxng::opt
