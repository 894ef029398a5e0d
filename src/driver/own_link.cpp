#include "driver/own_link.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <tuple>

#include "lower/convention.h"

namespace ptxng::driver {
namespace {

using cubin::CodeRelocation;
using cubin::DataKind;
using cubin::DataVariable;
using cubin::RelocationType;

constexpr uint32_t kLeastDynamicAlignment = 16;
constexpr uint32_t kBankBytes = 0x10000;

/// Writes a field in the low half of an instruction.
void patchField(std::vector<uint8_t>& code, uint32_t address, uint32_t firstBit, uint32_t width, uint64_t value) {
  const uint64_t mask = llvm::maskTrailingOnes<uint64_t>(width) << firstBit;
  const uint64_t old = llvm::support::endian::read64le(&code[address]);
  llvm::support::endian::write64le(&code[address], (old & ~mask) | (value << firstBit & mask));
}

class OwnLinker {
 public:
  OwnLinker(const ModuleContext& context, std::span<CompiledKernel* const> functions, cubin::ModuleData& data,
            Diagnostics& diagnostics)
      : module_(context.module),
        target_(context.target),
        functions_(functions),
        data_(data),
        diagnostics_(diagnostics),
        anyTarget_(functions.size()),
        nodes_(functions.size() + 1),
        variableUsers_(data.variables.size()) {}

  void run() {
    findCalls();
    for (uint32_t node = 0; node < anyTarget_; ++node) {
      if (functions_[node]->description.isEntry) walkFrom(node);
    }
    placeShared();
    placeJumpTables();
    for (uint32_t node = 0; node < anyTarget_; ++node) relocateCode(node);
    relocateData();
  }

 private:
  using Kernels = std::vector<uint32_t>;

  struct Node {
    llvm::SmallSetVector<uint32_t, 4> callees;
    Kernels users;
    uint32_t tableOffset = 0;
    /// Of the latest walk:
    uint32_t placeOnPath = 0;  ///< From 1.
    uint64_t depth = 0;
  };

  void findCalls() {
    std::vector<std::optional<uint32_t>> nodeOf(module_.functions.size());
    for (uint32_t node = 0; node < anyTarget_; ++node) nodeOf[functions_[node]->links.function] = node;
    const auto addEdge = [&](uint32_t caller, uint32_t callee) {
      const ptx::Function& declared = module_.functions[ptx::FunctionId(callee)];
      if (nodeOf[callee] && !declared.isKernel) nodes_[caller].callees.insert(*nodeOf[callee]);
      if (nodeOf[callee] || lower::isRuntimeService(declared)) return;
      diagnostics_.report(Severity::Fatal, 0, fmt::format("Unresolved extern function '{}'", declared.name));
    };
    for (uint32_t node = 0; node < anyTarget_; ++node) {
      const cubin::FunctionLinks& links = functions_[node]->links;
      for (const CodeRelocation& each : links.relocations) {
        if (each.type == RelocationType::Call55) addEdge(node, each.index);
        if (each.type == RelocationType::FunctionLow32 || each.type == RelocationType::DescriptorLow32)
          addEdge(anyTarget_, each.index);
      }
      for (const uint32_t callee : links.listedCallees) addEdge(node, callee);
      if (!links.indirectPrototypes.empty()) nodes_[node].callees.insert(anyTarget_);
    }
    for (const cubin::DataSection& section : data_.sections) {
      for (const cubin::DataRelocation& each : section.relocations) {
        if (each.toFunction) addEdge(anyTarget_, each.variable);
      }
    }
  }

  static bool addUser(Kernels& users, uint32_t kernel) {
    if (!users.empty() && users.back() == kernel) return false;
    users.push_back(kernel);
    return true;
  }

