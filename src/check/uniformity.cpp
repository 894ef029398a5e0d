// A warp has one copy of its uniform registers, so lanes that have gone separate ways must not write them.
// This finds where the warp may be split, from the machine code alone.
#include <fmt/format.h>

#include <algorithm>
#include <bitset>
#include <utility>
#include <vector>

#include "check/checks.h"
#include "check/flow.h"
#include "mercury/codec.h"

namespace ptxng::check {
namespace {

using mercury::Mnemonic;
using mercury::Mod;
using mercury::OperandKind;
using target::RegisterFile;

struct WarpState {
  /// The registers whose value may differ between the lanes that run together. For a convergence barrier: that it
  /// may gather only a part of the warp.
  std::bitset<target::kFlatRegisterCount> varies;
  bool split = false;
  /// The guarded copies since the last branch. If the next branch has the same guard, they did not happen where it
  /// falls through, and happened in all lanes where it is taken.
  struct GuardedWrite {
    uint32_t step;
    uint16_t reg;
    bool variedBefore;
    bool sourceVaries;
    bool operator==(const GuardedWrite&) const = default;
  };
  std::vector<GuardedWrite> guardedWrites;

  bool operator==(const WarpState&) const = default;
};

bool isUniformFile(RegisterFile file) { return file == RegisterFile::UGpr || file == RegisterFile::UPred; }

/// These have no other place for their result. The compiler gives them a register that nothing else uses.
bool writesOnlyUniformly(Mnemonic mnemonic) { return mnemonic == Mnemonic::REDUX || mnemonic == Mnemonic::ELECT; }

using Registers = std::bitset<target::kFlatRegisterCount>;

struct ShortLives {
  /// Those that are read, but only ever just after being written: with no label, jump or wait for other lanes between
  /// the two, and with a late read waited for at once. Any part of a warp may use those.
  Registers registers;
  /// For each step: what it writes is read after a fence, so this one write needs the whole warp.
  std::vector<bool> outlastsFence;
};

ShortLives findShortLived(const Program& program) {
  std::vector<bool> outlastsFence(program.size());
  std::array<uint32_t, target::kFlatRegisterCount> writtenAt{};
  uint32_t lastFence = 0;
  Registers read;
  Registers lasting;
  Registers fresh;
  for (uint32_t index = 0; index + 1 < program.size(); ++index) {
    const Step& step = program[index];
    const mercury::Instruction& instruction = step.instruction;
    if (step.startsBlock) fresh.reset();
    const uint32_t raised = 1U << instruction.control.readScoreboard | 1U << instruction.control.writeScoreboard;
    const bool awaited = (program[index + 1].instruction.control.waitMask & raised) != 0;
    for (const Access& access : program.accesses(step)) {
      // A warpgroup product is checked to have the whole warp.
      if (!isUniformFile(access.file) || step.timing.port == target::Port::Wgmma) continue;
      (access.write ? fresh : read).set(access.reg);
      if (access.write) writtenAt[access.reg] = index;
      if (fresh[access.reg] && writtenAt[access.reg] < lastFence) outlastsFence[writtenAt[access.reg]] = true;
      if (!access.write && (!fresh[access.reg] || (step.isLate(access) && !awaited))) lasting.set(access.reg);
    }
    if (instruction.mnemonic == Mnemonic::ERRBAR || instruction.mnemonic == Mnemonic::CGAERRBAR) {
      lastFence = index;
      continue;
    }
    const bool blocks = instruction.mnemonic == Mnemonic::BAR || instruction.mods.has(Mod::PHASECHK);
    const bool stays =
        instruction.mnemonic == Mnemonic::NOP || program[index + 1].instruction.mods.has(Mod::FIND_AND_SET);
    if (blocks || (step.timing.port == target::Port::Branch && !stays)) fresh.reset();
  }
  return {read & ~lasting, std::move(outlastsFence)};
}

class ConvergenceAnalysis {
 public:
  using State = WarpState;

  ConvergenceAnalysis(const Program& program, Report& report)
      : program_(program), report_(report), shortLived_(findShortLived(program)) {}

  static State entry(bool kernel) { return {.varies = {}, .split = !kernel}; }

