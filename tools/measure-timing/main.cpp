// measure-timing: prints the shortest distances in cubins that ptxas made, as the table that src/target includes. With
// --prove it judges the tables and the checker by them instead, and exits with 1 if either falls short.
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/raw_ostream.h>

#include <exception>

#include "check/measure.h"
#include "proof.h"

int main(int argc, char** argv) {
  namespace cl = llvm::cl;
  using namespace ptxng;
  cl::OptionCategory category("Options");
  cl::list<std::string> inputs(cl::Positional, cl::OneOrMore, cl::desc("A.cubin..."), cl::cat(category));
  cl::opt<bool> examples("examples", cl::desc("Print counts and an example for each pair instead"), cl::cat(category));
  cl::opt<bool> prove("prove", cl::desc("Judge the tables and the checker by these cubins"), cl::cat(category));
  cl::opt<uint64_t> waits("waits", cl::desc("With --prove: about how many waits to remove; 0 for all"),
                          cl::cat(category));
  cl::opt<uint64_t> seed("seed", cl::desc("With --prove: picks those waits"), cl::init(1), cl::cat(category));
  cl::opt<std::string> probes("probes", cl::desc("With --prove: one more cubin, for distances only"),
                              cl::cat(category));
  cl::HideUnrelatedOptions(category);
  if (!cl::ParseCommandLineOptions(argc, argv, "Measures the distances that ptxas leaves\n", &llvm::errs())) return 2;
  try {
    if (prove) return proveTiming(inputs, probes, waits, seed) ? 0 : 1;
    check::Survey survey;
    for (const std::string& input : inputs) survey.add(cubin::File::load(input));
    if (examples) {
      for (const check::Measurement& cell : survey.measurements()) llvm::outs() << describe(cell) << '\n';
    } else {
      llvm::outs() << survey.table();
    }
    return 0;
  } catch (const std::exception& error) {
    llvm::errs() << "measure-timing: " << error.what() << '\n';
    return 2;
  }
}
