// cubin-check: reports the hazards in a cubin. The exit status is 0 for none, 1 for a finding and 2 for trouble.
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/raw_ostream.h>

#include <exception>

#include "check/check.h"
#include "support/files.h"

namespace {

namespace cl = llvm::cl;
using ptxng::check::Finding;

void printJson(const std::vector<Finding>& findings) {
  llvm::json::OStream json(llvm::outs(), 2);
  json.array([&] {
    for (const Finding& finding : findings) {
      json.object([&] {
        const std::string& name = finding.function;
        json.attribute("function", llvm::json::isUTF8(name) ? name : llvm::json::fixUTF8(name));
        json.attribute("address", finding.address);
        json.attribute("fault", llvm::StringRef(spelling(finding.fault)));
        json.attribute("cause", finding.cause);
        json.attribute("message", finding.message);
      });
    }
  });
  llvm::outs() << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  cl::OptionCategory category("Options");
  cl::opt<std::string> input(cl::Positional, cl::Required, cl::desc("A.cubin"), cl::cat(category));
  cl::opt<bool> strict("strict", cl::desc("Add the rules that ptxas-ng keeps and ptxas does not"), cl::cat(category));
  cl::opt<bool> json("json", cl::desc("Print the findings as a JSON array"), cl::cat(category));
  cl::HideUnrelatedOptions(category);
  if (!cl::ParseCommandLineOptions(argc, argv, "Finds hazards in a cubin\n", &llvm::errs())) return 2;
  try {
    const auto findings = ptxng::check::checkCubin(ptxng::cubin::File::load(input), {.strict = strict});
    if (json) {
      printJson(findings);
    } else {
      for (const Finding& finding : findings) llvm::outs() << describe(finding) << '\n';
    }
    ptxng::finishStandardOutput();
    return findings.empty() ? 0 : 1;
  } catch (const std::exception& error) {
    llvm::errs() << "cubin-check: " << error.what() << '\n';
    return 2;
  }
}
