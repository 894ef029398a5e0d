#include "lower/call_plan.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "lower/convention.h"
#include "lower/copy_calls.h"
#include "lower/gradient_calls.h"

namespace ptxng::lower {
namespace {

/// In PTX instructions. A function this small is inlined however often it is called.
constexpr uint64_t kSmallFunction = 64;
/// A larger one is inlined if its further copies add no more than this.
constexpr uint64_t kMostGrowth = 2000;
/// All such copies together may add this much, and as much again as the functions have.
constexpr uint64_t kMostGrowthInAll = 10000;

bool needsOwnFrame(const ptx::Function& function, const ptx::Body& body) {
  return llvm::any_of(function.parameters, [](const ptx::Variable& formal) { return formal.unsized; }) ||
         llvm::any_of(body.instrs, [](const ptx::Instr& instr) { return instr.opcode == ptx::Opcode::Alloca; });
}

}  // namespace

CallPlan::CallPlan(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId kernel,
                   std::span<const ptx::FunctionId> pointerTargets)
    : module_(module), bodies_(bodies) {
  std::vector<ptx::FunctionId> calleesFirst;
  walk(kernel, calleesFirst);
  for (const ptx::FunctionId target : pointerTargets) {
    walk(target, calleesFirst);
    nodes_[target.index()].keptWhole = true;
  }
  decide(calleesFirst);
}

CallPlan::CallPlan(const ptx::Module& module, const Bodies& bodies) : module_(module), bodies_(bodies) {
  std::vector<ptx::FunctionId> calleesFirst;
  for (size_t index = 0; index < module.functions.size(); ++index) {
    const ptx::Function& function = module.functions[ptx::FunctionId(index)];
    if (!function.defined || function.isKernel) continue;
    walk(ptx::FunctionId(index), calleesFirst);
    nodes_[index].keptWhole = true;
    // The linker may choose another object's definition.
    nodes_[index].mustBeCalled |= function.linkage == ptx::Linkage::Weak;
  }
  decide(calleesFirst);
}

/// Invalid unless `instr` calls a function of this module by name.
ptx::FunctionId CallPlan::calleeOf(const ptx::Body& body, const ptx::Instr& instr) const {
  if (instr.opcode != ptx::Opcode::Call || body.operands(instr)[1].base != ptx::Base::Function) return {};
  const ptx::FunctionId callee = resolveAlias(module_, body.operands(instr)[1].function());
  return module_.functions[callee].defined ? callee : ptx::FunctionId();
}

/// Each cycle has an edge back to a function that is still being walked; calling that one ends the inlining.
void CallPlan::walk(ptx::FunctionId root, std::vector<ptx::FunctionId>& calleesFirst) {
  if (std::exchange(nodes_[root.index()].entered, true)) return;
  std::vector<std::pair<ptx::FunctionId, size_t>> path = {{root, 0}};
  while (!path.empty()) {
    const ptx::FunctionId function = path.back().first;
    const ptx::Body& body = *bodies_[function];
    const size_t next = path.back().second++;
    if (next == body.instrs.size()) {
      nodes_[function.index()].finished = true;
      if (!module_.functions[function].isKernel) calleesFirst.push_back(function);
      path.pop_back();
    } else if (const ptx::FunctionId callee = calleeOf(body, body.instrs[next]); callee.valid()) {
      Node& node = nodes_[callee.index()];
      ++node.calls;
      const bool recurs = node.entered && !node.finished;
      if (recurs && module_.hasThreadState)
        throw CompileError(body.instrs[next].line,
                           fmt::format("Function '{}' is recursive", module_.functions[callee].name));
      node.mustBeCalled |= recurs;
      if (!std::exchange(node.entered, true)) path.emplace_back(callee, 0);
    } else {
      changesRegisters_ |= body.instrs[next].opcode == ptx::Opcode::Setmaxnreg;
    }
  }
}

void CallPlan::decide(std::span<const ptx::FunctionId> calleesFirst) {
  const uint64_t mostGrowth = changesRegisters_ || module_.hasThreadState ? UINT64_MAX : kMostGrowth;
  uint64_t allowance = kMostGrowthInAll;
  for (const ptx::FunctionId function : calleesFirst) allowance += bodies_[function]->instrs.size();
  for (const ptx::FunctionId function : calleesFirst) {
    const ptx::Body& body = *bodies_[function];
    uint64_t size = body.instrs.size();
    for (const ptx::Instr& instr : body.instrs) {
      const ptx::FunctionId callee = calleeOf(body, instr);
      if (callee.valid() && inlines(callee)) size += nodes_[callee.index()].size;
    }
    Node& node = nodes_[function.index()];
    node.size = size;
    const uint64_t growth = size <= kSmallFunction || node.keptWhole ? 0 : (node.calls - 1) * size;
    const bool pays = size <= kSmallFunction || (!node.keptWhole && growth <= std::min(mostGrowth, allowance));
    node.inlined = pays && !node.mustBeCalled && !needsOwnFrame(module_.functions[function], body);
    if (node.inlined) allowance -= growth;
  }
}

void CallPlan::noteCall(ptx::FunctionId caller, const ptx::Instr& call, CallUnit& unit) const {
  const ptx::Body& body = *bodies_[caller];
  const Signature signature = signatureOf(module_, caller, body, call);
  const Convention convention(signature);
  uint64_t bytes = convention.stackBytes;
  const std::span<const ptx::Operand> arguments = body.elements(body.operands(call)[2]);
  if (!arguments.empty() && signature.parameters[arguments.size() - 1].unsized) {
    bytes += 4 * uint64_t{wordsOf(body.variables[arguments.back().variable()])};
  }
  unit.argumentBytes = std::max(unit.argumentBytes, bytes);
  unit.argumentAlignment = std::max(unit.argumentAlignment, convention.stackAlignment);
}

CallUnit CallPlan::unitOf(ptx::FunctionId function) const {
  CallUnit unit;
  llvm::SmallDenseSet<uint32_t, 8> seen;
  for (size_t next = 0; next <= unit.inlined.size(); ++next) {
    const ptx::FunctionId member = next == 0 ? function : unit.inlined[next - 1];
    const ptx::Body& body = *bodies_[member];
    unit.hasJumpTables |= !body.branchTargets.empty();
    for (const ptx::Instr& instr : body.instrs) {
      if (instr.opcode == ptx::Opcode::Tex) {
        if (std::string name = gradientService(module_, body, instr); !name.empty())
          unit.gradientServices.push_back(std::move(name));
      }
      if (instr.opcode == ptx::Opcode::CpAsyncBulk || instr.opcode == ptx::Opcode::CpAsyncBulkTensor) {
        if (std::string name = copyService(instr); !name.empty()) unit.copyServices.push_back(std::move(name));
      }
      if (instr.opcode != ptx::Opcode::Call) continue;
      const ptx::Operand& target = body.operands(instr)[1];
      const ptx::FunctionId callee =
          target.base == ptx::Base::Function ? resolveAlias(module_, target.function()) : ptx::FunctionId();
      const bool inlined = callee.valid() && inlines(callee);
      if (!inlined) noteCall(member, instr, unit);
      unit.callsIndirectly |= !callee.valid();
      if (callee.valid() && seen.insert(callee.index()).second)
        (inlined ? unit.inlined : unit.called).push_back(callee);
    }
  }
  return unit;
}

}  // namespace ptxng::lower
