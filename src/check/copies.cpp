// The strict rules that asynchronous copies add. ptxas keeps them nearly always, for reasons that we do not know.
#include <fmt/format.h>

#include <algorithm>

#include "check/checks.h"
#include "check/flow.h"

namespace ptxng::check {
namespace {

using mercury::Mnemonic;

class SpacerAnalysis {
 public:
  /// How many LDS that never run must still come before an LDGSTS.
  using State = uint32_t;

  SpacerAnalysis(const Program& program, Report& report) : program_(program), report_(report) {}

  static State entry(bool /*kernel*/) { return 0; }

  void run(State& owed, uint32_t index) const {
    constexpr uint32_t kSpacers = 3;
    const Step& step = program_[index];
    const Mnemonic mnemonic = step.instruction.mnemonic;
    if (mnemonic == Mnemonic::LDS || mnemonic == Mnemonic::LDSM) {
      owed = step.condition != kNever ? kSpacers : owed - std::min(owed, 1U);
    } else if (mnemonic == Mnemonic::LDGSTS && std::exchange(owed, 0) != 0) {
      report_.add(Fault::MissingWait, index,
                  fmt::format("`{}` may overtake an earlier load from shared memory", program_.text(index)));
    }
  }

  static void leave(State& /*owed*/, uint32_t /*index*/, bool /*taken*/) {}
  static bool merge(State& into, State from) { return std::exchange(into, std::max(into, from)) < from; }

 private:
  const Program& program_;
  Report& report_;
};

}  // namespace

void checkAsyncCopies(const Program& program, const Options& options, Report& report) {
  if (!options.strict) return;
  bool copies = false;
  for (uint32_t index = 0; index < program.size(); ++index) {
    const mercury::Instruction& instruction = program[index].instruction;
    copies |= instruction.mnemonic == Mnemonic::LDGSTS;
    if (instruction.mnemonic != Mnemonic::LDGDEPBAR) continue;
    if (instruction.control.writeScoreboard == target::kCopyScoreboard) continue;
    report.add(Fault::ControlField, index, "a group of copies must be counted on SB0");
  }
  if (!copies) return;
  SpacerAnalysis analysis(program, report);
  Flow(program, analysis, report).solve();
}

}  // namespace ptxng::check
