// setmaxnreg.
#include <fmt/core.h>

#include <algorithm>

#include "ori/builder.h"
#include "ori/cfg.h"
#include "ori/warpgroup.h"
#include "support/diagnostics.h"
#include "warpgroup/passes.h"

namespace ptxng::warpgroup {
namespace {

using ori::Block;
using ori::BlockId;
using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::RegFile;

bool isChange(const Instr* instr) { return instr->opcode == Opcode::SETMAXREG; }
bool isRequest(const Instr* instr) { return isChange(instr) && instr->mods.has(Mod::TRY_ALLOC); }

/// Moves the instructions from `index` on to a new block, which the old one jumps to.
BlockId splitAt(ori::Function& fn, BlockId id, size_t index) {
  const BlockId rest = fn.blocks.add(
      {.position = fn.blocks[id].position, .cold = fn.blocks[id].cold, .converged = fn.blocks[id].converged});
  Block& head = fn.blocks[id];
  Block& tail = fn.blocks[rest];
  tail.instrs.assign(head.instrs.begin() + static_cast<ptrdiff_t>(index), head.instrs.end());
  head.instrs.resize(index);
  tail.succs = std::exchange(head.succs, {});
  for (const BlockId succ : tail.succs) std::ranges::replace(fn.blocks[succ].preds, id, rest);
  ori::Builder builder(fn, head.instrs);
  builder.setLine(tail.instrs.front()->line);
  builder.emit(Opcode::BRA, {}, {}, {});
  addEdge(fn, id, rest);
  return rest;
}

/// Calls `visit(block, index)` for each instruction that passes `test`, last first, so that it may split the block.
template <typename Visit>
void forEachFromTheEnd(ori::Function& fn, bool (*test)(const Instr*), Visit visit) {
  const size_t count = fn.blocks.size();
  for (size_t number = 0; number < count; ++number) {
    const BlockId id(number);
    for (size_t index = fn.blocks[id].instrs.size(); index-- > 0;) {
      if (test(fn.blocks[id].instrs[index])) visit(id, index);
    }
  }
  if (fn.blocks.size() != count) sortBlocks(fn);
}

bool contains(const ori::Function& fn, bool (*test)(const Instr*)) {
  return std::ranges::any_of(fn.blocks, [&](const Block& block) { return std::ranges::any_of(block.instrs, test); });
}

ori::IgnoredChanges obstacleToChanges(const ori::Function& fn) {
  if (fn.options.relocatable) return ori::IgnoredChanges::Relocatable;
  // A callee knows nothing of the count that it is called with. The driver's functions make do with any.
  const auto callsFunction = [](const Instr* instr) {
    return instr->opcode == Opcode::CALL && instr->mods.has(Mod::REL);
  };
  if (!fn.isKernel || contains(fn, callsFunction)) return ori::IgnoredChanges::Call;
  return fn.resources.launchRegisters == 0 ? ori::IgnoredChanges::UnknownCount : ori::IgnoredChanges::None;
}

bool productsFit(const ori::Function& fn) {
  const IdMap<BlockId, uint32_t> owned = ownedRegisters(fn);
  for (size_t number = 0; number < fn.blocks.size(); ++number) {
    for (const Instr* instr : fn.blocks[BlockId(number)].instrs) {
      if (instr->opcode == Opcode::GMMA && registersNeededBy(*instr) > owned[BlockId(number)]) return false;
    }
  }
  return true;
}

uint32_t mostRegisters(const ori::Function& fn) {
  uint32_t most = fn.resources.launchRegisters;
  for (const Block& block : fn.blocks) {
    for (const Instr* instr : block.instrs) most = std::max(most, isRequest(instr) ? instr->use(0).bits : 0);
  }
  return most;
}

void checkReleases(const ori::Function& fn, uint32_t most) {
  for (const Block& block : fn.blocks) {
    for (const Instr* instr : block.instrs) {
      if (!isChange(instr) || instr->use(0).bits <= most) continue;
      throw CompileError(instr->line,
                         fmt::format("setmaxnreg.dec asks for {} registers, but a warp never has more than {}",
                                     instr->use(0).bits, most));
    }
  }
}

}  // namespace

void planRegisterChanges(ori::Function& fn) {
  if (!fn.mayContain(Opcode::SETMAXREG)) return;
  ori::Resources& resources = fn.resources;
  const uint32_t limit = resources.registerLimit;
  if (!contains(fn, isChange)) return;
  resources.ignoredChanges = obstacleToChanges(fn);
  if (resources.ignoredChanges == ori::IgnoredChanges::None) {
    const uint32_t most = mostRegisters(fn);
    checkReleases(fn, most);
    resources.registerLimit = std::min(most, fn.target->maxRegisters);
    resources.changesRegisters = true;
    forEachFromTheEnd(fn, isChange, [&](BlockId id, size_t index) {
      Instr& change = *fn.blocks[id].instrs[index];
      splitAt(fn, id, isRequest(&change) ? index + 1 : index);
      if (!isRequest(&change)) return;
      // The second result is for the branch that repeats it.
      fn.reshape(change, 2, 1, 0);
      change.def(0) = fn.newValue(RegFile::UPred);
      change.def(1) = fn.newValue(RegFile::Pred);
      fn.recordDefs(change);
    });
    if (productsFit(fn)) {
      resources.scratchRegisters = resources.launchRegisters - limit;
      resources.compatibility.include(cubin::kChangesRegisters);
      return;
    }
    resources.ignoredChanges = ori::IgnoredChanges::TooFewRegisters;
  }
  resources.changesRegisters = false;
  resources.registerLimit = limit;
  for (Block& block : fn.blocks) std::erase_if(block.instrs, isChange);
}

void repeatRegisterRequests(ori::Function& fn) {
  if (!fn.resources.changesRegisters) return;
  fn.resources.registerCount = fn.resources.launchRegisters;
  forEachFromTheEnd(fn, isRequest, [&](BlockId id, size_t index) {
    Instr& request = *fn.blocks[id].instrs[index];
    const ori::Operand granted = request.def(1);
    fn.reshape(request, 1, 1, 0);
    splitAt(fn, id, index + 1);
    const BlockId loop = splitAt(fn, id, index);
    Block& block = fn.blocks[loop];
    block.instrs.pop_back();
    ori::Builder builder(fn, block.instrs);
    builder.setLine(request.line);
    builder.emit(Opcode::PLOP3, {}, {granted}, {ori::kTrue, ori::kTrue, request.def(), ori::imm(0x80), ori::kZero});
    builder.emit(Opcode::BRA, {}, {}, {}).guard() = inverted(granted);
    block.succs.insert(block.succs.begin(), loop);
    block.preds.push_back(loop);
  });
}

}  // namespace ptxng::warpgroup
