// What asynchronous copies and mbarriers need in the finished code.
#include <algorithm>

#include "emit/passes.h"
#include "mercury/codec.h"
#include "ori/builder.h"

namespace ptxng::emit {
namespace {

using ori::Instr;
using ori::Opcode;
using enum cubin::MbarrierUse;

constexpr size_t kSpacersBeforeCopy = 3;
constexpr size_t kSpacersBeforeFence = 4;

/// Whether a copy that followed it closely might reach shared memory first.
bool leadsToSpacers(const Instr& instr) {
  const ori::Effects effects = traits(instr.opcode).effects;
  return instr.opcode == Opcode::CALL || instr.opcode == Opcode::BAR || instr.opcode == Opcode::CGABAR_WAIT ||
         ((effects.reads | effects.writes) & ori::kShared) != 0;
}

/// For each block, whether a path to it has such an access after its last copy. Like ptxas, we count the entry as one.
IdMap<ori::BlockId, uint8_t> findExposedBlocks(const ori::Function& fn) {
  IdMap<ori::BlockId, uint8_t> exposed(fn.blocks.size());
  std::vector<ori::BlockId> pending;
  const auto expose = [&](ori::BlockId block) {
    if (std::exchange(exposed[block], 1) == 0) pending.push_back(block);
  };
  const auto lastAccess = [](const ori::Block& block) {
    const auto found = std::find_if(block.instrs.rbegin(), block.instrs.rend(),
                                    [](const Instr* instr) { return leadsToSpacers(*instr); });
    return found == block.instrs.rend() ? nullptr : *found;
  };
  expose(ori::BlockId(0));
  for (const ori::Block& block : fn.blocks) {
    const Instr* last = lastAccess(block);
    if (last != nullptr && last->opcode != Opcode::LDGSTS) std::ranges::for_each(block.succs, expose);
  }
  while (!pending.empty()) {
    const ori::Block& block = fn.blocks[pending.back()];
    pending.pop_back();
    if (lastAccess(block) == nullptr) std::ranges::for_each(block.succs, expose);
  }
  return exposed;
}

void emitSpacers(ori::Builder& builder, size_t count) {
  while (count-- != 0) builder.emit(Opcode::LDS, {}, {ori::kZero}, {ori::kZero}).guard() = ori::kFalse;
}

/// Calls `prefix(builder, block, index)` for each instruction, to emit what must come before it.
template <typename Prefix>
void insertPrefixes(ori::Function& fn, Prefix prefix) {
  std::vector<Instr*> code;
  ori::Builder builder(fn, code);
  for (size_t number = 0; number < fn.blocks.size(); ++number) {
    std::vector<Instr*>& instrs = fn.blocks[ori::BlockId(number)].instrs;
    for (size_t index = 0; index < instrs.size(); ++index) {
      builder.setLine(instrs[index]->line);
      prefix(builder, ori::BlockId(number), index);
      code.push_back(instrs[index]);
    }
    instrs.swap(code);
    code.clear();
  }
}

void spaceCopies(ori::Function& fn) {
  IdMap<ori::BlockId, uint8_t> exposed = findExposedBlocks(fn);
  insertPrefixes(fn, [&](ori::Builder& builder, ori::BlockId block, size_t index) {
    const Instr& instr = *fn.blocks[block].instrs[index];
    if (instr.opcode == Opcode::LDGSTS && exposed[block] != 0) emitSpacers(builder, kSpacersBeforeCopy);
    if (leadsToSpacers(instr)) exposed[block] = instr.opcode != Opcode::LDGSTS ? 1 : 0;
  });
}

/// One fence serves a whole series of `mbarrier.init`.
void removeRepeatedFences(ori::Block& block) {
  bool fenced = false;
  std::erase_if(block.instrs, [&](const Instr* instr) {
    if (instr->opcode == Opcode::FENCE_G && instr->mods.has(ori::Mod::S)) return std::exchange(fenced, true);
    const ori::Effects effects = traits(instr->opcode).effects;
    fenced &= effects.pure() || instr->opcode == Opcode::R2UR || instr->opcode == Opcode::SYNCS_LD_UNIFM;
    return false;
  });
}

cubin::MbarrierAccess describeMbarrierAccess(const target::Target& target, const Instr& instr, uint32_t address) {
  cubin::MbarrierUse use = Unlisted;
  if (instr.opcode == Opcode::SYNCS_BASIC) use = static_cast<cubin::MbarrierUse>(instr.uses().back().bits);
  if (instr.opcode == Opcode::SYNCS_LD_UNIFM) use = Initialize;
  if (instr.opcode == Opcode::ARRIVES) use = CopyArrive;
  if (use == Unlisted) return {.use = use};
  const ori::Operand base = instr.use(0);
  const bool uniform = isUniform(base.file);
  const auto numberOf = [](std::span<const ori::Operand> slots) {
    return static_cast<uint8_t>(!slots.empty() && slots[0].isReg() ? slots[0].bits : mercury::kRZ);
  };
  return {.address = address,
          .reg = base.isReg() && !uniform ? base.bits : mercury::kRZ,
          .offset = instr.offset,
          .use = use,
          .uniformReg = static_cast<uint8_t>(uniform ? base.bits : target.zeroUniform()),
          .stateReg = numberOf(instr.defs()),
          .countReg = numberOf(instr.uses().subspan(base.width))};
}

}  // namespace

void fitAsyncInstructions(ori::Function& fn) {
  if (fn.mayContain(Opcode::SYNCS_LD_UNIFM)) std::ranges::for_each(fn.blocks, removeRepeatedFences);
  if (fn.mayContain(Opcode::LDGSTS)) spaceCopies(fn);
}

/// Where a program may have copies in flight, ptxas spaces each MEMBAR too. Where it may use mbarriers, it puts a
/// block's MEMBAR before each wider one, which alone does not seem to order them.
void prepareMemoryBarriers(ori::Function& fn) {
  const bool unknown = fn.options.relocatable || fn.takesPartInCalls();
  const bool copies = (unknown && fn.target->has(mercury::Mnemonic::LDGSTS)) || fn.mayContain(Opcode::LDGSTS);
  const bool mbarriers = (unknown && fn.target->has(mercury::Mnemonic::SYNCS)) || fn.mayContain(Opcode::SYNCS_BASIC) ||
                         fn.mayContain(Opcode::SYNCS_LD_UNIFM);
  if (!fn.mayContain(Opcode::MEMBAR) || (!copies && !mbarriers)) return;
  insertPrefixes(fn, [&](ori::Builder& builder, ori::BlockId block, size_t index) {
    const Instr& instr = *fn.blocks[block].instrs[index];
    if (instr.opcode != Opcode::MEMBAR) return;
    if (copies) emitSpacers(builder, kSpacersBeforeFence);
    if (mbarriers && !instr.mods.has(ori::Mod::CTA)) {
      builder.emit(Opcode::MEMBAR, {ori::Mod::ALL, ori::Mod::CTA}, {}, {}).guard() = instr.guard();
    }
  });
}

void listMbarrierAccesses(ori::Function& fn) {
  const auto isPresent = [&](Opcode opcode) { return fn.mayContain(opcode); };
  if (std::ranges::none_of(std::array{Opcode::SYNCS_BASIC, Opcode::SYNCS_LD_UNIFM, Opcode::ARRIVES}, isPresent)) return;
  std::vector<cubin::MbarrierAccess>& accesses = fn.code.mbarrierAccesses;
  std::vector<uint32_t> blockStarts;
  uint32_t address = 0;
  size_t lastInitialization = SIZE_MAX;
  for (const ori::Block& block : fn.blocks) {
    blockStarts.push_back(address);
    for (const Instr* instr : block.instrs) {
      if (const cubin::MbarrierAccess access = describeMbarrierAccess(*fn.target, *instr, address);
          access.use != Unlisted) {
        if (access.use == Initialize) lastInitialization = accesses.size();
        accesses.push_back(access);
      }
      // A loop over lanes does not count, nor does the way back from a cold block.
      const bool loops = instr->opcode == Opcode::BRA && instr->mods.empty() &&
                         static_cast<size_t>(instr->offset) < blockStarts.size() &&
                         block.cold == fn.blocks[ori::BlockId(instr->offset)].cold;
      if (loops && lastInitialization != SIZE_MAX) {
        accesses[lastInitialization].repeats |= accesses[lastInitialization].address >= blockStarts[instr->offset];
      }
      address += mercury::kInstructionBytes;
    }
  }
}

}  // namespace ptxng::emit
