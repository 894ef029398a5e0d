#include "regalloc/call_hints.h"

#include <algorithm>
#include <bit>

#include "ori/abi.h"

namespace ptxng::regalloc {

namespace abi = ori::abi;

CallHints::CallHints(const ori::Function& fn, const Webs& webs) : webs_(webs), wanted_(webs.size()) {
  constexpr uint32_t kResults = ~0U << abi::kFirstArgument;
  const auto want = [&](std::span<const ori::Operand> slots, uint32_t registers) {
    for (const ori::Operand slot : slots) {
      if (slot.isValue()) wanted_[webs[Webs::of(slot)].leader] = static_cast<uint8_t>(std::countr_zero(registers) + 1);
      registers &= registers - 1;
    }
  };
  for (size_t index = 0; index < fn.blocks.size(); ++index) {
    const ori::Block& block = fn.blocks[ori::BlockId(index)];
    Position position = webs.start(ori::BlockId(index));
    for (const ori::Instr* instr : std::span(block.instrs).subspan(block.phis().size())) {
      position += 2;
      if (instr->form != ori::Form::Abi) continue;
      const auto arguments = static_cast<uint32_t>(instr->offset);
      if (instr->opcode != ori::Opcode::CALL) {
        want(instr->defs(), arguments);
        want(instr->uses(), kResults);
        continue;
      }
      calls_.push_back(position);
      rare_.push_back(block.cold || (instr->mods.has(ori::Mod::ABS) && !fn.options.relocatable));
      want(instr->uses().subspan(abi::kTargetSlots), arguments);
      want(instr->defs(), kResults);
    }
  }
}

bool CallHints::outlivesCall(WebId web) const {
  return std::ranges::any_of(webs_[web].segments, [&](const Segment& segment) {
    const auto call = std::ranges::lower_bound(calls_, segment.start);
    return call != calls_.end() && *call + 1 < segment.end;
  });
}

uint32_t CallHints::registersWanted() const {
  std::vector<int32_t> changes(calls_.size() + 1);
  for (size_t index = 0; index < webs_.size(); ++index) {
    const Web& web = webs_[WebId(index)];
    if (web.file != ori::RegFile::Gpr) continue;
    for (const Segment& segment : web.segments) {
      ++changes[std::ranges::lower_bound(calls_, segment.start) - calls_.begin()];
      --changes[std::ranges::lower_bound(calls_, segment.end - 1) - calls_.begin()];
    }
  }
  int32_t live = 0;
  int32_t most = 0;
  for (size_t call = 0; call < calls_.size(); ++call) {
    live += changes[call];
    if (!rare_[call]) most = std::max(most, live);
  }
  uint32_t count = abi::kFramePointer;
  for (; most > 0 && count < 64; ++count) most -= abi::isPreserved(count) ? 1 : 0;
  return count;
}

std::array<uint64_t, 2> CallHints::preferences(std::span<const WebId> members) const {
  const uint64_t preserved = abi::preservedRegisters(0);
  if (std::ranges::any_of(members, [&](WebId member) { return outlivesCall(member); })) {
    return {members.size() == 1 ? preserved : preserved & preserved >> 1, preserved};
  }
  // A device function has to save the others before it uses them.
  const uint64_t scratch = ~(preserved | uint64_t{3} << abi::kReturnAddress);
  for (uint32_t slot = 0; slot < members.size(); ++slot) {
    const uint32_t wanted = wanted_[members[slot]];
    if (wanted > slot) return {uint64_t{1} << (wanted - 1 - slot), scratch};
  }
  return {scratch, scratch};
}

}  // namespace ptxng::regalloc
