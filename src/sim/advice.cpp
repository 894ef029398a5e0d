#include "sim/advice.h"

#include <fmt/core.h>

namespace ptxng::sim {

void noteAdvice(const Step& step, const Access& access, uint64_t descriptor) {
  using enum Mod;
  std::string advice;
  for (const Mod mod : {EF, EL, EU, LU, NA, BYPASS, LTC64B, LTC128B, LTC256B, PF1, PF2, PML2, DML2, RML2}) {
    if (step.has(mod)) advice += fmt::format("{} ", spelling(mod));
  }
  if (descriptor != kGlobalDescriptor) advice += fmt::format("policy {:#x} ", descriptor);
  if (advice.empty()) return;
  forLanes(step.lanes, [&](uint32_t lane) {
    // Each compiler lays out its frames and shared memory in its own way.
    const bool global = access.spaceOf(lane) == Space::Global;
    if (global || access.spaceOf(lane) == Space::Local)
      step.device.requests.insert(advice + (global ? fmt::format("at {:#x}", access.address(lane)) : "in the stack"));
  });
}

void controlCache(Step& step) {
  if (!step.device.options.recordsAdvice || step.has(Mod::IVALL) || step.has(Mod::LDCU)) return;
  const Space space = step.op.instruction.mnemonic == Mnemonic::CCTLL ? Space::Local : Space::Generic;
  noteAdvice(step, Access(step, space), kGlobalDescriptor);
}

}  // namespace ptxng::sim
