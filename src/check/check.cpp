#include "check/check.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "check/checks.h"

namespace ptxng::check {

std::string_view spelling(Fault fault) {
  static constexpr std::array<std::string_view, 12> kNames = {"undecodable",
                                                              "control-flow",
                                                              "control-field",
                                                              "read-after-write",
                                                              "write-after-read",
                                                              "write-after-write",
                                                              "missing-wait",
                                                              "reuse",
                                                              "alignment",
                                                              "register-count",
                                                              "divergent-uniform-write",
                                                              "unseen-form"};
  return kNames.at(static_cast<size_t>(fault));
}

Code codeOf(const cubin::Kernel& kernel) {
  return {kernel.name, kernel.code, kernel.registerCount, kernel.indirectBranches, kernel.functions, kernel.isEntry};
}

const target::Target& targetOf(const cubin::File& file) {
  const target::Target* target = target::findTarget(file.architecture());
  if (target == nullptr) throw cubin::FormatError(fmt::format("there are no tables for {}", file.architecture()));
  return *target;
}

std::vector<Finding> checkCode(const target::Target& target, const Code& code, const Options& options) {
  Report report(code.name);
  const Program program(target, code, report);
  checkInstructions(program, options, report);
  checkDistances(program, options, report);
  checkScoreboards(program, options, report);
  checkAsyncCopies(program, options, report);
  checkWarpgroups(program, options, report);
  if (options.strict) checkUniformWrites(program, report);
  if (options.seenFormsOnly) checkForms(program, report);
  return report.take();
}

std::vector<Finding> checkCubin(const cubin::File& file, const Options& options) {
  const target::Target& target = targetOf(file);
  std::vector<Finding> findings;
  for (const cubin::Kernel& kernel : file.kernels()) {
    std::ranges::move(checkCode(target, codeOf(kernel), options), std::back_inserter(findings));
  }
  return findings;
}

std::string describe(const Finding& finding) {
  return fmt::format("{}+{:#x}: {}: {}", finding.function, finding.address, spelling(finding.fault), finding.message);
}

}  // namespace ptxng::check
