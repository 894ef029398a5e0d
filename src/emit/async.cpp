// What asynchronous copies and mbarriers need in the finished code.
#include <algorithm>

#include "emit/passes.h"
#include "mercury/codec.h"
#include "ori/builder.h"

namespace ptxng::emit {
namespace {

using ori::Instr;
using ori::Opcode;

constexpr size_t kSpacerCount = 3;

/// Whether a copy that followed it closely might reach shared memory first.
bool leadsToSpacers(const Instr& instr) {
  const ori::Effects effects = traits(instr.opcode).effects;
  return instr.opcode == Opcode::CALL || ((effects.reads | effects.writes) & ori::kShared) != 0;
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

}  // namespace

void spaceAsyncCopies(ori::Function& fn) {
  if (!fn.mayContain(Opcode::LDGSTS)) return;
  const IdMap<ori::BlockId, uint8_t> exposedAtStart = findExposedBlocks(fn);
  std::vector<Instr*> code;
  ori::Builder builder(fn, code);
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    ori::Block& block = fn.blocks[ori::BlockId(index)];
    bool exposed = exposedAtStart[ori::BlockId(index)] != 0;
    for (Instr* instr : block.instrs) {
      builder.setLine(instr->line);
      for (size_t spacer = 0; instr->opcode == Opcode::LDGSTS && exposed && spacer < kSpacerCount; ++spacer) {
        builder.emit(Opcode::LDS, {}, {ori::kZero}, {ori::kZero}).guard() = ori::kFalse;
      }
      if (leadsToSpacers(*instr)) exposed = instr->opcode != Opcode::LDGSTS;
      code.push_back(instr);
    }
    block.instrs.swap(code);
    code.clear();
  }
}

void listMbarrierAccess(ori::Function& fn, const Instr& instr, uint32_t address) {
  using cubin::MbarrierUse;
  MbarrierUse use = MbarrierUse::Unlisted;
  if (instr.opcode == Opcode::SYNCS_BASIC) use = static_cast<MbarrierUse>(instr.uses().back().bits);
  if (instr.opcode == Opcode::SYNCS_LD_UNIFM) use = MbarrierUse::Initialize;
  if (instr.opcode == Opcode::ARRIVES) use = MbarrierUse::CopyArrive;
  if (use == MbarrierUse::Unlisted) return;
  const ori::Operand base = instr.use(0);
  const bool uniform = isUniform(base.file);
  fn.code.mbarrierAccesses.push_back({.address = address,
                                      .reg = base.isReg() && !uniform ? base.bits : mercury::kRZ,
                                      .offset = instr.offset,
                                      .use = use,
                                      .uniformReg = static_cast<uint8_t>(uniform ? base.bits : mercury::kURZ)});
}

}  // namespace ptxng::emit
