// What `.reqntid` fixes need not be read.
#include "mercury/codec.h"
#include "opt/passes.h"
#include "ori/builder.h"

namespace ptxng::opt {

void replaceLaunchConstants(ori::Function& fn) {
  if (!fn.resources.exactThreads) return;
  std::vector<ori::Instr*> unused;
  ori::Builder builder(fn, unused);
  const auto knownResult = [&](const ori::Instr& instr) -> std::optional<uint32_t> {
    const bool readsBank = instr.is(ori::Opcode::LDC) && instr.mods.empty() &&
                           instr.use(0).is(target::kParameterBank) && instr.use(1).is(0);
    if (!readsBank && !instr.is(ori::Opcode::S2R)) return std::nullopt;
    for (uint32_t axis = 0; axis < 3; ++axis) {
      constexpr std::array<std::string_view, 3> kIndices = {"SR_TID.X", "SR_TID.Y", "SR_TID.Z"};
      const uint32_t extent = fn.resources.maxThreads[axis];
      if (readsBank && instr.offset == static_cast<int32_t>(fn.target->constants.blockSize + 4 * axis)) return extent;
      if (!readsBank && extent == 1 &&
          mercury::specialRegisterName(fn.target->isa(), static_cast<uint8_t>(instr.use(0).bits)) == kIndices[axis])
        return 0;
    }
    return std::nullopt;
  };
  for (const ori::Block& block : fn.blocks) {
    for (ori::Instr* instr : block.instrs) {
      if (const std::optional<uint32_t> known = knownResult(*instr)) {
        builder.rewrite(*instr, ori::Opcode::MOV, {}, {ori::imm(*known)});
        instr->offset = 0;
      }
    }
  }
}

}  // namespace ptxng::opt
