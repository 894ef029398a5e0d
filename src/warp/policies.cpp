#include "warp/policies.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "ori/operand_rules.h"

namespace ptxng::warp {

bool PolicyLoader::prepare(ori::Instr& instr, bool converged) {
  // The last pair, which the descriptors of wgmma leave free.
  constexpr uint32_t kFirst = ori::kFirstStagingRegister + ori::kStagingRegisterCount - 2;
  const std::span<ori::Operand> policy = cachePolicyOf(instr);
  bool copied = false;
  for (uint32_t half = 0; half < policy.size(); ++half) {
    const ori::Operand source = policy[half].plain();
    policy[half] = ori::Operand::ofReg(kFirst + half, ori::RegFile::UGpr);
    if (source != held_.at(half)) {
      ori::Instr& copy =
          builder_.emit(source.isImm() ? ori::Opcode::UMOV : ori::Opcode::R2UR, {}, {policy[half]}, {source});
      copy.flags.anchored = copied = true;
      if (source.isReg()) copy.guard() = instr.guard();
      held_.at(half) = copy.isGuarded() ? ori::Operand() : source;
    }
    policy[half].width = half == 0 ? 2 : 0;
  }

  const ori::Effects effects = effectsOf(instr);
  const auto isHeld = [&](ori::Operand def) { return def.isReg() && llvm::is_contained(held_, def.plain()); };
  // Another part of the warp may run, and use the same pair, wherever this one jumps, yields or waits.
  const bool pauses = effects.control || effects.orders || (effects.isVolatile && !effects.mayFault);
  if (pauses || instr.isStaged() || std::ranges::any_of(instr.defs(), isHeld)) forget();
  if (!policy.empty() && !converged) instr.flags.anchored = true;
  return copied;
}

}  // namespace ptxng::warp