  void walkFrom(uint32_t kernel) {
    bool recursive = false;
    std::vector<std::pair<uint32_t, size_t>> path;
    const auto enter = [&](uint32_t number) {
      Node& node = nodes_[number];
      // A cycle through a pointer is only a possibility.
      recursive |= node.placeOnPath > nodes_[anyTarget_].placeOnPath;
      if (!addUser(node.users, kernel)) return;
      path.emplace_back(number, 0);
      node.placeOnPath = path.size();
      node.depth = 0;
    };
    for (enter(kernel); !path.empty();) {
      const uint32_t number = path.back().first;
      Node& node = nodes_[number];
      if (const size_t next = path.back().second++; next < node.callees.size()) {
        enter(node.callees[next]);
        continue;
      }
      for (const uint32_t callee : node.callees) node.depth = std::max(node.depth, nodes_[callee].depth);
      if (number != anyTarget_) node.depth += include(kernel, *functions_[number]);
      node.placeOnPath = 0;
      path.pop_back();
    }
    cubin::KernelDescription& description = functions_[kernel]->description;
    description.machine.stackSize = recursive ? cubin::kUnknownStack : nodes_[kernel].depth;
    if (nodes_[kernel].depth > lower::kMaxFrameBytes) {
      diagnostics_.report(Severity::Error, 0,
                          fmt::format("The stack of '{}' exceeds 512 KB for each thread", description.name));
    }
    functions_[kernel]->recurses = recursive;
  }

  void includeTensorMemory(cubin::KernelDescription& kernel, const cubin::KernelDescription& callee) {
    kernel.managesTensorMemory |= callee.managesTensorMemory;
    kernel.usesReservedShared |= callee.managesTensorMemory;
    if (callee.tensorGroup == 0 || std::exchange(kernel.tensorGroup, callee.tensorGroup) + callee.tensorGroup != 3)
      return;
    diagnostics_.report(Severity::Error, 0, mixedGroups(kernel));
  }

  /// Returns the function's frame size.
  uint32_t include(uint32_t kernel, const CompiledKernel& function) {
    cubin::KernelCode& whole = functions_[kernel]->description.machine;
    const cubin::KernelCode& part = function.description.machine;
    whole.registerCount = std::max(whole.registerCount, part.registerCount);
    whole.barrierCount = std::max(whole.barrierCount, part.barrierCount);
    whole.quadStackSize = std::max(whole.quadStackSize, part.quadStackSize);
    whole.sparseProducts |= part.sparseProducts;
    whole.compatibility.usesTensorMemory |= part.compatibility.usesTensorMemory;
    includeTensorMemory(functions_[kernel]->description, function.description);
    for (const CodeRelocation& each : function.links.relocations) {
      if (each.target == CodeRelocation::Target::Variable && each.index < variableUsers_.size())
        addUser(variableUsers_[each.index], kernel);
    }
    return part.frameSize;
  }

  /// At the lowest address that is free in each of its users.
  uint64_t allocateShared(const Kernels& users, uint64_t size, uint32_t alignment) {
    uint64_t start = target_.reservedSharedBytes;
    for (const uint32_t kernel : users) start = std::max(start, functions_[kernel]->description.sharedBytes);
    start = llvm::alignTo(start, alignment);
    for (const uint32_t kernel : users) {
      cubin::KernelDescription& description = functions_[kernel]->description;
      description.sharedBytes = start + std::min<uint64_t>(size, UINT32_MAX);
      description.sharedAlignment = std::max(description.sharedAlignment, alignment);
      description.hasStaticShared = true;
    }
    return start;
  }

  /// Those of the module come first, since several kernels must agree on them. All dynamic arrays start together.
  void placeShared() {
    std::vector<DataVariable*> dynamic;
    Kernels dynamicUsers;
    uint32_t dynamicAlignment = kLeastDynamicAlignment;
    const auto place = [&](DataVariable& variable, const Kernels& users) {
      if (variable.definition == cubin::Definition::Here) {
        variable.offset = allocateShared(users, variable.size, variable.alignment);
        return;
      }
      dynamic.push_back(&variable);
      llvm::append_range(dynamicUsers, users);
      dynamicAlignment = std::max(dynamicAlignment, variable.alignment);
    };
    for (CompiledKernel* function : functions_) function->description.sharedBytes = target_.reservedSharedBytes;
    std::vector<uint32_t> order(data_.variables.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](uint32_t index) {
      return std::tuple(variableUsers_[index].size(), data_.variables[index].alignment, data_.variables[index].size);
    });
    cubin::DataSection& section = data_[DataKind::Shared];
    section.size = target_.reservedSharedBytes;
    for (const uint32_t index : order) {
      DataVariable& variable = data_.variables[index];
      if (variable.section != DataKind::Shared) continue;
      place(variable, variableUsers_[index]);
      section.size = std::max(section.size, variable.offset + variable.size);
      section.alignment = std::max(section.alignment, variable.alignment);
    }
    for (uint32_t node = 0; node < anyTarget_; ++node) {
      for (DataVariable& variable : functions_[node]->links.shared) place(variable, {node});
    }
    const uint64_t dynamicStart = allocateShared(dynamicUsers, 0, dynamicAlignment);
    for (DataVariable* variable : dynamic) {
      variable->offset = dynamicStart;
      variable->definition = cubin::Definition::Here;
      if (section.alignment != 0) section.alignment = std::max(section.alignment, dynamicAlignment);
    }
    for (CompiledKernel* function : functions_) {
      function->staticSharedBytes = function->description.sharedBytes - target_.reservedSharedBytes;
      lower::checkSharedBytes(function->description.name, function->staticSharedBytes, target_, diagnostics_);
    }
  }

