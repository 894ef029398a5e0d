#include "emit/saved_registers.h"

namespace ptxng::emit {
namespace {

using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;

/// Neither an argument nor preserved.
constexpr Operand kCarrier = gpr(3);

}  // namespace

int32_t SaveArea::placeOf(Operand reg) {
  uint32_t& end = ends_[RegisterSet::indexOf(reg)];
  if (end == 0) end = builder_.fn().resources.frameBytes += sizeof(uint32_t);
  return static_cast<int32_t>(end - sizeof(uint32_t));
}

void SaveArea::save(Operand reg) {
  if (reg.file == RegFile::Pred) builder_.emit(Opcode::SEL, {}, {kCarrier}, {ori::kZero, ori::imm(1), inverted(reg)});
  if (reg.file == RegFile::Barrier) builder_.emit(Opcode::BMOV, {Mod::CLEAR}, {kCarrier}, {reg});
  ori::Instr& store = builder_.emit(Opcode::STL, {}, {}, {frame_, reg.file == RegFile::Gpr ? reg : kCarrier});
  store.offset = placeOf(reg);
  store.flags.spill = true;
  builder_.fn().resources.spillStoreBytes += sizeof(uint32_t);
}

void SaveArea::restore(Operand reg) {
  ori::Instr& load = builder_.emit(Opcode::LDL, {}, {reg.file == RegFile::Gpr ? reg : kCarrier}, {frame_});
  load.offset = placeOf(reg);
  load.flags.spill = true;
  builder_.fn().resources.spillLoadBytes += sizeof(uint32_t);
  if (reg.file == RegFile::Barrier) builder_.emit(Opcode::BMOV, {}, {reg}, {kCarrier});
  if (reg.file != RegFile::Pred) return;
  builder_.emit(Opcode::ISETP, {Mod::NE, Mod::U32, Mod::AND}, {reg}, {kCarrier, ori::kZero, ori::kTrue});
}

}  // namespace ptxng::emit
