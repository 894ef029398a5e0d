// An Ori instruction in the terms of the timing model.
#pragma once

#include <array>

#include "ori/instr.h"
#include "target/timing.h"

namespace ptxng::sched {

inline target::Timing timingOf(const target::TimingModel& model, const ori::Instr& instr) {
  const ori::OpcodeTraits& traits = ori::traits(instr.opcode);
  if (traits.implied == ori::Mod::None) return model.of(traits.mnemonic, instr.mods);
  return model.of(traits.mnemonic, instr.mods.with(traits.implied));
}

inline constexpr uint32_t kSlowLatency = 100;
inline bool isSlowLoad(const ori::Instr& instr, const target::Timing& timing) {
  return timing.expectedLatency >= kSlowLatency && instr.defCount != 0;
}

constexpr target::RegisterFile machineFile(ori::RegFile file) {
  using enum target::RegisterFile;
  constexpr std::array<target::RegisterFile, ori::kRegFileCount> kFiles = {Gpr, Pred, UGpr, UPred, Barrier};
  return kFiles[static_cast<size_t>(file)];
}

constexpr bool namesStorage(const ori::Operand& slot) {
  using enum ori::Operand::Kind;
  return (static_cast<uint8_t>(slot.kind) & (static_cast<uint8_t>(Value) | static_cast<uint8_t>(Reg))) != 0;
}

/// For a source or tied source of `instr` in a general register.
inline target::Port portOfInput(const ori::Instr& instr, const target::Timing& timing, const ori::Operand& slot) {
  const auto place = static_cast<uint32_t>(&slot - instr.uses().data());
  if (place >= instr.useCount) return timing.port;
  uint32_t source = 0;
  uint32_t first = 0;
  for (; first + instr.use(first).width <= place; ++source) first += instr.use(first).width;
  return timing.sourcePort(source, place - first);
}

/// Calls `visit(slot, port)` for each source and tied source of `instr`, constants too, and for a guard if it has one.
template <typename Visit>
void forEachSource(const ori::Instr& instr, const target::Timing& timing, Visit visit) {
  const target::Port port = instr.opcode == ori::Opcode::ULDC ? target::Port::Constant : timing.port;
  const std::span<const ori::Operand> slots = instr.inputs().first(instr.useCount + instr.tiedCount);
  if (timing.hasOnePort()) {
    for (const ori::Operand& slot : slots) visit(slot, port);
  } else {
    for (const ori::Operand& slot : slots)
      visit(slot, slot.file != ori::RegFile::Gpr ? port : portOfInput(instr, timing, slot));
  }
  if (namesStorage(instr.guard())) visit(instr.guard(), target::Port::Guard);
}

/// Calls `visit(slot, port)` for each value or register that `instr` writes.
template <typename Visit>
void forEachWrite(const ori::Instr& instr, const target::Timing& timing, Visit visit) {
  for (uint32_t index = 0; index < instr.defCount; ++index) {
    const ori::Operand& slot = instr.def(index);
    if (!namesStorage(slot)) continue;
    visit(slot, slot.file == ori::RegFile::Gpr ? timing.resultPort(index, instr.def().width) : timing.port);
  }
}

}  // namespace ptxng::sched
