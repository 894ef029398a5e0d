// The second image of a cubin for sm_100 and later.
#pragma once

#include "cubin/elf_builder.h"
#include "cubin/generation.h"

namespace ptxng::cubin {

/// Adds the twins of a finished module's sections and its second symbol table. The module must have no code, since
/// the code of that image has an encoding of its own.
void addSecondImage(ElfBuilder& builder, const Generation& generation);

}  // namespace ptxng::cubin
