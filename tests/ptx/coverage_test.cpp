// Takes the instructions of the sweep that the front end accepts through the whole compiler.
#include <fmt/format.h>
#include <ptxas-ng/compile.h>

#include <catch2/catch.hpp>
#include <map>

#include "check/check.h"
#include "sweep_cases.h"

namespace ptxng::ptx {
namespace {

struct Coverage {
  size_t compiled = 0;
  size_t refused = 0;
  std::string refusal;  ///< One of the refused instructions, with the message.
};

/// By the first word of the opcode. A refusal must be a plain message: an internal error or a hazard fails the test.
std::map<std::string, Coverage> measureCoverage(uint32_t perRow, uint32_t seed) {
  std::map<std::string, Coverage> coverage;
  for (const SweepCase& sweepCase : makeSweepCases(perRow, seed)) {
    if (sweepCase.change != Change::Nothing) continue;
    const std::string module = sweepKernel(sweepCase.text);
    if (!compile(module, {"-arch=compute_90a"}).succeeded) continue;
    INFO(sweepCase.text);
    std::string refusal;
    for (const char* level : {"-O0", "-O3"}) {
      const CompileResult result = compile(module, {"-arch=sm_90a", level, "--verify-each", "-w"});
      if (!result.succeeded) {
        refusal = result.log.substr(0, result.log.find('\n'));
        CHECK_THAT(refusal, !Catch::Contains("Internal error"));
        continue;
      }
      const std::vector<check::Finding> findings = check::checkCubin(cubin::File(result.cubin), {.strict = true});
      if (!findings.empty()) FAIL_CHECK(level << ": " << describe(findings.front()));
    }
    const size_t start = sweepCase.text.front() == '@' ? sweepCase.text.find(' ') + 1 : 0;
    Coverage& tally = coverage[sweepCase.text.substr(start, sweepCase.text.find_first_of(" .;", start) - start)];
    ++(refusal.empty() ? tally.compiled : tally.refused);
    if (!refusal.empty())
      tally.refusal = fmt::format("`{}`: {}", sweepCase.text, refusal.substr(refusal.find(": ") + 2));
  }
  return coverage;
}

}  // namespace

TEST_CASE("each instruction that the front end accepts compiles cleanly or is refused plainly") {
  size_t compiled = 0;
  size_t refused = 0;
  for (const auto& [opcode, tally] : measureCoverage(6, 3)) {
    compiled += tally.compiled;
    refused += tally.refused;
  }
  CHECK(compiled > 1500);
  CHECK(refused * 20 < compiled);
}

TEST_CASE("print the coverage of the instruction table", "[.coverage]") {
  fmt::print("| Opcode | Compiled | Refused | Example of a refusal |\n|---|---|---|---|\n");
  for (const auto& [opcode, tally] : measureCoverage(20, 1)) {
    fmt::print("| `{}` | {} | {} | {} |\n", opcode, tally.compiled, tally.refused, tally.refusal);
  }
}

}  // namespace ptxng::ptx
