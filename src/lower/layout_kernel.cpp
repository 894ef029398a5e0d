// Places a kernel's parameters, and the shared variables that it and its callees use.
#include <fmt/core.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "lower/layout.h"
#include "lower/named_handles.h"

namespace ptxng::lower {
namespace {

constexpr uint32_t kLargeParameterVersion = 81;
constexpr uint32_t kLargeParameterBytes = 0x7ffc;
constexpr uint32_t kParameterBankBytes = 0x10000;
constexpr uint32_t kDynamicSharedGranule = 16;
/// Far above every limit, and far enough below 2^64 that sums of sizes cannot wrap.
constexpr uint64_t kOversized = uint64_t{1} << 40;

uint8_t pointeeSpaceCode(ptx::Space space) {
  switch (space) {
    case ptx::Space::Local:
      return 1;
    case ptx::Space::Shared:
      return 2;
    case ptx::Space::Const:
      return cubin::kConstantPointee;
    case ptx::Space::Global:
      return 4;
    default:
      return 5;
  }
}

}  // namespace

KernelLayout::KernelLayout(const ptx::Module& module, const ModuleLayout& moduleLayout, const Bodies& bodies,
                           ptx::FunctionId kernel, const target::Target& target, Diagnostics& diagnostics)
    : moduleLayout_(&moduleLayout), parameterBase_(target.constants.parameters) {
  const ptx::Function& function = module.functions[kernel];
  if (!function.isKernel) return;
  placeParameters(module, function, diagnostics);
  if (moduleLayout.relocatable()) {
    listOwnShared(*bodies[kernel], kernel);
  } else {
    placeShared(module, bodies, kernel, findUses(module, bodies, kernel), target.reservedSharedBytes);
  }
  if (handles_.offsetOf(handles_.count()) > kParameterBankBytes && handles_.count() != 0) {
    diagnostics.report(Severity::Error, function.line,
                       fmt::format("Entry function '{}' uses too many textures, samplers and surfaces", function.name));
  }
  checkSharedBytes(function.name, staticSharedBytes_, target, diagnostics);
}

void checkSharedBytes(std::string_view kernel, uint64_t bytes, const target::Target& target, Diagnostics& diagnostics) {
  if (bytes <= target.maxStaticSharedBytes) return;
  diagnostics.report(Severity::Error, 0,
                     fmt::format("Entry function '{}' uses too much shared data ({:#x} bytes, {:#x} max)", kernel,
                                 bytes, target.maxStaticSharedBytes));
}

void KernelLayout::placeParameters(const ptx::Module& module, const ptx::Function& kernel, Diagnostics& diagnostics) {
  // Alignment counts from the start of the bank, not from the first parameter.
  uint64_t end = parameterBase_;
  for (const ptx::Variable& parameter : kernel.parameters) {
    if (isNamedHandle(parameter)) {
      handles_.parameters.push_back(describeHandle(parameter, parameters_.size()));
      parameters_.push_back({cubin::kNamedParameterOffset, 0, codesOf(handleKindOf(parameter.type)).parameterSpace});
      continue;
    }
    const uint64_t start = llvm::alignTo(end, parameter.alignment);
    end = start + std::min(parameter.size, kOversized);
    cubin::Parameter placed{static_cast<uint32_t>(start - parameterBase_), static_cast<uint32_t>(parameter.size)};
    if (parameter.isPointer) {
      placed.pointeeSpace = pointeeSpaceCode(moduleLayout_->actualSpace(parameter.pointeeSpace));
      placed.pointeeLog2Alignment = llvm::Log2_32(std::max(parameter.pointeeAlignment, 1U));
    }
    parameters_.push_back(placed);
  }
  parameterBytes_ = end - parameterBase_;
  handles_.start = llvm::alignTo(end, 4);
  const uint32_t limit = module.version >= kLargeParameterVersion ? kLargeParameterBytes : cubin::kSmallParameterBytes;
  if (end - parameterBase_ > limit) {
    diagnostics.report(Severity::Error, kernel.endLine,
                       fmt::format("Entry function '{}' uses too much parameter space ({:#x} bytes, {:#x} max).",
                                   kernel.name, end - parameterBase_, limit));
  }
}

/// Fills `callees_` and the variables of `handles_`, and returns the module's shared variables that they or the kernel
/// name, in the module's order.
std::vector<ptx::VariableId> KernelLayout::findUses(const ptx::Module& module, const Bodies& bodies,
                                                    ptx::FunctionId kernel) {
  std::vector<ptx::VariableId> used;
  llvm::SmallDenseSet<uint32_t, 16> seenFunctions;
  llvm::SmallDenseSet<uint32_t, 16> seenVariables;
  const auto reach = [&](ptx::FunctionId function) {
    if (module.functions[function].aliasOf.valid()) function = module.functions[function].aliasOf;
    if (seenFunctions.insert(function.index()).second) {
      callees_.push_back(function);
    }
  };
  const auto note = [&](const ptx::Operand& operand) {
    if (operand.base == ptx::Base::Function && module.functions[operand.function()].isKernel) {
      if (seenFunctions.insert(operand.index).second)
        takenKernels_.push_back(moduleLayout_->kernelService(operand.function()));
    } else if (operand.base == ptx::Base::Function) {
      reach(operand.function());
    } else if (operand.base == ptx::Base::ModuleVariable &&
               module.variables[operand.variable()].space == ptx::Space::Shared &&
               seenVariables.insert(operand.index).second) {
      used.push_back(operand.variable());
    } else if (operand.base == ptx::Base::ModuleVariable && isNamedHandle(module.variables[operand.variable()]) &&
               seenVariables.insert(operand.index).second) {
      handles_.variables.push_back(moduleLayout_->offsetOf({}, operand.base, operand.index));
    }
  };
  const auto scan = [&](const ptx::Body& body) {
    std::for_each(body.operandPool.begin(), body.operandPool.end(), note);
    std::for_each(body.elementPool.begin(), body.elementPool.end(), note);
    const auto isIndirectCall = [&](const ptx::Instr& instr) {
      return instr.opcode == ptx::Opcode::Call && body.operands(instr)[1].base != ptx::Base::Function;
    };
    if (callsIndirectly_ || std::ranges::none_of(body.instrs, isIndirectCall)) return;
    callsIndirectly_ = true;
    std::ranges::for_each(pointerTargets(), reach);
  };

  scan(*bodies[kernel]);
  for (size_t next = 0; next < callees_.size();) {
    if (const ptx::Body* body = bodies[callees_[next++]]) scan(*body);
  }
  std::sort(callees_.begin(), callees_.end());
  std::sort(used.begin(), used.end());
  std::ranges::sort(handles_.variables);
  return used;
}

void KernelLayout::placeShared(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId kernel,
                               std::span<const ptx::VariableId> used, uint32_t reservedBytes) {
  uint64_t end = reservedBytes;
  const auto place = [&](const ptx::Variable& variable, ptx::FunctionId function, uint32_t index) {
    const uint64_t start = llvm::alignTo(end, variable.alignment);
    shared_.push_back({function, index, static_cast<uint32_t>(start)});
    end = start + std::min(variable.size, kOversized);
    sharedAlignment_ = std::max(sharedAlignment_, variable.alignment);
  };
  const auto placeOfModule = [&](bool internal) {
    for (const ptx::VariableId id : used) {
      const ptx::Variable& variable = module.variables[id];
      if (!variable.unsized && (variable.linkage == ptx::Linkage::Internal) == internal)
        place(variable, {}, id.index());
    }
  };
  struct Dynamic {
    SharedPlace place;
    uint32_t alignment;
  };
  std::vector<Dynamic> dynamic;
  const auto placeOfBody = [&](ptx::FunctionId function) {
    if (bodies[function] == nullptr) return;
    for (uint32_t index = 0; index < bodies[function]->variables.size(); ++index) {
      const ptx::Variable& variable = bodies[function]->variables[ptx::VariableId(index)];
      if (variable.space != ptx::Space::Shared) continue;
      if (variable.unsized) {
        dynamic.push_back({{function, index}, variable.alignment});
      } else {
        place(variable, function, index);
      }
    }
  };
  placeOfModule(false);
  placeOfBody(kernel);
  placeOfModule(true);
  std::for_each(callees_.begin(), callees_.end(), placeOfBody);
  hasStaticShared_ = !shared_.empty();

  for (const ptx::VariableId id : used) {
    if (module.variables[id].unsized) dynamic.push_back({{{}, id.index()}, module.variables[id].alignment});
  }
  // Dynamic shared memory anywhere in the module rounds up the static part of each kernel.
  uint32_t dynamicAlignment = moduleLayout_->dynamicSharedAlignment();
  for (Dynamic& array : dynamic) {
    const uint32_t alignment = std::max(array.alignment, kDynamicSharedGranule);
    array.place.offset = llvm::alignTo(end, alignment);
    shared_.push_back(array.place);
    dynamicAlignment = std::max(dynamicAlignment, alignment);
  }
  if (dynamicAlignment != 0) end = llvm::alignTo(end, dynamicAlignment);
  sharedAlignment_ = std::max(sharedAlignment_, dynamicAlignment);
  staticSharedBytes_ = end - reservedBytes;
  std::sort(shared_.begin(), shared_.end());
}

void KernelLayout::listOwnShared(const ptx::Body& body, ptx::FunctionId kernel) {
  for (uint32_t index = 0; index < body.variables.size(); ++index) {
    const ptx::Variable& variable = body.variables[ptx::VariableId(index)];
    if (variable.space != ptx::Space::Shared) continue;
    shared_.push_back(
        {kernel, index, static_cast<uint32_t>(moduleLayout_->data().variables.size() + ownShared_.size())});
    ownShared_.push_back(describeVariable(variable, size_t{kernel.index()} << 16 | ownShared_.size(), true));
    if (ownShared_.back().definition != cubin::Definition::Here) continue;
    hasStaticShared_ = true;
    // The linker places them, and needs little padding, since it starts with the most aligned.
    staticSharedBytes_ += std::min(variable.size, kOversized);
    sharedAlignment_ = std::max(sharedAlignment_, variable.alignment);
  }
}

uint32_t KernelLayout::namedParameterOf(const ptx::Operand& operand) const {
  const std::vector<cubin::NamedHandle>& named = handles_.parameters;
  return std::ranges::lower_bound(named, operand.index, {}, &cubin::NamedHandle::ordinal) - named.begin();
}

uint32_t KernelLayout::handleSlotOf(const ptx::Operand& operand) const {
  if (operand.base == ptx::Base::Parameter) return handles_.offsetOf(namedParameterOf(operand));
  const auto found =
      std::ranges::lower_bound(handles_.variables, moduleLayout_->offsetOf({}, operand.base, operand.index));
  return handles_.offsetOf(handles_.parameters.size() + (found - handles_.variables.begin()));
}

uint32_t KernelLayout::handleNumberOf(const ptx::Operand& operand) const {
  return operand.base == ptx::Base::Parameter ? moduleLayout_->data().handles.size() + namedParameterOf(operand)
                                              : moduleLayout_->offsetOf({}, operand.base, operand.index);
}

uint32_t KernelLayout::offsetOf(ptx::FunctionId function, const ptx::Operand& operand) const {
  if (operand.base == ptx::Base::Parameter) return parameterBase_ + parameters_[operand.index].offset;
  const SharedPlace key{operand.base == ptx::Base::BodyVariable ? function : ptx::FunctionId(), operand.index};
  const auto found = std::lower_bound(shared_.begin(), shared_.end(), key);
  if (found != shared_.end() && found->function == key.function && found->index == key.index) return found->offset;
  return moduleLayout_->offsetOf(function, operand.base, operand.index);
}

}  // namespace ptxng::lower
