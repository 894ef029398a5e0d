// The cubin's lists of the instructions that involve several lanes.
#include "mercury/codec.h"
#include "warp/passes.h"

namespace ptxng::warp {

void listWarpOperations(ori::Function& fn) {
  using ori::Opcode;
  constexpr uint32_t kNoMaskRegister = ~0U;
  uint32_t address = 0;
  for (const ori::Block& block : fn.blocks) {
    uint32_t mask = kNoMaskRegister;
    for (const ori::Instr* instr : block.instrs) {
      const Opcode opcode = instr->opcode;
      if (opcode == Opcode::WARPSYNC)
        mask = instr->useCount > 0 && instr->use(0).isReg() ? instr->use(0).bits : kNoMaskRegister;
      const bool exchanges = opcode == Opcode::SHFL || opcode == Opcode::VOTE || opcode == Opcode::MATCH ||
                             opcode == Opcode::REDUX || opcode == Opcode::CREDUX;
      const bool synchronizes = opcode == Opcode::WARPSYNC || opcode == Opcode::NOP || opcode == Opcode::BAR;
      if (instr->flags.aligned && (exchanges || synchronizes)) {
        fn.code.warpOperations.push_back(address);
        fn.code.warpMasks.push_back(std::exchange(mask, kNoMaskRegister));
      } else if (exchanges && !(opcode == Opcode::VOTE && instr->use(0) == ori::kTrue)) {  // Not for `activemask`.
        fn.code.warpWide.push_back(address);
      }
      address += mercury::kInstructionBytes;
    }
  }
}

}  // namespace ptxng::warp
