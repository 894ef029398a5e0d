#include "warp/handles.h"

#include <algorithm>

namespace ptxng::warp {

using ori::Instr;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::Vec;

void foldHandle(const ori::Function& fn, Instr& instr) {
  Operand& handle = handlesOf(instr).front();
  const Instr* load = fn.defOf(handle);
  if (load == nullptr || !load->is(Opcode::LDC) || load->isGuarded() || !load->mods.without(Mod::N64).empty()) return;
  if (!load->use(0).is(target::kParameterBank) || !load->use(1).is(0) || load->offset == 0) return;
  instr.offset = load->offset + (load->def().plain() == handle.plain() ? 0 : 4);
  handle = kZero;
}

/// Returns the first register of the pair. Pairs are used in turn, so that a copy need not wait for the last reader.
uint32_t HandleLoader::fill(const Instr& instr, Operand offering, Operand differs) {
  const std::span<const Operand> handles = handlesOf(instr);
  const bool isSurface = isSurfaceAccess(instr.opcode);
  const int32_t word = isSurface ? -instr.offset : handles[1].is(0) ? instr.offset : 0;
  const auto* found = std::ranges::find(held_, word);
  if (word != 0 && found != held_.end()) return ori::kFirstStagingRegister + 2 * (found - held_.begin());

  const uint32_t pair = std::exchange(nextPair_, (nextPair_ + 1) % held_.size());
  const uint32_t first = ori::kFirstStagingRegister + 2 * pair;
  held_.at(pair) = word;
  bool compared = false;
  for (uint32_t slot = 0; slot < (isSurface ? 1 : 2); ++slot) {
    const Operand uniform = Operand::ofReg(first + slot, ori::RegFile::UGpr);
    if (slot == 0 && instr.offset != 0) {
      builder_.emit(Opcode::ULDC, {}, {uniform}, {ori::imm(target::kParameterBank), kZero}).offset = instr.offset;
    } else if (handles[slot].isImm()) {
      builder_.emit(Opcode::UMOV, {}, {uniform}, {handles[slot]});
    } else {
      const bool accumulates = differs.isReg() && std::exchange(compared, true);
      builder_.emit(Opcode::R2UR, {accumulates ? Mod::OR : Mod::None}, {uniform, differs}, {handles[slot]}).guard() =
          offering;
    }
  }
  return first;
}

void HandleLoader::load(Instr& instr, Operand offering, Operand differs) {
  const uint32_t first = fill(instr, offering, differs);
  const bool isSurface = isSurfaceAccess(instr.opcode);
  Vec handle = Operand::ofReg(first, ori::RegFile::UGpr);
  if (!isSurface) handle.push(Operand::ofReg(first + 1, ori::RegFile::UGpr));
  const std::span<const Operand> operands = instr.uses().first(instr.useCount - ori::kHandleSourceCount);
  const Vec coordinates(operands.first(operands.front().width));
  Vec more(operands.subspan(coordinates.size()));
  if (more.size() == 0 && isFetch(instr.opcode)) more = kZero;
  const Vec mask = isSurface ? Vec() : Vec(channelMaskOf(instr));

  if (differs.isReg()) builder_.fn().reshape(instr, instr.defCount - 2, instr.useCount, 0);
  builder_.rewrite(instr, instr.opcode, instr.mods, {coordinates, more, handle, kZero, mask});
  instr.form = ori::Form::Machine;
  instr.offset = 0;
  if (differs.isReg()) instr.guard() = inverted(differs);
}

}  // namespace ptxng::warp
