// Checks the parts of a container that follow from its code against that code.
#pragma once

#include <string>
#include <vector>

#include "cubin/reader.h"

namespace ptxng::diff {

/// Segments, the address bank and the call graph.
std::vector<std::string> findInconsistencies(const cubin::File& file);

/// Offset lists, counts and relocations. Code that we cannot decode only has its offsets checked for range.
std::vector<std::string> findInconsistencies(const cubin::File& file, const cubin::Kernel& kernel);

/// Whether a register holds the number of some barrier, so that the kernel must declare all that it could name.
bool picksBarriersAtRunTime(const cubin::File& file, const cubin::Kernel& kernel);

}  // namespace ptxng::diff
