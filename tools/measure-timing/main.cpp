// measure-timing: compares the timing tables with the shortest distances in cubins that ptxas made.
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/raw_ostream.h>

#include <exception>

#include "check/measure.h"

int main(int argc, char** argv) {
  namespace cl = llvm::cl;
  using namespace ptxng;
  cl::OptionCategory category("Options");
  cl::list<std::string> inputs(cl::Positional, cl::OneOrMore, cl::desc("A.cubin..."), cl::cat(category));
  cl::opt<bool> all("all", cl::desc("Print the pairs that agree with the tables too"), cl::cat(category));
  cl::opt<bool> byMnemonic("by-mnemonic", cl::desc("Tell the instructions of one port apart"), cl::cat(category));
  cl::HideUnrelatedOptions(category);
  if (!cl::ParseCommandLineOptions(argc, argv, "Measures the distances that ptxas leaves\n", &llvm::errs())) return 2;
  try {
    check::Survey survey(byMnemonic);
    for (const std::string& input : inputs) survey.add(cubin::File::load(input));
    bool differs = false;
    for (const check::Measurement& row : survey.measurements()) {
      differs |= !row.agrees();
      if (all || !row.agrees()) llvm::outs() << describe(row) << '\n';
    }
    return differs ? 1 : 0;
  } catch (const std::exception& error) {
    llvm::errs() << "measure-timing: " << error.what() << '\n';
    return 2;
  }
}
