#include "driver/warpgroup_notes.h"

#include <fmt/core.h>
#include <llvm/ADT/StringSet.h>

namespace ptxng::driver {
namespace {

std::string describeLoss(const ori::AddedWait& wait, std::string_view function) {
  using enum ori::AddedWait::Cause;
  const auto serialized = [&](int code, std::string_view reason) {
    return fmt::format(
        "(C{}) Potential Performance Loss: wgmma.mma_async instructions are serialized due to {} in the function '{}'",
        code, reason, function);
  };
  switch (wait.cause) {
    case Call:
      return serialized(7510, "wgmma pipeline crossing function boundary at a function call");
    case Spill:
      return serialized(7511, "insufficient register resources for the wgmma pipeline");
    case Unoptimized:
      return serialized(7511, "optimization level 0");
    case Regrouped:
      return fmt::format(
          "(C7519) warpgroup.arrive is injected in around line {} by compiler to allow use of registers in GMMA in "
          "function '{}'",
          wait.line, function);
    default:
      return fmt::format(
          "(C7517) warpgroup.wait is injected in around line {} by compiler to allow use of registers defined by GMMA "
          "in function '{}'",
          wait.line, function);
  }
}

std::string_view describeLoss(ori::IgnoredChanges reason) {
  switch (reason) {
    case ori::IgnoredChanges::Relocatable:
      return "(C7504) Potential Performance Loss: 'setmaxnreg' ignored to maintain compatibility across compilation "
             "units.";
    case ori::IgnoredChanges::Call:
      return "(C7506) Potential Performance Loss: 'setmaxnreg' ignored to maintain compatibility into 'extern' call.";
    case ori::IgnoredChanges::UnknownCount:
      return "(C7508) Potential Performance Loss: 'setmaxnreg' ignored; unable to determine register count at entry.";
    default:
      return "(C7507) Potential Performance Loss: 'setmaxnreg' ignored to maintain minimum register requirements.";
  }
}

}  // namespace

void noteWarpgroupLosses(const ori::Function& fn, Diagnostics& diagnostics) {
  if (fn.resources.ignoredChanges != ori::IgnoredChanges::None) {
    constexpr std::string_view kForDebugging =
        "(C7505) Potential Performance Loss: 'setmaxnreg' ignored to allow debugging.";
    diagnostics.report(Severity::Info, 0,
                       std::string(fn.options.debug ? kForDebugging : describeLoss(fn.resources.ignoredChanges)));
  }
  llvm::StringSet<> said;
  for (ori::AddedWait wait : fn.code.addedWaits) {
    wait.line = fn.ptxLine(wait.line);
    std::string text = describeLoss(wait, fn.name);
    if (said.insert(text).second) diagnostics.report(Severity::Info, 0, std::move(text));
  }
}

}  // namespace ptxng::driver
