// Device functions are parsed first and kept. Then each kernel is parsed, compiled and freed by one job. All messages
// are gathered per function and printed in a fixed order, so that the number of threads changes nothing.
#include "driver/compile.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>

#include "cubin/generation.h"
#include "cubin/writer.h"
#include "driver/architecture.h"
#include "driver/callees.h"
#include "driver/explanations.h"
#include "driver/kernel.h"
#include "driver/launch_bounds.h"
#include "driver/log.h"
#include "driver/object.h"
#include "driver/option_messages.h"
#include "driver/own_link.h"
#include "driver/report.h"
#include "driver/steering.h"
#include "driver/threads.h"
#include "driver/twins.h"
#include "driver/verify.h"
#include "lower/copy_calls.h"
#include "support/activity.h"

namespace ptxng::driver {
namespace {

class Compilation {
 public:
  Compilation(std::span<const ptx::Input> inputs, const Options& options)
      : options_(options),
        architecture_(parseArchitecture(options.architecture).value_or(Architecture())),
        target_(target::findCodeTarget(options.architecture)),
        module_(ptx::parseInputs(inputs, moduleDiagnostics_)),
        log_(options_, module_),
        jobs_(module_.functions.size()),
        bodies_(module_.functions.size(), nullptr) {}

  CompileResult run() && {
    std::string cubin;
    try {
      Rope parts = compile();
      const bool verifies = options_.verify && target_ != nullptr && !parts.empty();
      if (verifies || !options_.hooks.onCubin) cubin = parts.join();
      if (verifies && !verifyCubin(cubin, module_, log_)) {
        cubin.clear();
      } else if (options_.hooks.onCubin) {
        options_.hooks.onCubin(std::move(parts));
        cubin.clear();
      }
    } catch (const CompileError& error) {
      log_.add(Severity::Fatal, error.line(), error.what());
    }
    const bool succeeded = !log_.failed();
    return {succeeded, std::move(cubin), std::move(log_).finish()};
  }

 private:
  struct Job {
    Diagnostics parseDiagnostics;
    std::unique_ptr<const ptx::Body> body;
    bool selected = false;
    std::unique_ptr<CompiledKernel> result;
  };

  Rope compile() {
    logOptionFaults(options_, log_);
    if (llvm::any_of(moduleDiagnostics_.messages(),
                     [](const Diagnostic& d) { return d.severity == Severity::Fatal; })) {
      log_.add(moduleDiagnostics_);
      return {};
    }
    checkTarget();
    if (!architecture_.checkOnly) moduleDiagnostics_.append(module_.whenCompiled);
    logIdleOptions(options_, module_, log_);
    // ptxas gives such a module the container of -pic=false.
    if (!options_.positionIndependence && std::ranges::any_of(module_.functions, &ptx::Function::mayQueryHandles))
      options_.positionIndependence = false;
    settleDebugOptions(module_, options_, log_);
    const std::vector<ptx::FunctionId> selected = selectKernels();
    const phases::Options settings = phaseOptions(options_, module_, log_);

    // The module's layout needs each body that declares module-wide data.
    std::vector<ptx::FunctionId> shared;
    std::vector<ptx::FunctionId> kernels;
    for (size_t index = 0; index < module_.functions.size(); ++index) {
      const ptx::FunctionId id(index);
      const ptx::Function& function = module_.functions[id];
      if (function.defined && (!function.isKernel || function.declaresStatics || function.mayUseGradients ||
                               options_.linksItself || lower::mayCopyThroughDriver(function, target_)))
        shared.push_back(id);
      if (hasOwnCode(function)) kernels.push_back(id);
    }
    beginProgress(kernels);
    const Threads threads(module_, options_.threads);
    threads.forEach(shared, [&](ptx::FunctionId id) { parse(id); });
    const bool sound = !moduleDiagnostics_.failed() &&
                       llvm::none_of(shared, [&](ptx::FunctionId id) { return job(id).parseDiagnostics.failed(); });

    Diagnostics moduleWide;
    std::optional<lower::ModuleLayout> layout;
    CalleeCache callees;
    Twins twins(module_, settings);
    std::optional<lower::CallPlan> objectPlan;
    std::optional<ModuleContext> context;
    if (sound && !architecture_.checkOnly) {
      layout.emplace(module_, bodies_, moduleWide,
                     lower::Linking{options_.relocatable, options_.extensible, options_.positionIndependent(),
                                    options_.linksItself,
                                    target_ != nullptr && target_->has(target::Feature::BankPointers), target_});
      checkDefinitions(module_, options_.relocatable, moduleWide);
    }
    if (layout && target_ != nullptr) {
      const std::optional<uint32_t> limit = registerLimitOf(options_.maxRegisters, *target_, moduleWide);
      const std::optional<uint32_t> functionLimit =
          registerLimitOf(options_.maxFunctionRegisters, *target_, moduleWide);
      if (!moduleWide.failed()) {
        if (options_.relocatable) objectPlan.emplace(module_, bodies_);
        if (objectPlan && options_.debug) objectPlan->inlineNothing();
        context.emplace(ModuleContext{options_, module_, *layout, bodies_, *target_, settings, limit, functionLimit,
                                      callees, twins, threads.sharedAmong(selected.size()),
                                      objectPlan ? &*objectPlan : nullptr});
        context->debug = planDebugging(*context);
      }
    }
    threads.forEach(kernels, [&](ptx::FunctionId id) {
      processKernel(id, context ? &*context : nullptr);
      noteProgress(id);
    });

    if (!logParsing()) return {};
    log_.add(moduleWide);
    if (moduleWide.failed() || architecture_.checkOnly) return {};
    cubin::ModuleData data = layout ? std::move(*layout).takeData() : cubin::ModuleData();
    if (options_.linksItself) linkItself(*context, selected, data);
    logKernels(selected, data);
    return log_.failed() ? Rope() : writeCubin(selected, std::move(data));
  }

