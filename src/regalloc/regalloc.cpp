#include "regalloc/regalloc.h"

#include "regalloc/rewrite.h"
#include "support/diagnostics.h"

namespace ptxng::regalloc {

void allocateRegisters(ori::Function& fn) {
  const analysis::Loops loops(fn, analysis::Dominators(fn));
  const Webs webs(fn, loops);
  const Assignment assignment = assignRegisters(fn, webs);
  for (const ori::RegFile file : {ori::RegFile::Gpr, ori::RegFile::Pred, ori::RegFile::UGpr, ori::RegFile::UPred}) {
    if (assignment[file].count > registersAvailable(fn, file)) throw CompileError(0, "Spilling is not supported yet");
  }
  writeRegisters(fn, loops, webs, assignment);
}

}  // namespace ptxng::regalloc
