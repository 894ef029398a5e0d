// TXD takes two axes and no depth to compare with. From sm_90 on, any other `tex.grad` calls a function of the
// driver's.
#pragma once

#include <string>

#include "ptx/body.h"
#include "target/target.h"

namespace ptxng::lower {

/// The most that such a call passes on the stack, and its alignment.
inline constexpr uint32_t kGradientArgumentBytes = 48;
inline constexpr uint32_t kGradientArgumentAlignment = 16;

/// `target` is null if no code is made.
inline bool callsForGradients(const target::Target* target) {
  return target == nullptr || !target->has(target::Feature::PackedHandles);
}

/// The name of the function that `instr` calls; empty if it is no such instruction.
std::string gradientService(const ptx::Module& module, const ptx::Body& body, const ptx::Instr& instr);

/// Its result and parameters, as the call graph of an object spells them.
std::string gradientPrototype(std::string_view service);

}  // namespace ptxng::lower
