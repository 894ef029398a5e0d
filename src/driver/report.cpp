#include "driver/report.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

namespace ptxng::driver {
namespace {

void reportFrame(std::string_view name, uint32_t frameSize, uint32_t storeBytes, uint32_t loadBytes, Log& log) {
  log.add(
      Severity::Info, 0,
      fmt::format("Function properties for {}\n    {} bytes stack frame, {} bytes spill stores, {} bytes spill loads",
                  name, frameSize, storeBytes, loadBytes));
}

}  // namespace

void warnAboutDoubles(const ptx::Body& body, Diagnostics& diagnostics) {
  for (const ptx::Instr& instr : body.instrs) {
    if (instr.spelling != nullptr && llvm::is_contained(instr.spelling->types, ptx::Type::F64)) {
      diagnostics.report(Severity::Warning, instr.line, "Program is doing double precision computations.");
    }
  }
}

void refuseDeviceSynchronize(const ptx::Module& module, const ptx::Body& body, Diagnostics& diagnostics) {
  const ptx::FunctionId id = module.findFunction("cudaDeviceSynchronize");
  if (!id.valid() || module.functions[id].defined) return;
  for (const ptx::Instr& instr : body.instrs) {
    if (instr.opcode != ptx::Opcode::Call) continue;
    const ptx::Operand& callee = body.operands(instr)[1];
    if (callee.base == ptx::Base::Function && callee.function() == id) {
      return diagnostics.report(Severity::Fatal, instr.line, std::string(kDeviceSynchronizeRefused));
    }
  }
}

void warnAboutResources(const CompiledKernel& kernel, const Options& options, Log& log) {
  const cubin::KernelDescription& description = kernel.description;
  // In an object, only the linker knows the stack that callees need.
  const bool sumIsUnknown = options.relocatable || description.machine.stackSize == cubin::kUnknownStack;
  const uint32_t stackSize = sumIsUnknown ? description.machine.frameSize : description.machine.stackSize;
  // ptxas keeps quiet about this in a whole program that it may optimise as it likes.
  const bool constrained = options.debug || options.fastCompile != FastCompile::Off || !options.positionIndependent();
  if (kernel.recurses && constrained && !options.suppressStackWarning) {
    log.add(Severity::Warning, 0,
            fmt::format("Stack size for entry function '{}' cannot be statically determined", description.name));
  }
  if (options.warnOnLocalMemory && stackSize != 0) {
    log.add(
        Severity::Warning, 0,
        fmt::format("Local memory used for function '{}', size of stack frame: {} bytes", description.name, stackSize));
  }
  if (options.warnOnSpills && kernel.spillStoreBytes + kernel.spillLoadBytes != 0) {
    log.add(Severity::Warning, 0,
            fmt::format("Registers are spilled to local memory in function '{}', {} bytes spill stores, {} bytes spill "
                        "loads",
                        description.name, kernel.spillStoreBytes, kernel.spillLoadBytes));
  }
}

void reportModule(const cubin::ModuleData& data, Log& log) {
  log.add(Severity::Info, 0,
          fmt::format("{} bytes gmem", data[cubin::DataKind::Initialized].size + data[cubin::DataKind::Zeroed].size));
}

void reportKernel(const CompiledKernel& kernel, const target::Target& target, Log& log) {
  const std::string& name = kernel.description.name;
  const cubin::KernelCode& machine = kernel.description.machine;
  const bool isEntry = kernel.description.isEntry;
  if (isEntry) log.add(Severity::Info, 0, fmt::format("Compiling entry function '{}' for '{}'", name, target.name));
  reportFrame(name, machine.frameSize, kernel.spillStoreBytes, kernel.spillLoadBytes, log);
  std::string used = fmt::format("Used {} registers, used {} barriers", machine.registerCount, machine.barrierCount);
  if (machine.stackSize != 0 && machine.stackSize != cubin::kUnknownStack)
    used += fmt::format(", {} bytes cumulative stack size", machine.stackSize);
  if (kernel.staticSharedBytes != 0) used += fmt::format(", {} bytes smem", kernel.staticSharedBytes);
  if (isEntry) log.add(Severity::Info, 0, used);
  log.add(Severity::Info, 0, fmt::format("Compile time = {:.3f} ms", kernel.milliseconds));
  for (const auto& [callee, frame, stores, loads] : kernel.callees) reportFrame(callee, frame, stores, loads, log);
}

}  // namespace ptxng::driver
