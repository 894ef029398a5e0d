#include "driver/kernel.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "driver/callees.h"
#include "driver/explanations.h"
#include "driver/launch_bounds.h"
#include "driver/object.h"
#include "driver/twins.h"
#include "driver/warpgroup_notes.h"
#include "lower/convention.h"
#include "lower/lower.h"
#include "support/activity.h"

namespace ptxng::driver {
namespace {

ori::CodeOptions codeOptionsOf(const ModuleContext& context) {
  const Options& options = context.options;
  return {.optLevel = static_cast<uint8_t>(options.level()),
          .fuseMultiplyAdd = options.fuseMultiplyAdd && options.level() != 0,
          .relocatable = options.relocatable,
          .awaitsLinker = (options.relocatable && !options.linksItself) || options.extensible,
          .positionIndependent = options.positionIndependent(),
          .avoidsJumpTableBank = options.forbidCompilerConstants,
          .errorsVisibleAtExit = options.errorsVisibleAtExit,
          .protectStack = options.protectStack,
          .checkStackPointer = options.checkStackPointer,
          .loadCache = options.loadCache,
          .storeCache = options.storeCache,
          .debug = options.debug,
          .decodesEveryWord = options.verify || context.phases.verifyEach,
          .lineBits = context.debug.lineBits,
          .knobs = &options.knobs};
}

void checkCallees(const ptx::Module& module, const lower::KernelLayout& layout, Diagnostics& diagnostics) {
  for (const ptx::FunctionId id : layout.callees()) {
    const ptx::Function& callee = module.functions[id];
    if (callee.defined || lower::isRuntimeService(callee)) continue;
    diagnostics.report(Severity::Fatal, 0, fmt::format("Unresolved extern function '{}'", callee.name));
  }
}

cubin::KernelDescription describe(const ptx::Function& kernel, const lower::KernelLayout& layout,
                                  const LaunchBounds& bounds, const target::Target& target) {
  return {.name = std::string(kernel.name),
          .binding = lower::bindingOf(kernel.linkage),
          .isEntry = kernel.isKernel,
          .registerLimit = bounds.registerLimit,
          .parameters = layout.parameters(),
          .parameterBytes = layout.parameterBytes(),
          .handles = layout.handles(),
          .sharedBytes = target.reservedSharedBytes + layout.staticSharedBytes(),
          .sharedAlignment = layout.sharedAlignment(),
          .hasStaticShared = layout.hasStaticShared(),
          .maxThreads = bounds.maxThreads,
          .requiredThreads = bounds.requiredThreads,
          .blocksPerCluster = kernel.reqnctapercluster[0] != 0 ? std::optional(kernel.reqnctapercluster) : std::nullopt,
          .explicitCluster = kernel.explicitCluster,
          .blocksAreClusters = kernel.blocksAreClusters,
          .maxClusterRank = kernel.maxclusterrank};
}

void noteTensorMemory(const ptx::Instr& instr, cubin::KernelDescription& description) {
  using enum ptx::Opcode;
  const bool manages = llvm::is_contained({Tcgen05Alloc, Tcgen05Dealloc, Tcgen05RelinquishAllocPermit}, instr.opcode);
  description.managesTensorMemory |= manages;
  description.usesReservedShared |= manages;
  if (!instr.has(ptx::Mod::CtaGroup1) && !instr.has(ptx::Mod::CtaGroup2)) return;
  const uint8_t group = instr.has(ptx::Mod::CtaGroup1) ? 1 : 2;
  if (std::exchange(description.tensorGroup, group) + group == 3)
    throw CompileError(instr.line, mixedGroups(description));
}

/// Notes what ptxas records about a function's PTX, whatever becomes of it in the code.
void noteOperations(const ptx::Body* body, cubin::KernelDescription& description) {
  if (body == nullptr) return;
  using enum ptx::Opcode;
  for (const ptx::Instr& instr : body->instrs) {
    description.usesWmma |= instr.opcode == WmmaLoad || instr.opcode == WmmaMma || instr.opcode == WmmaStore;
    description.testsHandles |= instr.opcode == Istypep;
    if (instr.opcode >= Tcgen05Alloc && instr.opcode <= Tcgen05WaitSt) noteTensorMemory(instr, description);
  }
  description.usesReservedShared |= std::ranges::any_of(body->operandPool, [](const ptx::Operand& operand) {
    using enum ptx::Special;
    return operand.is(ptx::OperandKind::Special) && llvm::is_contained({ReservedSmemOffset, ReservedSmemOffsetBegin,
                                                                        ReservedSmemOffsetEnd, ReservedSmemOffsetCap},
                                                                       operand.special());
  });
}

template <typename T>
std::vector<uint8_t> bytesOfArray(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const uint8_t*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

void generateCode(const ModuleContext& context, ptx::FunctionId id, CompiledKernel& result) {
  const Options& options = context.options;
  const ptx::Function& kernel = context.module.functions[id];
  const LaunchBounds bounds =
      kernel.isKernel ? launchBounds(kernel, options, context.globalRegisterLimit, context.target, result.diagnostics)
                      : deviceFunctionBounds(context, id);
  const lower::KernelLayout layout(context.module, context.layout, context.bodies, id, context.target,
                                   result.diagnostics);
  if (!options.extensible) checkCallees(context.module, layout, result.diagnostics);
  if (result.diagnostics.failed()) return;

  std::optional<lower::CallPlan> ownPlan;
  const lower::CallPlan& plan = options.relocatable
                                    ? *context.objectPlan
                                    : ownPlan.emplace(context.module, context.bodies, id, layout.pointerTargets());
  if (ownPlan && options.debug) ownPlan->inlineNothing();
  const uint32_t functionTableBytes =
      layout.callsIndirectly() && !options.forbidCompilerConstants ? context.layout.functionPointers().tableBytes() : 0;
  if (functionTableBytes > 0x10000) throw CompileError(0, "The addresses of more than 8191 functions are taken");
  const auto lowered = [&] {
    ori::Function fn = lower::lowerFunction(context.module, context.bodies, id, layout, plan, context.target,
                                            codeOptionsOf(context), functionTableBytes, context.debug.dwarf());
    fn.resources.registerLimit = bounds.registerLimit;
    fn.resources.launchRegisters = bounds.fixesRegisters ? bounds.registerLimit : 0;
    fn.resources.sharedBytes = layout.staticSharedBytes();
    fn.resources.exactThreads = bounds.requiredThreads.has_value();
    fn.resources.maxThreads = bounds.requiredThreads.value_or(bounds.maxThreads.value_or(cubin::Dim3()));
    return fn;
  };
  const bool standsAlone =
      !options.relocatable && !options.debug && layout.callees().empty() && !layout.callsIndirectly();
  ori::Function fn = standsAlone ? context.twins.compile(id, lowered, result.phaseReport)
                                 : phases::compileFunction(lowered, context.phases, result.phaseReport);
  if (fn.resources.frameBytes > lower::kMaxFrameBytes)
    throw CompileError(0, fmt::format("The stack of '{}' exceeds 512 KB for each thread", kernel.name));
  noteWarpgroupLosses(fn, result.diagnostics);
  result.explanation = explainFunction(context, id, layout, fn, result.phaseReport, bounds.limitSource);
  result.debug.push_back(debug::describeFunction(context.module, context.bodies, id, fn));

  result.description = describe(kernel, layout, bounds, context.target);
  noteOperations(context.bodies[id], result.description);
  const lower::CallUnit unit = options.relocatable ? plan.unitOf(id) : lower::CallUnit();
  for (const ptx::FunctionId callee : options.relocatable ? std::span(unit.inlined) : layout.callees())
    noteOperations(context.bodies[callee], result.description);
  for (const ptx::FunctionId callee : layout.callees())
    result.callees.push_back({context.module.functions[callee].name});
  result.description.machine = fn.takesPartInCalls() && !options.relocatable
                                   ? addCallees(context, id, layout, plan, fn, result)
                                   : machineCodeOf(fn);
  for (const uint32_t taken : layout.takenKernels()) {
    std::vector<uint32_t>& services = result.description.machine.services;
    if (!llvm::is_contained(services, taken)) services.push_back(taken);
  }
  std::erase_if(result.callees, [&](const CalleeReport& callee) {
    return !context.module.functions[context.module.findFunction(callee.name)].defined;
  });
  if (options.relocatable) prepareForLinking(context, id, layout, fn, result);
  result.staticSharedBytes = layout.staticSharedBytes();
  result.spillStoreBytes = fn.resources.spillStoreBytes;
  result.spillLoadBytes = fn.resources.spillLoadBytes;
  if (options.forbidCompilerConstants && !result.description.machine.constants.empty()) {
    throw CompileError(0, "Internal error: the code needs bank 2 despite --disable-optimizer-constants");
  }
}

}  // namespace

std::string mixedGroups(const cubin::KernelDescription& kernel) {
  return fmt::format(
      "Function '{}' uses single CTA(.cta_group::1) and CTA pair granularity(.cta_group::2) and that is not allowed.",
      kernel.name);
}

cubin::KernelCode machineCodeOf(ori::Function& fn, std::vector<uint32_t> services) {
  cubin::KernelCode machine{
      .code = bytesOfArray(fn.code.words),
      .registerCount = fn.resources.registerCount,
      .frameSize = fn.resources.frameBytes,
      .frameRules = std::move(fn.code.frameRules),
      .stackSize = fn.resources.frameBytes,
      .quadStackSize = fn.resources.quadStackBytes(),
      .barrierCount = fn.resources.barrierCount,
      .usesConvergenceStack = fn.mayContain(ori::Opcode::BSSY) || fn.mayContain(ori::Opcode::CALL),
      .compatibility = fn.resources.compatibility,
      .changesRegisters = fn.resources.changesRegisters,
      .sparseProducts = fn.code.sparseProducts,
      .exitOffsets = std::move(fn.code.exits),
      .canaryTrapOffsets = std::move(fn.code.canaryTraps),
      .spillOffsets = std::move(fn.code.spills),
      .warpSyncOffsets = std::move(fn.code.warpOperations),
      .warpSyncMasks = std::move(fn.code.warpMasks),
      .warpWideOffsets = std::move(fn.code.warpWide),
      .mbarrierAccesses = std::move(fn.code.mbarrierAccesses),
      .serviceCallOffsets = std::move(fn.code.serviceCalls),
      .constants = bytesOfArray(fn.code.jumpTables)};
  for (const ori::Relocation& each : fn.code.relocations) {
    const bool isService = each.symbol.kind == ori::Symbol::Kind::Service;
    if (isService) services.push_back(each.symbol.index);
    if (each.symbol.kind == ori::Symbol::Kind::DescriptorSize) {
      machine.descriptorSizeUses.push_back({each.address, each.symbol.index});
    } else if (each.symbol.kind == ori::Symbol::Kind::Partition) {
      machine.partitionUses.push_back(each.address);
    } else if (!fn.options.relocatable) {
      machine.relocations.push_back(
          {each.address, cubin::RelocationType{each.type}, each.symbol.index, each.addend, isService});
    }
  }
  llvm::sort(services);
  machine.services.assign(services.begin(), llvm::unique(services));
  for (ori::IndirectBranch& branch : fn.code.indirectBranches) {
    machine.indirectBranches.push_back({branch.address, std::move(branch.targets)});
  }
  return machine;
}

CompiledKernel compileKernel(const ModuleContext& context, ptx::FunctionId kernel) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  CompiledKernel result;
  try {
    Activity::run(context.module.functions[kernel].name, "Linking", [&] { generateCode(context, kernel, result); });
  } catch (const CompileError& error) {
    const uint32_t line = error.line() != 0 ? ori::ptxLineOf(error.line(), context.debug.lineBits)
                                            : context.module.functions[kernel].line;
    result.diagnostics.report(Severity::Error, line, error.what());
  }
  result.milliseconds = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  return result;
}

}  // namespace ptxng::driver
