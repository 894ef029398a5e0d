#include "explain/explain.h"

#include <fmt/core.h>
#include <llvm/Demangle/Demangle.h>

#include <algorithm>

#include "explain/sections.h"

namespace ptxng::explain {

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Explanation explainFunction(const ori::Function& fn, const Record& record, std::string_view limitSource,
                            Sources& sources) {
  Explanation result{.name = fn.name,
                     .readableName = printable(llvm::demangle(fn.name)),
                     .isKernel = fn.isKernel,
                     .registers = fn.resources.registerCount,
                     .peak = record.points[record.highest].live,
                     .spillBytes = fn.resources.spillStoreBytes + fn.resources.spillLoadBytes,
                     .addedWaits = static_cast<uint32_t>(record.addedWaits.size()),
                     .sections = {explainPressure(record, sources), explainSpills(record, limitSource, sources)}};
  if (std::optional<Section> products = explainProducts(record, sources))
    result.sections.push_back(std::move(*products));
  return result;
}

void addCallee(Explanation& kernel, const Explanation& callee) {
  for (const Section& section : callee.sections)
    kernel.sections.emplace_back(section).title += " in the called function " + callee.readableName;
  if (callee.registers > kernel.registers) kernel.largestCallee = callee.readableName;
  kernel.registers = std::max(kernel.registers, callee.registers);
  kernel.peak = std::max(kernel.peak, callee.peak);
  kernel.spillBytes += callee.spillBytes;
  kernel.addedWaits += callee.addedWaits;
}

}  // namespace ptxng::explain
