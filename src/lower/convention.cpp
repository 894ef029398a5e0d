#include "lower/convention.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <array>
#include <optional>

#include "ori/abi.h"

namespace ptxng::lower {
namespace {

namespace abi = ori::abi;

/// Larger than any frame may be, so that sums of sizes cannot wrap.
constexpr uint64_t kOversizedArgument = 1 << 20;

/// Takes the first run of free argument registers that is long and aligned enough.
std::optional<uint32_t> takeRegisters(uint32_t& taken, const ptx::Variable& formal) {
  if (formal.unsized || formal.size > 4 * abi::kArgumentRegisters) return std::nullopt;
  const uint32_t words = wordsOf(formal);
  const uint32_t step = std::clamp(formal.alignment / 4, 1U, 4U);
  for (uint32_t first = 0; first + words <= abi::kArgumentRegisters; first += step) {
    const uint32_t run = llvm::maskTrailingOnes<uint32_t>(words) << first;
    if ((taken & run) != 0) continue;
    taken |= run;
    return abi::kFirstArgument + first;
  }
  return std::nullopt;
}

}  // namespace

Convention::Convention(const Signature& signature) {
  // The ABI has one result. Only functions that no other object can call have more, which we lay end to end.
  for (const ptx::Variable& result : signature.results) {
    resultWords += result.size < kOversizedArgument ? wordsOf(result) : wordsOf(kOversizedArgument);
    resultAlignment = std::max(resultAlignment, result.alignment);
  }
  resultInMemory = resultWords > abi::kArgumentRegisters;
  uint32_t taken = resultInMemory ? 1 : 0;
  for (const ptx::Variable& formal : signature.parameters) {
    if (const std::optional<uint32_t> first = takeRegisters(taken, formal)) {
      parameters.push_back({false, *first});
      continue;
    }
    stackAlignment = std::max(stackAlignment, formal.alignment);
    const uint64_t start = llvm::alignTo(stackBytes, formal.alignment);
    parameters.push_back({true, static_cast<uint32_t>(start)});
    const uint64_t words = formal.size < kOversizedArgument ? wordsOf(formal) : kOversizedArgument;
    stackBytes = static_cast<uint32_t>(std::min(start + 4 * words, kOversizedArgument));
  }
}

ptx::FunctionId resolveAlias(const ptx::Module& module, ptx::FunctionId function) {
  return module.functions[function].aliasOf.valid() ? module.functions[function].aliasOf : function;
}

Signature signatureOf(const ptx::Function& function) {
  return {function.results, function.parameters, function.noReturn};
}

Signature signatureOf(const ptx::Module& module, ptx::FunctionId caller, const ptx::Body& body,
                      const ptx::Instr& call) {
  const std::span<const ptx::Operand> operands = body.operands(call);
  if (operands[1].base == ptx::Base::Function) return signatureOf(module.functions[operands[1].function()]);
  const ptx::Operand& targets = operands[3];
  if (targets.is(ptx::OperandKind::Prototype)) {
    const ptx::Prototype& prototype = body.prototypes[targets.index];
    return {prototype.results, prototype.parameters, prototype.noReturn};
  }
  const ptx::FunctionId example =
      targets.is(ptx::OperandKind::CallTargets)
          ? body.callTargets[targets.index].front()
          : ptx::FunctionId(variableOf(targets, module, module.functions[caller], body)->addresses.front().index);
  return {module.functions[example].results, module.functions[example].parameters, false};
}

bool isRuntimeService(const ptx::Function& function) {
  constexpr auto kServices = std::to_array<std::string_view>(
      {"vprintf", "vfprintf", "malloc", "free", "__assertfail", "__profile", "cnpLaunchDevice", "cudaGraphLaunch",
       "cudaGraphSetConditional", "cudaGraphKernelNodeSetEnabled", "cudaGraphKernelNodeSetGridDim",
       "cudaGraphKernelNodeSetParam", "cudaGraphKernelNodeUpdatesApply"});
  if (function.defined || function.aliasOf.valid()) return false;
  return llvm::is_contained(kServices, function.name) || function.name.starts_with("__cuda_syscall");
}

}  // namespace ptxng::lower
