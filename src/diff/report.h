// The three forms of a comparison's result.
#pragma once

#include <llvm/Support/raw_ostream.h>

#include "diff/files.h"

namespace ptxng::diff {

struct TextStyle {
  bool colours = false;
  bool summary = false;  ///< One line for each kernel that differs.
};

void writeText(llvm::raw_ostream& out, const Comparison& comparison, const Options& options, TextStyle style);
/// What `updateGoldens` did to each file.
void writeUpdates(llvm::raw_ostream& out, const Comparison& comparison);
void writeJson(llvm::raw_ostream& out, const Comparison& comparison, const Options& options);
/// One page without scripts or outside resources.
void writeHtml(llvm::raw_ostream& out, const Comparison& comparison, const Options& options);

}  // namespace ptxng::diff