  Job& job(ptx::FunctionId id) { return jobs_[id.index()]; }

  bool hasOwnCode(const ptx::Function& function) const {
    return function.defined && (function.isKernel || options_.relocatable);
  }

  void beginProgress(std::span<const ptx::FunctionId> functions) {
    if (!options_.hooks.onProgress) return;
    progress_.functions = functions.size();
    for (const ptx::FunctionId id : functions) progress_.bytes += module_.functions[id].bodyText.size();
    options_.hooks.onProgress(progress_);
  }

  void noteProgress(ptx::FunctionId finished) {
    if (!options_.hooks.onProgress) return;
    const std::lock_guard lock(progressMutex_);
    ++progress_.functionsDone;
    progress_.bytesDone += module_.functions[finished].bodyText.size();
    options_.hooks.onProgress(progress_);
  }

  void checkTarget() const {
    const std::string conflict = targetConflict(architecture_, module_.targetSm, module_.targetSuffix);
    if (!conflict.empty()) throw CompileError(0, conflict);
    if (architecture_.checkOnly) return;
    // A module without code needs no target. CMake recognises nvcc by compiling one for sm_75.
    if (target_ == nullptr && llvm::any_of(module_.functions, [&](const ptx::Function& f) { return hasOwnCode(f); })) {
      // XLA takes the first part to mean that it should try another architecture or another compiler.
      throw CompileError(0, fmt::format("Value '{}' is not defined for option 'gpu-name': ptxas-ng does not generate "
                                        "code for this architecture yet",
                                        options_.architecture));
    }
    if (module_.addressSize != 64) {
      throw CompileError(0, "32-Bit compilation is not supported for this architecture; use .address_size 64");
    }
  }

  /// From last to first, as ptxas lists them.
  std::vector<ptx::FunctionId> selectKernels() {
    std::vector<ptx::FunctionId> selected;
    const auto select = [&](ptx::FunctionId id) {
      if (hasOwnCode(module_.functions[id]) && !std::exchange(job(id).selected, true)) selected.push_back(id);
    };
    for (const std::string& name : options_.entries) {
      const ptx::FunctionId id = module_.findFunction(name);
      if (!id.valid()) throw CompileError(0, "Unknown function " + name);
      if (options_.relocatable) continue;
      if (!module_.functions[id].isKernel) log_.reject(fmt::format("Entry function '{}' not found", name));
      select(id);
    }
    const bool all = options_.entries.empty() || options_.relocatable;
    for (size_t index = 0; all && index < jobs_.size(); ++index) select(ptx::FunctionId(index));
    std::reverse(selected.begin(), selected.end());
    return selected;
  }

  void parse(ptx::FunctionId id) {
    Job& own = job(id);
    own.body = std::make_unique<const ptx::Body>(ptx::parseBody(module_, id, own.parseDiagnostics));
    bodies_[id] = own.body.get();
    if (own.parseDiagnostics.failed()) return;
    if (!architecture_.checkOnly) own.parseDiagnostics.append(own.body->whenCompiled);
    if (options_.warnOnDoubles) warnAboutDoubles(*own.body, own.parseDiagnostics);
    if (cubin::generationOf(architecture_.sm).sinceHopper)
      refuseDeviceSynchronize(module_, *own.body, own.parseDiagnostics);
  }

  /// Without a context the kernel is only checked. No other job reads a kernel's body.
  void processKernel(ptx::FunctionId id, const ModuleContext* context) {
    Job& own = job(id);
    if (own.body == nullptr) parse(id);
    if (context != nullptr && own.selected && !own.parseDiagnostics.failed()) {
      own.result = std::make_unique<CompiledKernel>(compileKernel(*context, id));
    }
    if (!module_.functions[id].isKernel) return;
    bodies_[id] = nullptr;
    own.body.reset();
  }

  /// Logs what one pass over the file would have found, in its order. Returns whether the PTX is valid.
  bool logParsing() {
    std::vector<const Diagnostic*> messages;
    for (const Diagnostic& message : moduleDiagnostics_.messages()) messages.push_back(&message);
    for (const Job& each : jobs_) {
      for (const Diagnostic& message : each.parseDiagnostics.messages()) messages.push_back(&message);
    }
    std::stable_sort(messages.begin(), messages.end(), [](const Diagnostic* a, const Diagnostic* b) {
      return a->line - 1 < b->line - 1;  // Those without a line go last.
    });
    for (const Diagnostic* message : messages) log_.add(message->severity, message->line, message->text);
    return llvm::none_of(messages, [](const Diagnostic* message) { return message->severity >= Severity::Error; });
  }

