#include "driver/object.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <span>

#include "lower/address_slots.h"
#include "lower/convention.h"
#include "lower/copy_calls.h"
#include "lower/gradient_calls.h"

namespace ptxng::driver {
namespace {

/// The driver's functions have this after their prototypes: the registers of arguments, return address and callee.
constexpr std::string_view kServiceConvention =
    "|12p4r20sRx000000000000000000000000000000000000000000000000000000000000fff9";

std::string typeCode(const ptx::Variable& formal) {
  constexpr std::string_view kBySize = "bhilx";
  const uint32_t bytes = std::max(bytesOf(formal.type), 1U) * formal.vectorSize;
  char letter = kBySize[std::min<size_t>(llvm::Log2_32(bytes), kBySize.size() - 1)];
  if (formal.vectorSize == 1 && formal.type == ptx::Type::F32) letter = 'f';
  if (formal.vectorSize == 1 && formal.type == ptx::Type::F64) letter = 'd';
  return formal.isArray ? fmt::format("{}{}", letter, formal.size / bytes) : std::string(1, letter);
}

std::string prototypeOf(std::span<const ptx::Variable> results, std::span<const ptx::Variable> parameters) {
  std::string text = results.empty() ? "#v" : "#";
  for (const ptx::Variable& formal : llvm::concat<const ptx::Variable>(results, parameters)) text += typeCode(formal);
  return text;
}

void listIndirectCalls(const ptx::Module& module, const ptx::Body& body, cubin::FunctionLinks& links) {
  const auto list = [&](ptx::FunctionId callee) {
    const ptx::FunctionId aliasee = module.functions[callee].aliasOf;
    links.listedCallees.push_back((aliasee.valid() ? aliasee : callee).index());
  };
  for (const ptx::Instr& instr : body.instrs) {
    if (instr.opcode != ptx::Opcode::Call || instr.operandCount < 4) continue;
    const ptx::Operand& targets = body.operands(instr)[3];
    if (targets.kind == ptx::OperandKind::Prototype) {
      const ptx::Prototype& prototype = body.prototypes[targets.index];
      links.indirectPrototypes.push_back(prototypeOf(prototype.results, prototype.parameters));
    } else if (targets.kind == ptx::OperandKind::CallTargets) {
      llvm::for_each(body.callTargets[targets.index], list);
    } else {
      const auto& variables = targets.base == ptx::Base::BodyVariable ? body.variables : module.variables;
      for (const ptx::AddressInitializer& entry : variables[targets.variable()].addresses) {
        if (entry.base == ptx::Base::Function) list(ptx::FunctionId(entry.index));
      }
    }
  }
}

cubin::CodeRelocation relocationOf(const ori::Relocation& relocation, ptx::FunctionId self) {
  using Target = cubin::CodeRelocation::Target;
  const auto& [kind, index] = relocation.symbol;
  if (kind == ori::Symbol::Kind::Variable && index >= ori::kFirstHandleVariable)
    return {relocation.address, cubin::RelocationType{relocation.type}, Target::Handle,
            index - ori::kFirstHandleVariable};
  Target target = kind == ori::Symbol::Kind::Variable ? Target::Variable : Target::Function;
  if (kind == ori::Symbol::Kind::JumpTables) target = Target::JumpTables;
  if (kind == ori::Symbol::Kind::AddressSlot) target = Target::AddressSlot;
  return {relocation.address, cubin::RelocationType{relocation.type}, target,
          kind == ori::Symbol::Kind::Self ? self.index() : index, relocation.addend};
}

}  // namespace

void checkDefinitions(const ptx::Module& module, bool relocatable, Diagnostics& diagnostics) {
  const auto refuseUnified = [&](const auto& declaration) {
    if (!declaration.unified) return;
    diagnostics.report(Severity::Error, declaration.line,
                       relocatable ? "ptxas-ng does not support the attribute .unified yet"
                                   : "Feature 'unified Functions' requires command line option '--compile-only'.");
  };
  llvm::for_each(module.variables, refuseUnified);
  for (const ptx::Function& function : module.functions) {
    refuseUnified(function);
    if (function.defined || function.aliasOf.valid() || function.linkage == ptx::Linkage::Extern) continue;
    diagnostics.report(Severity::Fatal, 0, fmt::format("Unresolved extern function '{}'", function.name));
  }
}

LaunchBounds deviceFunctionBounds(const ModuleContext& context, ptx::FunctionId id) {
  const auto& ofCallers = context.debug.registerLimits;
  if (ofCallers.contains(id) && ofCallers[id] != 0) return {.registerLimit = ofCallers[id]};
  return {.registerLimit = context.functionRegisterLimit.value_or(
              context.globalRegisterLimit.value_or(context.target.maxRegisters))};
}

void prepareForLinking(const ModuleContext& context, ptx::FunctionId id, const lower::KernelLayout& layout,
                       const ori::Function& fn, CompiledKernel& result) {
  cubin::KernelDescription& description = result.description;
  description.sharedBytes = layout.staticSharedBytes();
  description.machine.stackSize = 0;
  cubin::FunctionLinks& links = result.links;
  links = {.function = id.index(), .shared = layout.ownShared()};
  for (const ori::Relocation& relocation : fn.code.relocations) {
    if (relocation.symbol.kind == ori::Symbol::Kind::DescriptorSize ||
        relocation.symbol.kind == ori::Symbol::Kind::Partition)
      continue;
    // A table's address can outlive a branch that was optimised away.
    if (relocation.symbol.kind == ori::Symbol::Kind::JumpTables && description.machine.constants.empty()) continue;
    links.relocations.push_back(relocationOf(relocation, id));
  }
  listIndirectCalls(context.module, *context.bodies[id], links);
  for (const ptx::FunctionId inlined : context.objectPlan->unitOf(id).inlined) {
    listIndirectCalls(context.module, *context.bodies[inlined], links);
  }
  llvm::sort(links.indirectPrototypes);
  links.indirectPrototypes.erase(llvm::unique(links.indirectPrototypes), links.indirectPrototypes.end());
}

void numberAddressSlots(cubin::ObjectLinks& links, cubin::DataSection& bank) {
  using Kind = lower::SlotKey::Kind;
  llvm::DenseMap<uint32_t, uint32_t> numbers;
  for (cubin::FunctionLinks& code : links.code) {
    for (cubin::CodeRelocation& use : code.relocations) {
      if (use.target != cubin::CodeRelocation::Target::AddressSlot) continue;
      const auto [kind, index] = lower::SlotKey::unpack(use.index);
      const auto [number, added] = numbers.try_emplace(use.index, bank.relocations.size());
      use.index = number->second;
      if (!added) continue;
      cubin::RelocationType type = cubin::RelocationType::Address64;
      if (kind == Kind::FunctionAddress) {
        type = links.functions[index].isEntry ? cubin::RelocationType::Descriptor64 : cubin::RelocationType::Function64;
      }
      bank.relocations.push_back({bank.size, type, index, 0, kind != Kind::Variable});
      bank.alignment = sizeof(uint64_t);
      bank.size += sizeof(uint64_t);
    }
  }
  if (bank.size > 0x10000) throw CompileError(0, "The code names more than 8192 addresses; compile it with -pic=false");
  bank.bytes.resize(bank.size);
}

std::vector<cubin::FunctionSymbol> describeFunctions(const ptx::Module& module, const cubin::ModuleData& data) {
  std::vector<cubin::FunctionSymbol> symbols;
  for (const ptx::Function& function : module.functions) {
    cubin::FunctionSymbol& symbol =
        symbols.emplace_back(cubin::FunctionSymbol{.name = std::string(function.name),
                                                   .binding = lower::bindingOf(function.linkage),
                                                   .isEntry = function.isKernel});
    if (function.aliasOf.valid()) symbol.aliasOf = function.aliasOf.index();
    if (function.isKernel) continue;
    symbol.prototype = prototypeOf(function.results, function.parameters);
    if (lower::isRuntimeService(function)) symbol.prototype += kServiceConvention;
  }
  for (const cubin::Service& service : data.services) {
    std::string prototype = lower::copyPrototype(service.name);
    if (prototype.empty()) prototype = lower::gradientPrototype(service.name);
    symbols.push_back({.name = service.name, .prototype = prototype.append(kServiceConvention)});
  }
  return symbols;
}

}  // namespace ptxng::driver