  /// Each kernel's bank 2 has the tables of all that it reaches. A function's are at the same offset in each.
  void placeJumpTables() {
    std::vector<std::vector<uint8_t>> banks(functions_.size());
    for (uint32_t number = 0; number < anyTarget_; ++number) {
      const std::vector<uint8_t>& tables = functions_[number]->description.machine.constants;
      Node& node = nodes_[number];
      if (tables.empty()) continue;
      for (const uint32_t kernel : node.users)
        node.tableOffset = std::max<size_t>(node.tableOffset, banks[kernel].size());
      if (node.tableOffset + tables.size() > kBankBytes) {
        return diagnostics_.report(Severity::Error, 0, "A kernel's jump tables exceed 64 KB");
      }
      for (const uint32_t kernel : node.users) {
        banks[kernel].resize(node.tableOffset);
        llvm::append_range(banks[kernel], tables);
      }
    }
    for (auto [function, bank] : llvm::zip_equal(functions_, banks)) function->description.machine.constants.swap(bank);
  }

  /// Only the loader knows the addresses of code and of global variables.
  void relocateCode(uint32_t node) {
    cubin::FunctionLinks& links = functions_[node]->links;
    std::vector<uint8_t>& code = functions_[node]->description.machine.code;
    std::erase_if(links.relocations, [&](const CodeRelocation& each) {
      if (each.target == CodeRelocation::Target::Function) return false;
      uint64_t value = nodes_[node].tableOffset;
      if (each.target == CodeRelocation::Target::Variable) {
        const size_t ofModule = data_.variables.size();
        const DataVariable& variable =
            each.index < ofModule ? data_.variables[each.index] : links.shared[each.index - ofModule];
        if (variable.section != DataKind::Shared && variable.section != DataKind::Constants) return false;
        value = variable.offset - (variable.section == DataKind::Shared ? target_.reservedSharedBytes : 0);
      }
      value += each.addend;
      if (each.type == RelocationType::ConstantOperand) {
        patchField(code, each.offset, 38, 21, target::kUserConstantBank << 16 | (value & (kBankBytes - 1)));
      } else if (each.type == RelocationType::LongConstantOperand) {
        patchField(code, each.offset, 37, 22, target::kUserConstantBank << 17 | (value & (kBankBytes - 1)));
      } else {
        patchField(code, each.offset, 32, 32, value);
      }
      return true;
    });
  }

  /// The plain address of a `.const` variable is its offset in the bank.
  void relocateData() {
    for (cubin::DataSection& section : data_.sections) {
      std::erase_if(section.relocations, [&](const cubin::DataRelocation& each) {
        const uint32_t byte = static_cast<uint32_t>(each.type) - static_cast<uint32_t>(RelocationType::AddressByte0);
        const bool isByte = byte < sizeof(uint64_t);
        if (!isByte && each.type != RelocationType::Address64 && each.type != RelocationType::Address32) return false;
        const uint64_t value = (data_.variables[each.variable].offset + each.addend) >> (isByte ? 8 * byte : 0);
        std::memcpy(&section.bytes[each.offset], &value, isByte ? 1 : each.type == RelocationType::Address32 ? 4 : 8);
        return true;
      });
    }
  }

  const ptx::Module& module_;
  const target::Target& target_;
  std::span<CompiledKernel* const> functions_;
  cubin::ModuleData& data_;
  Diagnostics& diagnostics_;
  const uint32_t anyTarget_;  ///< The node that stands for the unknown target of an indirect call.
  std::vector<Node> nodes_;
  std::vector<Kernels> variableUsers_;
};

}  // namespace

void linkProgram(const ModuleContext& context, std::span<CompiledKernel* const> functions, cubin::ModuleData& data,
                 Diagnostics& diagnostics) {
  OwnLinker(context, functions, data, diagnostics).run();
}

}  // namespace ptxng::driver
