// The two DWARF line tables, one to the source and one to the PTX, and the copy of the PTX.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include <span>
#include <string_view>
#include <vector>

#include "cubin/debug_data.h"
#include "debug/function_info.h"

namespace ptxng::debug {

/// A section of code. Relocations name it by its position among the others.
struct CodeSection {
  std::span<const FunctionInfo> functions;
  uint32_t size = 0;
};

/// `offsetOf` gives the place of a name in `.debug_str`.
cubin::DebugSection sourceLineTable(const ptx::Module& module, std::span<const CodeSection> code,
                                    llvm::function_ref<uint64_t(const InlinedName&)> offsetOf);

/// `textName` is that of the section with the PTX in an object, and empty otherwise.
cubin::DebugSection ptxLineTable(std::span<const CodeSection> code, std::string_view textName);

/// The lines of `text` without indentation, each ending in a NUL. Comments and debug data leave empty ones.
std::vector<uint8_t> ptxLineTexts(std::string_view text);

}  // namespace ptxng::debug
