#include "driver/explanations.h"

#include <llvm/Support/MathExtras.h>

#include <utility>

#include "explain/explain.h"

namespace ptxng::driver {

std::optional<explain::Explanation> explainFunction(const ModuleContext& context, ptx::FunctionId id,
                                                    const lower::KernelLayout& layout, const ori::Function& fn,
                                                    phases::Report& report, std::string_view limitSource) {
  const std::optional<explain::Record> record = std::exchange(report.record, {});
  if (!record) return {};
  explain::Sources sources(context.module, context.bodies, id, layout.callees(), fn);
  return explain::explainFunction(fn, *record, limitSource, sources);
}

void reportExplanation(CompiledKernel& kernel, const Options& options, const target::Target& target, Log& log) {
  if (!kernel.explanation) return;
  const cubin::KernelDescription& description = kernel.description;
  if (description.isEntry) {
    const auto [x, y, z] = description.requiredThreads.value_or(description.maxThreads.value_or(cubin::Dim3()));
    const target::BlockNeeds needs = {llvm::SaturatingMultiply(llvm::SaturatingMultiply(x, y), z),
                                      description.machine.registerCount, kernel.staticSharedBytes,
                                      description.machine.barrierCount};
    explain::addOccupancy(*kernel.explanation, target, needs, options.relocatable && !options.linksItself);
  }
  if (options.explain) log.addText(explain::formatText(*kernel.explanation));
  if (options.hooks.onExplanation) options.hooks.onExplanation(std::move(*kernel.explanation));
}

}  // namespace ptxng::driver
