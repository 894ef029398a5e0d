#include "opt/packed_handles.h"

#include "ori/handles.h"

namespace ptxng::opt {

void placePackedHandle(ori::Builder& builder, ori::Instr& instr) {
  using ori::Mod;
  using ori::Operand;
  using ori::Vec;
  if (isQuadFetch(instr)) return;
  const std::span<const Operand> operands = instr.uses().first(instr.useCount - ori::kHandleSourceCount);
  const std::span<const Operand> coordinates = operands.first(operands.front().width);
  const Operand mask = channelMaskOf(instr);
  const bool bound = instr.offset != 0;
  const Operand handle =
      bound ? Operand::ofBank(target::kParameterBank, std::exchange(instr.offset, 0)) : handlesOf(instr).front();
  instr.form = ori::Form::Machine;
  if (isSurfaceAccess(instr.opcode)) {
    return builder.rewrite(instr, instr.opcode, instr.mods,
                           {Vec(coordinates), Vec(operands.subspan(coordinates.size())), handle});
  }

  const bool handleLeads = instr.opcode == ori::Opcode::TXD || instr.opcode == ori::Opcode::TXQ;
  llvm::SmallVector<Operand, 8> sources(operands.begin(), operands.end());
  if (!bound) sources.insert(sources.begin() + (handleLeads ? 0 : std::ssize(coordinates)), handle);
  const bool paired = !handleLeads && sources.size() <= ori::kMostPairedSources;
  const size_t split =
      handleLeads ? coordinates.size() + (bound ? 0 : 1) : ori::firstRunOfFetch(coordinates.size(), sources.size());
  auto second = Vec(std::span(sources).subspan(split));
  if (second.size() == 0 && isFetch(instr.opcode)) second = ori::kZero;
  builder.rewrite(instr, instr.opcode,
                  instr.mods.with(paired ? Mod::SCR : Mod::None).with(bound ? Mod::None : Mod::BINDLESS),
                  {Vec(std::span(sources).first(split)), second, bound ? Vec(handle) : Vec(), mask});
}

}  // namespace ptxng::opt
