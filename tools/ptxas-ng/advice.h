// Where a message points, and what would probably fix it. Messages keep ptxas's words, so these decide.
#pragma once

#include <llvm/ADT/StringRef.h>

#include <string>

#include "ptx/module.h"
#include "support/diagnostics.h"

namespace ptxng::cli {

struct Advice {
  uint32_t line = 0;        ///< The physical line to show, or 0.
  llvm::StringRef text;     ///< That line.
  llvm::StringRef culprit;  ///< A part of `text`, perhaps an empty one.
  std::string fix;
};

Advice adviseOn(const ptx::Module& module, const Diagnostic& message);
/// For a command line that was refused. Empty if there is nothing to add.
std::string adviseOnUsage(llvm::StringRef message);

}  // namespace ptxng::cli
