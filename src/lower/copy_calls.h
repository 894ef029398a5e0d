// From sm_120 on, only functions of the driver's copy in bulk from global memory to another block.
#pragma once

#include <string>

#include "ptx/body.h"
#include "target/target.h"

namespace ptxng::lower {

/// The most that such a call passes on the stack.
inline constexpr uint32_t kCopyArgumentBytes = 16;

/// False only if the body, which need not have been parsed, calls none of them.
bool mayCopyThroughDriver(const ptx::Function& function, const target::Target* target);

/// The name of the function that `instr` may call on such a chip; empty if it is no such instruction.
std::string copyService(const ptx::Instr& instr);

/// Its result and parameters, as the call graph of an object spells them; empty for any other function.
std::string copyPrototype(std::string_view service);

}  // namespace ptxng::lower
