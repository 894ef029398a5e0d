// Before sm_90, a texture or surface instruction takes its handle in an ordinary register or from a bank.
#pragma once

#include "ori/builder.h"

namespace ptxng::opt {

/// Gives one of the instructions of ori/handles.h, whose handle includes the sampler, the machine's sources.
void placePackedHandle(ori::Builder& builder, ori::Instr& instr);

}  // namespace ptxng::opt
