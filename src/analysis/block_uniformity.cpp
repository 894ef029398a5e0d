// Threads are apart from a branch that differs between them up to the first block that no edge from there jumps over.
#include "analysis/block_uniformity.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "mercury/codec.h"

namespace ptxng::analysis {

bool isSameForBlock(const ori::Function& fn, ori::Operand specialRegister) {
  const std::string_view name =
      mercury::specialRegisterName(fn.target->isa(), static_cast<uint8_t>(specialRegister.bits));
  return name.starts_with("SR_CTAID") || name == "SR_CgaCtaId" || name == "SR_CgaSize" || name.starts_with("SR_SWIN");
}

BlockUniformity::BlockUniformity(const ori::Function& fn)
    : fn_(fn), varies_(fn.values.size()), apart_(fn.blocks.size()), unevenUntil_(fn.blocks.size()) {
  constexpr uint32_t kMostSweeps = 6;
  for (uint32_t sweep = 0; fn.isKernel && sweep < kMostSweeps; ++sweep) {
    if (settleOnce()) return;
  }
  varies_ = ori::SlotMap<uint8_t>(varies_.size(), 1);
  varies_.spare() = 0;
  apart_.assign(apart_.size(), 1);
}

void BlockUniformity::visit(const ori::Instr& instr, bool pathsMeet) {
  if (instr.defCount == 0 || varies_[instr.def()] != 0) return;
  const bool uniform = std::ranges::all_of(instr.inputs(), [&](ori::Operand input) { return isUniform(input); }) &&
                       (instr.isPhi() ? !pathsMeet : effectsOf(instr).pure()) &&
                       (instr.opcode != ori::Opcode::S2R || isSameForBlock(fn_, instr.use(0)));
  if (uniform) return;
  setResults<uint8_t>(varies_, instr, 1);
  varies_.spare() = 0;
}

bool BlockUniformity::settleOnce() {
  const auto goesOn = [&](ori::BlockId succ) {
    const ori::Instr& first = *fn_.blocks[succ].instrs.front();
    return first.opcode != ori::Opcode::EXIT;
  };
  bool settled = true;
  uint32_t apartUntil = 0;
  for (uint32_t index = 0; index < fn_.blocks.size(); ++index) {
    const ori::BlockId id(index);
    const ori::Block& block = fn_.blocks[id];
    apartUntil = std::max(apartUntil, unevenUntil_[id]);
    apart_[id] = index < apartUntil ? 1 : 0;
    for (const ori::Instr* instr : block.instrs) visit(*instr, index <= apartUntil);

    const bool parts =
        std::ranges::count_if(block.succs, goesOn) > 1 &&
        !std::ranges::all_of(block.terminator().inputs(), [&](ori::Operand input) { return isUniform(input); });
    for (const ori::BlockId succ : llvm::make_filter_range(block.succs, goesOn)) {
      if (parts || index < apartUntil) {
        apartUntil = std::max(apartUntil, succ.index());
        if (succ <= id && unevenUntil_[succ] <= index) {
          unevenUntil_[succ] = index + 1;
          settled = false;
        }
      }
      if (succ > id || fn_.blocks[succ].phis().empty()) continue;
      const size_t edge = fn_.blocks[succ].predIndex(id);
      for (const ori::Instr* phi : fn_.blocks[succ].phis())
        settled &= isUniform(phi->use(edge)) || !isUniform(phi->def());
    }
  }
  return settled;
}

}  // namespace ptxng::analysis
