// The contents of the sections that describe a module rather than hold it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cubin/description.h"

namespace ptxng::cubin {

/// The number of R0 in attributes and in DWARF; the other general registers follow.
inline constexpr uint32_t kFirstRegister = 0x5000000;

/// The indices of the symbols that belong to one kernel.
struct KernelSymbols {
  uint32_t kernel = 0;
  uint32_t parameterBank = 0;
  std::vector<uint32_t> routines;
  std::vector<uint32_t> handleParameters;
  std::vector<uint32_t> externs;       ///< The functions that it names and the file does not define.
  std::vector<uint32_t> takenKernels;  ///< In a whole program, those of `externs` that are kernels.
};

std::vector<uint8_t> toolNote(const ModuleDescription& module);
std::vector<uint8_t> targetNote(const ModuleDescription& module);
std::vector<uint8_t> compatibilityRecords(const ModuleDescription& module);
std::vector<uint8_t> callGraph(std::span<const KernelSymbols> symbols);
/// `.nv.info`
std::vector<uint8_t> moduleRecords(const ModuleDescription& module, std::span<const KernelSymbols> symbols,
                                   std::span<const uint32_t> handleSymbols = {});
/// `.nv.info.KERNEL`
std::vector<uint8_t> kernelRecords(const ModuleDescription& module, const KernelDescription& kernel,
                                   const KernelSymbols& symbols);

struct DebugFrame {
  std::vector<uint8_t> entries;
  std::vector<uint8_t> relocations;
};
/// An object gives the symbol of the section itself, which the linker joins with others.
DebugFrame debugFrame(const ModuleDescription& module, std::span<const KernelSymbols> symbols,
                      uint32_t sectionSymbol = 0);

/// Where the part of a kernel's code ends that starts with routine `next - 1`, or with the kernel itself for 0.
inline uint32_t endBeforeRoutine(const KernelCode& machine, size_t next) {
  return next < machine.routines.size() ? machine.routines[next].offset : machine.code.size();
}

}  // namespace ptxng::cubin
