#include "sim/instruction_cost.h"

#include <algorithm>
#include <array>
#include <initializer_list>

namespace ptxng::sim {
namespace {

constexpr uint16_t kGlobalLatency = 300;
constexpr uint16_t kCachedLatency = 32;
constexpr uint16_t kSharedLatency = 24;

constexpr auto kCosts = [] {
  using enum Mnemonic;
  std::array<InstructionCost, static_cast<size_t>(Count)> table{};
  table.fill({.latency = kSharedLatency});
  const auto set = [&table](InstructionCost cost, std::initializer_list<Mnemonic> mnemonics) {
    for (const Mnemonic mnemonic : mnemonics) table[static_cast<size_t>(mnemonic)] = cost;
  };
  const auto memory = [](uint16_t latency) {
    return InstructionCost{.pipe = Pipe::Memory, .pipeCycles = 4, .memoryCycles = 1, .latency = latency};
  };
  set({Pipe::Alu, 2}, {BMSK, CS2R, F2FP, F2IP, FMNMX, FSEL, FSET, FSETP, HMNMX2, I2FP, I2I, I2IP, IABS, IADD3, IMNMX});
  set({Pipe::Alu, 2}, {ISETP, LEA, LOP3, MOV, P2R, PLOP3, PRMT, R2P, SEL, SGXT, SHF, VABSDIFF, VABSDIFF4, VHMNMX});
  set({Pipe::Alu, 2}, {VIADDMNMX, VIMNMX, VIMNMX3, VOTE});
  set({Pipe::LightFma, 2}, {FADD, FFMA, FMUL});
  set({Pipe::HeavyFma, 2}, {IDP, IMAD, VIADD});
  set({Pipe::Half, 2}, {HADD2, HFMA2, HMUL2, HSET2, HSETP2});
  set({Pipe::Double, 2}, {DADD, DFMA, DMUL, DSETP});
  set({.pipe = Pipe::Tensor, .pipeCycles = 8, .latency = 32}, {BMMA, DMMA, HMMA, IMMA});
  set({.isProduct = true}, {BGMMA, HGMMA, IGMMA, QGMMA});
  set({.pipe = Pipe::Slow, .pipeCycles = 8, .latency = 18}, {BREV, F2F, F2I, FCHK, FLO, FRND, I2F, MUFU, POPC});
  set({Pipe::Uniform, 2}, {UBMSK, UBREV, UFLO, UIADD3, UIMAD, UISETP, ULEA, ULOP3, UPLOP3, UPOPC, UPRMT, USEL});
  set({Pipe::Uniform, 2}, {USGXT, USHF});
  set({.latency = 30}, {LDC});
  set(memory(kSharedLatency), {ATOMS, LDS, LDSM, MOVM, SHFL, STS, STSM, SYNCS});
  set(memory(kCachedLatency), {LDL, LDTM, STL, STTM});
  set(memory(kGlobalLatency), {ATOM, ATOMG, LD, LDG, LDGMC, LDGSTS, MEMBAR, REDG, ST, STG});
  set(memory(kGlobalLatency), {SUATOM, SULD, SURED, SUST, TEX, TLD, TLD4, TXD, TXQ});
  set({.latency = kGlobalLatency}, {LDGDEPBAR});
  return table;
}();

/// Each of the two banks gives one register a cycle, and a pipe takes its sources over two cycles.
uint8_t bankConflicts(const Op& op, const Op* previous) {
  std::array<uint8_t, 2> reads{};
  std::bitset<256> seen;
  for (size_t index = 0; index < op.valueCount; ++index) {
    const Operand& source = op.value(index);
    if (source.kind != OperandKind::Gpr || source.reg == mercury::kRZ || source.width != 1) continue;
    const bool kept = previous != nullptr && index < previous->valueCount && previous->value(index).reuse &&
                      previous->value(index).reg == source.reg;
    if (!kept && !seen[source.reg]) ++reads[source.reg % 2];
    seen.set(source.reg);
  }
  return std::ranges::max(reads) > 2 ? 1 : 0;
}

uint8_t widestRegisterRun(const Op& op) {
  uint8_t width = 1;
  for (const Operand& operand :
       std::span(op.instruction.operands).first(op.instruction.defCount + op.instruction.useCount)) {
    if (operand.kind == OperandKind::Gpr) width = std::max(width, operand.width);
  }
  return width;
}

}  // namespace

InstructionCost costOf(const Op& op, const Op* previous) {
  InstructionCost cost = kCosts[static_cast<size_t>(op.instruction.mnemonic)];
  if (cost.pipe == Pipe::Half && op.has(Mod::MMA)) cost.pipe = Pipe::Double;
  if (cost.pipe == Pipe::HeavyFma && (op.has(Mod::WIDE) || op.has(Mod::HI))) cost.pipeCycles *= 2;
  if (cost.pipe == Pipe::Memory) cost.memoryCycles = widestRegisterRun(op);
  if (cost.isProduct) cost.pipeCycles = std::max<uint8_t>(op.instruction.def(0).width, 8);
  if (cost.latency == 0) cost.bankCycles = bankConflicts(op, previous);
  return cost;
}

}  // namespace ptxng::sim
