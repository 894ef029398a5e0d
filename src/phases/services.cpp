// The phases that steer the compilation, check it or report on it. Reports are comments, so a dump still parses.
#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/Compiler.h>

#include "analysis/verifier.h"
#include "mercury/control_text.h"
#include "phases/apply_profile.h"
#include "phases/run.h"
#include "sched/pressure.h"

namespace ptxng::phases {
namespace {

void say(Run& run, std::string_view text) { run.report.dumps += fmt::format("// {}: {}\n", run.fn.name, text); }

}  // namespace

size_t instructionCount(const ori::Function& fn) {
  size_t count = 0;
  for (const ori::Block& block : fn.blocks) count += block.instrs.size();
  return count;
}

void applyRecipes(Run& run) {
  run.options.recipe.apply(run.fn.name, run.plan);
  if (run.options.randomRecipe) applyRandomRecipe(*run.options.randomRecipe, run.fn.name, run.plan);
  for (const std::string_view assignment : run.trial) {
    ori::setKnob(run.plan.knobs, assignment);
    run.plan.statements += fmt::format("knob {}\n", assignment);
  }
  if (!run.asked) return;
  for (const llvm::StringRef line : llvm::split(run.plan.statements, '\n')) {
    if (!line.empty()) say(run, "recipe: " + line.str());
  }
}

void useProfile(Run& run) {
  const profile::KernelCounts* counts =
      run.fn.isKernel ? run.options.profile.find(run.fn.name) : &run.options.calleeCounts;
  if (counts != nullptr && !counts->lines.empty()) applyProfile(run.fn, *counts);
}

void verifyIr(const Run& run) {
  try {
    analysis::verify(run.fn);
  } catch (const CompileError& error) {
    throw CompileError(error.line(),
                       fmt::format("Internal error after {} in '{}': {}", run.previous, run.fn.name, error.what()));
  }
}

void validate(Run& run) {
  if (run.asked || run.options.verifyEach) verifyIr(run);
  if (run.asked) say(run, fmt::format("the IR is valid after {}", run.previous));
}

void reportSize(Run& run) {
  if (run.asked) say(run, fmt::format("{} instructions in {} blocks", instructionCount(run.fn), run.fn.blocks.size()));
}

void reportPressure(Run& run) {
  reportSize(run);
  if (!run.asked || run.fn.stage >= ori::Stage::Allocated) return;
  using enum ori::RegFile;
  sched::LiveValues live(run.fn);
  sched::Pressure peak;
  for (size_t index = 0; index < run.fn.blocks.size(); ++index) peak.raiseTo(live.peakOf(ori::BlockId(index)));
  say(run, fmt::format("at most {} registers, {} predicates and {} uniform registers are live", peak[Gpr], peak[Pred],
                       peak[UGpr]));
}

void reportRegisters(Run& run) {
  reportSize(run);
  if (!run.asked || run.fn.stage < ori::Stage::Allocated) return;
  const ori::Resources& resources = run.fn.resources;
  say(run, fmt::format("{} registers, {} bytes of spill stores, {} bytes of spill loads", resources.registerCount,
                       resources.spillStoreBytes, resources.spillLoadBytes));
}

void reportMemory(Run& run) {
  if (!run.asked) return;
  const ori::Function& fn = run.fn;
  size_t irBytes = fn.blocks.size() * sizeof(ori::Block) + fn.values.size() * sizeof(ori::ValueInfo);
  for (const ori::Block& block : fn.blocks) {
    for (const ori::Instr* instr : block.instrs)
      irBytes += sizeof(ori::Instr) + instr->defs().size_bytes() + instr->inputs().size_bytes();
  }
  say(run, fmt::format("{} bytes of code, {} of stack frame, {} of static shared memory; its IR holds {} bytes",
                       fn.code.words.size() * mercury::kInstructionBytes, fn.resources.frameBytes,
                       fn.resources.sharedBytes, irBytes));
}

std::string printSass(const ori::Function& fn) {
  std::string text;
  const mercury::Isa& isa = fn.target->isa();
  for (uint32_t index = 0; index < fn.code.length; ++index) {
    const uint32_t address = index * mercury::kInstructionBytes;
    if (const std::optional<mercury::Instruction> decoded = decode(isa, fn.code.words[index], address))
      text +=
          fmt::format("/*{:04x}*/ {}  {} ;\n", address, controlText(decoded->control), print(isa, *decoded, address));
  }
  return text;
}

void dumpSass(Run& run) {
  if (!run.asked) return;
  say(run, "SASS");
  run.report.dumps += printSass(run.fn);
}

void dumpWords(Run& run) {
  if (!run.asked) return;
  say(run, "words, low half first");
  for (const auto [index, word] : llvm::enumerate(run.fn.code.words)) {
    run.report.dumps +=
        fmt::format("/*{:04x}*/ 0x{:016x} 0x{:016x}\n", index * mercury::kInstructionBytes, word.low, word.high);
  }
}

/// A debugger stops here by this name.
LLVM_ATTRIBUTE_NOINLINE void breakForDebugger(Run& run) {
  say(run, fmt::format("DebuggerBreak after {}", run.previous));
}

}  // namespace ptxng::phases
