#include <llvm/ADT/DenseMap.h>

#include <algorithm>

#include "emit/passes.h"

namespace ptxng::emit {

void listFrameRules(ori::Function& fn) {
  if (fn.debug.frameSteps.empty()) return;
  llvm::SmallDenseMap<const ori::Instr*, uint32_t> ends;
  for (const ori::FrameStep& step : fn.debug.frameSteps) ends[step.instr] = 0;
  std::vector<uint32_t> afterReturns;
  uint32_t address = 0;
  const ori::Instr* previous = nullptr;
  for (const ori::Block& block : fn.blocks) {
    for (const ori::Instr* instr : block.instrs) {
      if (previous != nullptr && previous->opcode == ori::Opcode::RET) afterReturns.push_back(address);
      previous = instr;
      address += mercury::kInstructionBytes;
      if (const auto end = ends.find(instr); end != ends.end()) end->second = address;
    }
  }
  std::vector<cubin::FrameRule>& rules = fn.code.frameRules;
  for (const auto& [instr, rule, inPrologue] : fn.debug.frameSteps) {
    if (ends[instr] != 0) rules.emplace_back(rule).address = ends[instr];
    if (!inPrologue) continue;
    // Code that is placed after a return still has its frame.
    for (const uint32_t again : afterReturns) rules.emplace_back(rule).address = again;
  }
  std::ranges::stable_sort(rules, {}, &cubin::FrameRule::address);
}

}  // namespace ptxng::emit
