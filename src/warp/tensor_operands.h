// The instructions of tensor memory that have results or ordinary sources besides one uniform operand.
#pragma once

#include <vector>

#include "ori/builder.h"

namespace ptxng::warp {

constexpr bool hasTensorOperand(const ori::Instr& instr) {
  using enum ori::Opcode;
  return instr.opcode == LDTM || instr.opcode == STTM || instr.opcode == TCATOMSWS;
}

/// After allocation: appends the machine's instructions for `instr` to `code`, which `builder` fills.
void emitWithTensorOperand(ori::Builder& builder, std::vector<ori::Instr*>& code, ori::Instr& instr);

}  // namespace ptxng::warp
