#include "driver/launch_bounds.h"

#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

namespace ptxng::driver {
namespace {

constexpr uint32_t kArchMinRegisters = 32;

class BoundsFinder {
 public:
  BoundsFinder(const ptx::Function& kernel, const Options& options, const target::Target& target,
               Diagnostics& diagnostics)
      : kernel_(kernel), options_(options), target_(target), diagnostics_(diagnostics) {}

  LaunchBounds find(std::optional<uint32_t> globalLimit) {
    findThreads();
    findBlocks();
    const bool optionWins = globalLimit && options_.overrideDirectives;
    const std::optional<uint32_t> stated = optionWins ? globalLimit : statedLimit();
    const uint32_t computed = target_.registersForWarps(warps() * std::max(bounds_.minBlocksPerSm, 1U));

    // A stated limit beats a thread bound, unless .minnctapersm demands a lower one.
    if (stated && (optionWins || bounds_.minBlocksPerSm == 0 || *stated <= computed)) {
      bounds_.registerLimit = *stated;
      bounds_.limitSource = optionWins ? "--maxrregcount" : ".maxnreg (__maxnreg__)";
      if (!optionWins) noteOverride(globalLimit, "of .maxnreg");
    } else if (bounds_.threads != 0) {
      bounds_.registerLimit = computed;
      bounds_.limitSource = "the launch bounds";
      if (bounds_.minBlocksPerSm != 0) noteOverride(globalLimit, "computed using thread count");
    } else {
      bounds_.registerLimit = globalLimit.value_or(target_.maxRegisters);
      bounds_.limitSource = globalLimit ? "--maxrregcount" : "the architecture";
      if (globalLimit) {
        note(fmt::format("Overriding maximum register limit {} for '{}' with  {} of maxrregcount option",
                         target_.maxRegisters + 1, kernel_.name, *globalLimit));
      }
    }
    bounds_.fixesRegisters = stated || bounds_.minBlocksPerSm != 0 || (globalLimit && bounds_.threads == 0);
    return bounds_;
  }

 private:
  uint32_t warps() const { return llvm::divideCeil(bounds_.threads, target::kWarpSize); }

  void findThreads() {
    if (kernel_.reqntid[0] != 0) {
      bounds_.requiredThreads = kernel_.reqntid;
    } else if (kernel_.maxntid[0] != 0 && !(options_.overrideDirectives && options_.maxThreads)) {
      bounds_.maxThreads = kernel_.maxntid;
    } else {
      bounds_.maxThreads = options_.maxThreads;
    }
    const std::optional<cubin::Dim3> extents = bounds_.requiredThreads ? bounds_.requiredThreads : bounds_.maxThreads;
    if (!extents) return;
    const auto [x, y, z] = *extents;
    const uint32_t threads = llvm::SaturatingMultiply(llvm::SaturatingMultiply(x, y), z);
    if (threads <= target_.maxWarpsPerSm * target::kWarpSize) {
      bounds_.threads = threads;
    } else {
      warn(fmt::format(
          "Value of threads per SM for entry {} is out of range. .minnctapersm and .maxntid will be ignored",
          kernel_.name));
    }
  }

  void findBlocks() {
    const bool useOption = kernel_.minnctapersm == 0 || (options_.overrideDirectives && options_.minBlocksPerSm != 0);
    const uint32_t blocks = useOption ? options_.minBlocksPerSm : kernel_.minnctapersm;
    if (blocks == 0) return;
    if (bounds_.threads == 0) {
      if (kernel_.minnctapersm == 0 || bounds_.maxThreads || bounds_.requiredThreads) return;
      diagnostics_.report(Severity::Warning, kernel_.endLine,
                          ".minnctapersm is ignored when neither .maxntid nor .reqntid is specified.");
    } else if (blocks > target_.maxBlocksPerSm) {
      warn(fmt::format("Value of minnctapersm for entry {} is out of range. minnctapersm will be ignored",
                       kernel_.name));
    } else if (blocks * warps() > target_.maxWarpsPerSm) {
      warn(fmt::format("Value of threads per SM for entry {} is out of range. .minnctapersm will be ignored",
                       kernel_.name));
    } else {
      bounds_.minBlocksPerSm = blocks;
    }
  }

  std::optional<uint32_t> statedLimit() {
    if (kernel_.maxnreg == 0) return {};
    if (kernel_.maxnreg > target_.maxRegisters) {
      warn(fmt::format("Too many maxnreg specified for entry {}, will be ignored", kernel_.name));
      return target_.maxRegisters;
    }
    if (kernel_.maxnreg < target_.minRegisterLimit) {
      warn(fmt::format("For entry {} adjusting per thread register count of {} to lower bound of {}", kernel_.name,
                       kernel_.maxnreg, target_.minRegisterLimit));
    }
    return std::max(kernel_.maxnreg, target_.minRegisterLimit);
  }

  void noteOverride(std::optional<uint32_t> globalLimit, std::string_view source) {
    if (!globalLimit) return;
    note(fmt::format("Overriding global maxrregcount {} with entry-specific value {} {}", *globalLimit,
                     bounds_.registerLimit, source));
  }
  void note(std::string text) {
    if (options_.verbose) diagnostics_.report(Severity::Info, 0, std::move(text));
  }
  void warn(std::string text) { diagnostics_.report(Severity::Warning, 0, std::move(text)); }

  const ptx::Function& kernel_;
  const Options& options_;
  const target::Target& target_;
  Diagnostics& diagnostics_;
  LaunchBounds bounds_;
};

}  // namespace

std::optional<uint32_t> registerLimitOf(std::optional<int64_t> option, const target::Target& target,
                                        Diagnostics& diagnostics) {
  if (!option) return {};
  const int64_t count = *option;
  if (count == Options::kFewestRegisters) return kArchMinRegisters;
  if (count == Options::kMostRegisters) return target.maxRegisters;
  if (count < 0 || count > target.maxRegisters) {
    diagnostics.report(Severity::Warning, 0,
                       fmt::format("Too big maxrregcount value specified {}, will be ignored", count));
    return {};
  }
  if (count < target.minRegisterLimit) {
    diagnostics.report(Severity::Warning, 0,
                       fmt::format("For profile {} adjusting per thread register count of {} to lower bound of {}",
                                   target.name, count, target.minRegisterLimit));
  }
  return std::max<uint32_t>(count, target.minRegisterLimit);
}

LaunchBounds launchBounds(const ptx::Function& kernel, const Options& options, std::optional<uint32_t> globalLimit,
                          const target::Target& target, Diagnostics& diagnostics) {
  return BoundsFinder(kernel, options, target, diagnostics).find(globalLimit);
}

}  // namespace ptxng::driver
