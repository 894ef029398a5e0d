#pragma once

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/raw_ostream.h>

#include <string>
#include <string_view>

#include "explain/explanation.h"

namespace ptxng::explain {

/// Every string of an explanation passes through this on its way into a page.
inline std::string escaped(std::string_view text) {
  std::string result;
  llvm::raw_string_ostream out(result);
  llvm::printHTMLEscaped(text, out);
  return result;
}

/// An `<svg>` and its legend, for the classes that the page's style sheet defines.
std::string drawPlot(const Plot& plot);

}  // namespace ptxng::explain
