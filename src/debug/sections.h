// Makes all debug sections of a cubin but `.debug_frame`. See docs/debug-information.md.
#pragma once

#include <span>

#include "cubin/object.h"
#include "debug/line_tables.h"

namespace ptxng::debug {

enum class Level : uint8_t {
  IfLocated,  ///< Line tables, if any function has a `.loc`.
  Lines,
  Full,
};

/// `code` and `links` have an entry for each of `description.kernels`.
/// Throws CompileError if the PTX's sections ask for a distance that only the loader knows.
cubin::DebugData makeSections(const ptx::Module& module, Level level, const cubin::ModuleDescription& description,
                              std::span<const CodeSection> code, std::span<const cubin::FunctionLinks> links);

}  // namespace ptxng::debug