  void run(State& state, uint32_t index) {
    const Step& step = program_[index];
    const bool varies = resultVaries(state, step);
    for (const Access& access : program_.accesses(step)) {
      if (!access.write) continue;
      if (!isUniformFile(access.file)) {
        // What a guarded write leaves behind may be dead, so it gets the benefit of the doubt.
        std::erase_if(state.guardedWrites, [&](const auto& write) {
          const bool changesGuard = access.file == RegisterFile::Pred && access.reg == guardRegister(write.step);
          return write.reg == access.reg || changesGuard;
        });
        const Mnemonic mnemonic = step.instruction.mnemonic;
        if (step.condition != kAlways && (mnemonic == Mnemonic::MOV || mnemonic == Mnemonic::IMAD)) {
          const bool sourceVaries = std::ranges::any_of(program_.accesses(step), [&](const Access& source) {
            return !source.write && source.operand != kGuardOperand && state.varies[source.reg];
          });
          state.guardedWrites.push_back({index, access.reg, state.varies[access.reg], sourceVaries});
        }
        state.varies[access.reg] = varies;
      } else if (state.split && (!shortLived_.registers[access.reg] || shortLived_.outlastsFence[index]) &&
                 !writesOnlyUniformly(step.instruction.mnemonic)) {
        report_.add(
            Fault::DivergentUniformWrite, index,
            fmt::format("`{}` writes {} where the warp may be split", program_.text(index), registerName(access)));
      }
    }
    if (state.split && step.timing.port == target::Port::Wgmma) {
      report_.add(Fault::DivergentUniformWrite, index,
                  fmt::format("`{}` runs where the warp may be split", program_.text(index)));
    }
    followBarriers(state, step);
  }

  void leave(State& state, uint32_t index, bool taken) const {
    const Step& step = program_[index];
    for (const WarpState::GuardedWrite& write : std::exchange(state.guardedWrites, {})) {
      if (step.transfer == Transfer::Jump && program_[write.step].condition == step.condition) {
        state.varies[write.reg] = taken ? write.sourceVaries : write.variedBefore;
      }
    }
    if (step.transfer == Transfer::Jump && !step.instruction.mods.has(Mod::U)) state.split |= readsVarying(state, step);
  }

  static bool merge(State& into, const State& from) {
    const State before = into;
    into.varies |= from.varies;
    into.split |= from.split;
    return into != before;
  }

 private:
  uint16_t guardRegister(uint32_t index) const {
    return target::flatRegister(RegisterFile::Pred, program_[index].instruction.guard.reg);
  }

  bool readsVarying(const State& state, const Step& step) const {
    return std::ranges::any_of(program_.accesses(step),
                               [&](const Access& access) { return !access.write && state.varies[access.reg]; });
  }

  bool resultVaries(const State& state, const Step& step) const {
    const mercury::Instruction& instruction = step.instruction;
    switch (instruction.mnemonic) {
      case Mnemonic::S2R: {
        const auto number = static_cast<uint8_t>(instruction.use(0).value);
        const std::string_view name = mercury::specialRegisterName(program_.target().isa(), number);
        return name.starts_with("SR_TID") || name == "SR_LANEID" || name.ends_with("MASK");
      }
      case Mnemonic::ATOM:
      case Mnemonic::ATOMG:
      case Mnemonic::ATOMS:
      case Mnemonic::ELECT:
        return true;
      case Mnemonic::SYNCS:
        return instruction.mods.has(Mod::TMASK) || readsVarying(state, step);
      case Mnemonic::VOTE:
      case Mnemonic::B2R:
        return false;
      case Mnemonic::SHFL: {
        const mercury::Operand& lane = instruction.use(1);
        if (instruction.mods.has(Mod::IDX)) return lane.kind == OperandKind::Gpr && state.varies[lane.reg];
        return readsVarying(state, step);
      }
      default:
        return readsVarying(state, step);
    }
  }

  static void followBarriers(State& state, const Step& step) {
    const mercury::Instruction& instruction = step.instruction;
    const auto* barrier = std::ranges::find(instruction.operands, OperandKind::Barrier, &mercury::Operand::kind);
    if (barrier != instruction.operands.end()) {
      const uint16_t reg = target::flatRegister(RegisterFile::Barrier, barrier->reg % target::kBarrierRegisterCount);
      if (instruction.mnemonic == Mnemonic::BSSY) state.varies[reg] = state.split;
      if (instruction.mnemonic == Mnemonic::BSYNC) state.split = state.varies[reg];
    }
    const bool gathers = instruction.mnemonic == Mnemonic::WARPSYNC && instruction.mods.has(Mod::ALL);
    if (gathers && step.condition == kAlways) state.split = false;
  }

  const Program& program_;
  Report& report_;
  ShortLives shortLived_;
};

}  // namespace

void checkUniformWrites(const Program& program, Report& report) {
  ConvergenceAnalysis analysis(program, report);
  Flow(program, analysis, report).solve();
}

}  // namespace ptxng::check
