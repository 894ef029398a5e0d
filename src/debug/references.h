// Gives values and relocations to the names in the PTX's own sections.
#pragma once

#include <span>
#include <vector>

#include "cubin/object.h"
#include "debug/line_tables.h"

namespace ptxng::debug {

/// Completes those of `sections` that are copies of the module's. The other arguments are as for `makeSections`.
void resolveReferences(const ptx::Module& module, const cubin::ModuleDescription& description,
                       std::span<const CodeSection> code, std::span<const cubin::FunctionLinks> links,
                       std::vector<cubin::DebugSection>& sections);

}  // namespace ptxng::debug