  std::vector<CompiledKernel*> resultsOf(std::span<const ptx::FunctionId> functions) {
    std::vector<CompiledKernel*> results;
    for (const ptx::FunctionId id : functions) results.push_back(job(id).result.get());
    return results;
  }

  void linkItself(const ModuleContext& context, std::span<const ptx::FunctionId> functions, cubin::ModuleData& data) {
    if (llvm::any_of(functions, [&](ptx::FunctionId id) { return job(id).result->diagnostics.failed(); })) return;
    Diagnostics diagnostics;
    linkProgram(context, resultsOf(functions), data, diagnostics);
    log_.add(diagnostics);
  }

  void logKernels(std::span<const ptx::FunctionId> kernels, const cubin::ModuleData& data) {
    phases::Report times;
    for (const ptx::FunctionId id : kernels) {
      CompiledKernel& kernel = *job(id).result;
      log_.addText(std::exchange(kernel.phaseReport.dumps, {}));
      log_.add(kernel.diagnostics);
      if (!kernel.diagnostics.failed()) warnAboutResources(kernel, options_, log_);
      times.addTimes(kernel.phaseReport);
    }
    for (const ptx::FunctionId id : llvm::reverse(kernels)) {
      for (phases::History& history : job(id).result->phaseReport.histories)
        options_.hooks.onHistory(std::move(history));
    }
    if (log_.failed()) return;
    if (options_.verbose) {
      reportModule(data, log_);
      for (const ptx::FunctionId id : kernels) reportKernel(*job(id).result, *target_, log_);
    }
    for (const ptx::FunctionId id : llvm::reverse(kernels))
      reportExplanation(*job(id).result, options_, *target_, log_);
    if (options_.timePhases) log_.addText(phases::formatTimes(times));
  }

  Rope writeCubin(std::span<const ptx::FunctionId> kernels, cubin::ModuleData data) {
    // Options such as -v and the thread count are left out, so that they give the same bytes.
    std::string recorded =
        fmt::format("-arch {} -O {} -fmad {}", options_.architecture, options_.level(), options_.fuseMultiplyAdd);
    cubin::ModuleDescription description{.sm = architecture_.sm,
                                         .accelerated = architecture_.suffix == 'a',
                                         .relocatable = options_.relocatable && !options_.linksItself,
                                         .extensible = options_.extensible,
                                         .positionIndependent = options_.positionIndependent() || options_.linksItself,
                                         .errorsVisibleAtExit = options_.errorsVisibleAtExit,
                                         .independentTextures = module_.independentTextures,
                                         .sourceSm = module_.targetSm,
                                         .parameterBase = target_ != nullptr ? target_->constants.parameters : 0,
                                         .toolName = std::string(kToolName),
                                         .toolRelease = std::string(kToolkitRelease),
                                         .toolBuild = fmt::format("Build {} {}", kToolName, version()),
                                         .toolOptions = std::move(recorded),
                                         .data = std::move(data)};
    description.kernels.reserve(kernels.size());
    for (const ptx::FunctionId id : kernels) description.kernels.push_back(std::move(job(id).result->description));
    cubin::ObjectLinks links;
    if (options_.relocatable) links.functions = describeFunctions(module_, description.data);
    for (const ptx::FunctionId id : kernels) links.code.push_back(std::move(job(id).result->links));
    if (options_.relocatable) numberAddressSlots(links, description.data[cubin::DataKind::Addresses]);
    addDebugData(module_, options_, resultsOf(kernels), description, links.code);
    Rope file = options_.relocatable ? cubin::writeObject(description, links) : cubin::writeInParts(description);
    for (cubin::KernelDescription& kernel : description.kernels) file.keep(std::move(kernel.machine.code));
    return file;
  }

  Options options_;
  const Architecture architecture_;
  const target::Target* const target_;
  Diagnostics moduleDiagnostics_;
  const ptx::Module module_;
  Log log_;
  std::vector<Job> jobs_;
  lower::Bodies bodies_;
  std::mutex progressMutex_;
  Progress progress_;
};

}  // namespace

std::vector<uint32_t> acceptedPtxVersions() {
  std::vector<uint32_t> versions;
  for (uint32_t version = 10; version < 200; ++version) {
    Diagnostics diagnostics;
    ptx::parseModule(fmt::format(".version {}.{}\n.target sm_10\n", version / 10, version % 10), "", diagnostics);
    if (!diagnostics.failed()) versions.push_back(version);
  }
  return versions;
}

CompileResult compileModule(std::string_view text, std::string_view fileName, const Options& options) {
  return compileInputs(std::array{ptx::Input{fileName, text}}, options);
}

CompileResult compileInputs(std::span<const ptx::Input> inputs, const Options& options) {
  throwOnLlvmFailures();
  return Compilation(inputs, options).run();
}

}  // namespace ptxng::driver
