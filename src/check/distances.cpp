// Follows each access that happens at a fixed time until it is too old to matter.
#include <fmt/format.h>

#include <algorithm>

#include "check/checks.h"
#include "check/flow.h"

namespace ptxng::check {
namespace {

using target::Hazard;

struct RecentAccess {
  Access access;
  uint32_t step = 0;
  Condition condition = kAlways;
  uint8_t age = 0;
  uint8_t horizon = 0;
  bool jumped = false;
  bool waited = false;

  bool sameAccess(const RecentAccess& other) const {
    return step == other.step && access.reg == other.access.reg && access.port == other.access.port &&
           access.write == other.access.write && condition == other.condition &&
           access.operand == other.access.operand && jumped == other.jumped && waited == other.waited;
  }
  bool operator==(const RecentAccess& other) const { return sameAccess(other) && age == other.age; }
};

class DistanceAnalysis {
 public:
  using State = std::vector<RecentAccess>;
  using Visitor = llvm::function_ref<void(const Pair&)>;

  /// When `measuring`, accesses are followed past their horizon.
  DistanceAnalysis(const Program& program, bool measuring, Visitor visit)
      : program_(program), distances_(program.target().timing().distances), measuring_(measuring), visit_(visit) {}

  static State entry(bool /*kernel*/) { return {}; }

  void run(State& state, uint32_t index) const {
    const Step& step = program_[index];
    const auto accesses = program_.accesses(step);
    for (RecentAccess& recent : state) recent.waited |= measuring_ && step.instruction.control.waitMask != 0;
    for (const Access& access : accesses) {
      for (const RecentAccess& recent : state) {
        if (recent.access.reg != access.reg || recent.condition == opposite(step.condition)) continue;
        if (!recent.access.write && !access.write) continue;
        visit_({hazardOf(recent, access), recent.step, index, recent.access, access, recent.age, recent.jumped,
                recent.waited});
      }
    }
    for (const Access& access : accesses) {
      if (!access.write || step.condition != kAlways) continue;
      std::erase_if(state, [&](const RecentAccess& recent) { return recent.access.reg == access.reg; });
    }
    for (const Access& access : accesses) {
      if (!step.timing.isTimed(access.write, access.file)) continue;
      const uint32_t horizon =
          measuring_ ? target::kDrainCycles : distances_.horizon(access.write, access.file, access.port);
      state.push_back({access, index, step.condition, 0, static_cast<uint8_t>(horizon)});
    }
    for (const Access& access : accesses) {
      if (access.write) forgetCondition(state, access);
    }
    age(state, step.cycles());
  }

  void leave(State& state, uint32_t index, bool taken) const {
    dropOtherLanes(state, program_[index], taken);
    if (taken && program_[index].transfer == Transfer::CallOutside) state.clear();
    for (RecentAccess& recent : state) recent.jumped |= taken && measuring_;
    // For sm_80, ptxas leaves a loop by a guarded call that stalls for a single cycle, and counts it as a branch.
    const Step& step = program_[index];
    if (taken && step.transfer == Transfer::Call && step.condition != kAlways && step.cycles() < step.timing.minStall)
      age(state, step.timing.minStall - step.cycles());
  }

  static bool merge(State& into, const State& from) {
    bool grew = false;
    for (const RecentAccess& recent : from) {
      const auto found =
          std::ranges::find_if(into, [&](const RecentAccess& known) { return known.sameAccess(recent); });
      if (found != into.end() && found->age <= recent.age) continue;
      grew = true;
      if (found == into.end()) {
        into.push_back(recent);
      } else {
        found->age = recent.age;
      }
    }
    return grew;
  }

 private:
  static void age(State& state, uint32_t cycles) {
    for (RecentAccess& recent : state) recent.age += cycles;
    std::erase_if(state, [](const RecentAccess& recent) { return recent.age >= recent.horizon; });
  }

  Hazard hazardOf(const RecentAccess& first, const Access& second) const {
    if (!first.access.write) return Hazard::WriteAfterRead;
    if (!second.write) return Hazard::ReadAfterWrite;
    return program_[first.step].condition == kAlways ? Hazard::WriteAfterWrite : Hazard::WriteAfterGuardedWrite;
  }

  const Program& program_;
  const target::Distances& distances_;
  bool measuring_;
  Visitor visit_;
};

}  // namespace

void checkDistances(const Program& program, const Options& options, Report& report) {
  const target::TimingModel& model = program.target().timing();
  const target::Distances& distances = options.strict ? model.distances : model.required;
  const auto judge = [&](const Pair& pair) {
    const uint32_t needed = distances.between(pair.hazard, pair.first.file, pair.first.port, pair.second.port);
    // A wide store to tensor memory takes a while to reach its later registers.
    const mercury::Instruction& second = program[pair.secondStep].instruction;
    const bool late = !options.strict && second.mnemonic == mercury::Mnemonic::STTM &&
                      pair.second.file == target::RegisterFile::Gpr && pair.second.reg >= second.use(1).reg + 8;
    if (pair.distance + (late ? 1 : 0) >= needed) return;
    const Fault fault = !pair.first.write    ? Fault::WriteAfterRead
                        : !pair.second.write ? Fault::ReadAfterWrite
                                             : Fault::WriteAfterWrite;
    report.add(fault, pair.secondStep, pair.firstStep,
               fmt::format("`{}` {} {} {} cycles after {} {} it; it needs {}", program.text(pair.secondStep),
                           pair.second.write ? "writes" : "reads", registerName(pair.second), pair.distance,
                           program.cite(pair.firstStep), pair.first.write ? "wrote" : "read", needed));
  };
  DistanceAnalysis analysis(program, false, judge);
  Flow(program, analysis, report).solve();
}

void visitPairs(const Program& program, llvm::function_ref<void(const Pair&)> visit) {
  Report ignored(program.code().name);
  DistanceAnalysis analysis(program, true, visit);
  Flow(program, analysis, ignored).solve();
}

}  // namespace ptxng::check
