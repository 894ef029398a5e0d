// What legalisation does for targets other than sm_90.
#pragma once

#include "ori/function.h"

namespace ptxng::opt {

void replaceLackingInstructions(ori::Function& fn);

/// Lets `instr` take one source straight from a constant bank. Returns whether its second source, an immediate, must
/// make room by going to a register.
bool readBankDirectly(const ori::Function& fn, ori::Instr& instr);

}  // namespace ptxng::opt
