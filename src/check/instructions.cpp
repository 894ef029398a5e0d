// The rules that need no more than an instruction and those right after it.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "check/checks.h"

namespace ptxng::check {
namespace {

using mercury::Control;
using mercury::Mnemonic;
using mercury::Operand;
using mercury::OperandKind;
using target::Port;

/// Words that break these two rules are illegal to nvdisasm.
bool takesWriteScoreboard(const mercury::Instruction& instruction) {
  using enum Mnemonic;
  if (instruction.mnemonic == BMOV) return instruction.def(0).kind != OperandKind::Barrier;
  if (instruction.mods.has(mercury::Mod::LDCU)) return true;
  constexpr std::array kWithout = {ARRIVES, BAR,     CCTL,    CCTLL,   MEMBAR, REDG,           ST,       STG,    STL,
                                   STS,     STSM,    STTM,    SURED,   SUST,   UGETNEXTWORKID, UMEMSETS, UREDGR, USTGR,
                                   UTCBAR,  UTCHMMA, UTCIMMA, UTCOMMA, UTCQMMA};
  return std::ranges::find(kWithout, instruction.mnemonic) == kWithout.end();
}

bool takesReadScoreboard(const mercury::Instruction& instruction) {
  if (instruction.mnemonic == Mnemonic::BMOV) return instruction.def(0).kind == OperandKind::Barrier;
  return instruction.mnemonic != Mnemonic::FENCE && instruction.mnemonic != Mnemonic::LDTM &&
         (instruction.mnemonic != Mnemonic::CCTL || instruction.useCount != 0);
}

void checkControl(const Program& program, uint32_t index, const Options& options, Report& report) {
  const Step& step = program[index];
  const Control control = step.instruction.control;
  const auto fault = [&](const std::string& text) {
    report.add(Fault::ControlField, index, fmt::format("`{}` {}", program.text(index), text));
  };
  const uint32_t stall = control.stall;
  if (!control.yield && (stall == 0 || stall > target::kMaxStallWithoutYield)) {
    fault(fmt::format("has stall {} without yielding", stall));
  }
  if (step.cycles() < std::min<uint32_t>(step.timing.minStall, target::kMaxStall) &&
      (options.strict || !step.timing.mayStallLess)) {
    fault(fmt::format("has stall {}; it needs {}", stall, std::min<uint32_t>(step.timing.minStall, target::kMaxStall)));
  }
  if (control.writeScoreboard != Control::kNoScoreboard && !takesWriteScoreboard(step.instruction))
    fault("cannot have a write scoreboard");
  if (control.readScoreboard != Control::kNoScoreboard && !takesReadScoreboard(step.instruction))
    fault("cannot have a read scoreboard");
  if (step.instruction.mnemonic == Mnemonic::WARPGROUP && step.instruction.useCount != 0 && control.waitMask != 0)
    fault("cannot wait for a scoreboard");
  const bool hasNext = step.fallsThrough && index + 1 < program.size();
  for (const uint32_t scoreboard : {uint32_t{control.writeScoreboard}, uint32_t{control.readScoreboard}}) {
    if (scoreboard == Control::kNoScoreboard) continue;
    if (scoreboard >= target::kScoreboardCount) fault(fmt::format("names SB{}, which does not exist", scoreboard));
    // Some kernels of cuBLAS for sm_80 and sm_86 wait for their HMMA as well.
    const bool harmless =
        step.timing.pipe == target::Pipe::Tensor && !options.strict && !program.target().has(Mnemonic::HGMMA);
    if (!step.timing.scoreboarded && !harmless) fault("has a fixed latency, yet names a scoreboard");
    const bool awaited = hasNext && (program[index + 1].instruction.control.waitMask >> scoreboard & 1) != 0;
    if (awaited && step.cycles() < target::kScoreboardRise) {
      fault(fmt::format("has stall {}, so the next instruction waits for SB{} before it rises", stall, scoreboard));
    }
  }
  uint32_t elapsed = step.cycles();
  for (uint32_t next = index + 1; next < program.size() && elapsed < step.timing.settle; ++next) {
    if (program[next].timing.port == Port::Memory) {
      fault(fmt::format("is followed after {} cycles by {}; it needs {}", elapsed, program.cite(next),
                        step.timing.settle));
    }
    elapsed += program[next].cycles();
  }
}

void checkRegionStart(const Program& program, uint32_t index, Report& report) {
  const mercury::Instruction& start = program[index].instruction;
  const uint64_t end = static_cast<uint64_t>(start.uses().back().value) / mercury::kInstructionBytes - 1;
  const mercury::Instruction* closing = end < program.size() ? &program[end].instruction : nullptr;
  if (closing == nullptr || closing->mnemonic != Mnemonic::BSYNC || closing->uses().back().reg != start.def(0).reg) {
    report.add(Fault::ControlFlow, index, fmt::format("`{}` does not point just past its BSYNC", program.text(index)));
  }
  uint32_t elapsed = program[index].cycles();
  for (uint32_t next = index + 1; next < program.size() && elapsed < target::kRegionToWait; ++next) {
    const mercury::Instruction& instruction = program[next].instruction;
    const uint32_t needed = target::cyclesAfterRegionStart(instruction.mnemonic, instruction.mods);
    if (elapsed < needed) {
      report.add(Fault::ReadAfterWrite, next, index,
                 fmt::format("`{}` comes {} cycles after {}; it needs {}", program.text(next), elapsed,
                             program.cite(index), needed));
    }
    elapsed += program[next].cycles();
  }
}

bool covers(const Operand& operand, uint32_t reg) {
  return operand.kind == OperandKind::Gpr && reg >= operand.reg && reg < uint32_t{operand.reg} + operand.width;
}

/// The cache keeps the value that was read, so the register must not change before the read that takes it.
void checkReuse(const Program& program, uint32_t index, const Options& options, Report& report) {
  const Step& step = program[index];
  for (const Operand& source : step.instruction.uses()) {
    if (!source.reuse) continue;
    const auto fault = [&](std::string_view text) {
      report.add(Fault::Reuse, index,
                 fmt::format("`{}` keeps R{} for reuse, {}", program.text(index), source.reg, text));
    };
    const auto holdsSource = [&](const Operand& operand) {
      return source.reg != mercury::kRZ && covers(operand, source.reg);
    };
    if (step.timing.scoreboarded && !step.timing.keepsDistances && step.timing.port != Port::MmaLong)
      fault("but is scoreboarded");
    if (std::ranges::any_of(step.instruction.defs(), holdsSource)) fault("and overwrites it");
    if (!options.strict) continue;
    const bool taken = index + 1 < program.size() && !program[index + 1].startsBlock &&
                       std::ranges::any_of(program[index + 1].instruction.uses(), holdsSource);
    if (!taken) fault("but the next instruction of its block does not read it");
  }
}

void checkAlignment(const Program& program, uint32_t index, Report& report) {
  const mercury::Instruction& instruction = program[index].instruction;
  const auto require = [&](bool uniform, uint32_t reg, uint32_t width) {
    const uint32_t end = uniform ? program.target().uniformRegisters : mercury::kRZ;
    const uint32_t alignment =
        std::min(std::bit_ceil(width), instruction.mnemonic == mercury::Mnemonic::DMMA ? 8U : 4U);
    if (reg >= end || (reg % alignment == 0 && reg + width <= end)) return;
    report.add(Fault::Alignment, index,
               fmt::format("`{}` has {} registers from {}{}; they must start at a multiple of {} and fit in the file",
                           program.text(index), width, uniform ? "UR" : "R", reg, alignment));
  };
  for (const Operand& operand : std::span(instruction.operands).first(instruction.defCount + instruction.useCount)) {
    if (operand.kind == OperandKind::UGpr) require(true, operand.reg, operand.width);
    if (operand.kind == OperandKind::Gpr || operand.kind == OperandKind::Mem)
      require(false, operand.reg, operand.baseWidth());
    if (operand.kind == OperandKind::Mem) require(true, operand.descriptor, 2);
    const bool fixedPlace =
        operand.kind == OperandKind::Const && operand.reg == mercury::kRZ && operand.ureg == mercury::kAbsent;
    if (fixedPlace && instruction.mods.has(mercury::Mod::N64) && operand.value % 8 != 0) {
      report.add(Fault::Alignment, index, fmt::format("`{}` {}", program.text(index), kMisalignedConstant));
    }
  }
}

void checkRegisterCount(const Program& program, Report& report) {
  uint32_t granted = program.code().registerCount;
  uint32_t highest = 0;
  uint32_t where = program.size();
  for (uint32_t index = 0; index < program.size(); ++index) {
    const Step& step = program[index];
    if (step.instruction.mnemonic == Mnemonic::USETMAXREG) {
      granted = std::max(granted, static_cast<uint32_t>(step.instruction.use(0).value));
    }
    for (const Access& access : program.accesses(step)) {
      if (access.file != target::RegisterFile::Gpr || (access.reg <= highest && where != program.size())) continue;
      highest = access.reg;
      where = index;
    }
  }
  const uint32_t needed = highest + 1 + target::kReservedRegisters;
  if (where == program.size() || needed <= granted) return;
  report.add(Fault::RegisterCount, where,
             fmt::format("`{}` uses R{}, which needs a register count of {}; the file declares {}", program.text(where),
                         highest, needed, granted));
}

}  // namespace

void checkInstructions(const Program& program, const Options& options, Report& report) {
  for (uint32_t index = 0; index < program.size(); ++index) {
    if (!program[index].decoded) continue;
    checkControl(program, index, options, report);
    if (options.strict && program[index].instruction.mnemonic == Mnemonic::BSSY)
      checkRegionStart(program, index, report);
    checkReuse(program, index, options, report);
    checkAlignment(program, index, report);
  }
  checkRegisterCount(program, report);
}

}  // namespace ptxng::check
