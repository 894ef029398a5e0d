#include "driver/debug.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringSet.h>

#include <algorithm>

#include "debug/sections.h"
#include "driver/kernel.h"
#include "driver/launch_bounds.h"
#include "lower/convention.h"
#include "lower/copy_calls.h"
#include "lower/gradient_calls.h"

namespace ptxng::driver {
namespace {

/// The handles of named textures, and the driver's functions for gradients and copies, are found through a kernel's own
/// banks.
bool canLinkItself(const ptx::Module& module, const target::Target* target) {
  if (target == nullptr) return false;
  const auto isHandle = [](const ptx::Variable& each) { return classOf(each.type) == ptx::TypeClass::Opaque; };
  return llvm::none_of(module.variables, isHandle) && llvm::none_of(module.functions, [&](const ptx::Function& each) {
           return (each.mayUseGradients && lower::callsForGradients(target)) ||
                  lower::mayCopyThroughDriver(each, target) || llvm::any_of(each.parameters, isHandle);
         });
}

IdMap<ptx::FunctionId, uint32_t> registerLimitsOfCallees(const ModuleContext& context) {
  const ptx::Module& module = context.module;
  std::vector<std::pair<uint32_t, ptx::FunctionId>> kernels;
  Diagnostics saidLater;
  for (const auto& [index, function] : llvm::enumerate(module.functions)) {
    if (!function.isKernel || !function.defined) continue;
    kernels.emplace_back(
        launchBounds(function, context.options, context.globalRegisterLimit, context.target, saidLater).registerLimit,
        index);
  }
  std::ranges::sort(kernels);
  IdMap<ptx::FunctionId, uint32_t> limits(module.functions.size());
  bool reachedPointers = false;
  for (const auto& [limit, kernel] : kernels) {
    std::vector<ptx::FunctionId> pending = {kernel};
    while (!pending.empty()) {
      const ptx::FunctionId id = lower::resolveAlias(module, pending.back());
      pending.pop_back();
      const ptx::Body* body = context.bodies[id];
      if (body == nullptr || limits[id] != 0) continue;
      limits[id] = limit;
      for (const ptx::Instr& instr : body->instrs) {
        if (instr.opcode != ptx::Opcode::Call) continue;
        if (const ptx::Operand& callee = body->operands(instr)[1]; callee.base == ptx::Base::Function) {
          pending.push_back(callee.function());
        } else if (!std::exchange(reachedPointers, true)) {
          llvm::append_range(pending, context.layout.functionPointers().targets());
        }
      }
    }
  }
  return limits;
}

/// A debugger looks a body's variable up by its own name. Only one that another symbol has stays decorated.
void useSourceNames(const ptx::Module& module, cubin::ModuleData& data, std::span<cubin::FunctionLinks> links) {
  llvm::StringSet<> taken;
  const auto rename = [&](cubin::DataVariable& variable) {
    const std::string_view name = variable.sourceName;
    if (!module.findVariable(name).valid() && !module.findFunction(name).valid() && taken.insert(name).second)
      variable.name = name;
  };
  llvm::for_each(data.variables, rename);
  for (cubin::FunctionLinks& function : links) llvm::for_each(function.shared, rename);
}

}  // namespace

void settleDebugOptions(const ptx::Module& module, Options& options, Log& log) {
  if (options.debug && options.lineInfo) {
    log.add(Severity::Warning, 0,
            "Conflicting options --device-debug and --generate-line-info specified, ignoring --generate-line-info "
            "option");
  }
  options.debug |= module.debug;
  if (!options.debug) return;
  if (options.optimizationLevel.value_or(0) != 0) throw CompileError(0, "Optimized debugging not supported");
  options.optimizationLevel = 0;
  for (const std::string_view name : {".debug_abbrev", ".debug_info"}) {
    if (std::ranges::count(module.sections, name, &ptx::Section::name) == 0 && !options.suppressDebugInfo)
      log.add(Severity::Warning, 0, fmt::format(" {} section not found", name));
  }
  options.errorsVisibleAtExit = options.checkStackPointer = true;
  options.linksItself = !options.relocatable && !options.extensible && options.positionIndependence != true &&
                        canLinkItself(module, target::findCodeTarget(options.architecture));
  if (!options.linksItself) return;
  options.relocatable = true;
  options.positionIndependence = false;
}

DebugPlan planDebugging(const ModuleContext& context) {
  DebugPlan plan = {.lineBits = debug::lineBitsOf(context.module)};
  if (context.options.debug) plan.scopes.emplace(context.module);
  if (context.options.linksItself) plan.registerLimits = registerLimitsOfCallees(context);
  return plan;
}

void addDebugData(const ptx::Module& module, const Options& options, std::span<CompiledKernel* const> compiled,
                  cubin::ModuleDescription& description, std::span<cubin::FunctionLinks> links) {
  if (options.suppressDebugInfo) return;
  if (options.debug) useSourceNames(module, description.data, links);
  std::vector<debug::CodeSection> code;
  for (const auto& [function, kernel] : llvm::zip_equal(compiled, description.kernels)) {
    code.push_back({function->debug, static_cast<uint32_t>(kernel.machine.code.size())});
  }
  using enum debug::Level;
  description.debug = debug::makeSections(module,
                                          options.debug      ? Full
                                          : options.lineInfo ? Lines
                                                             : IfLocated,
                                          description, code, links);
}

}  // namespace ptxng::driver
