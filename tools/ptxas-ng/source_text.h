// A loose reading of PTX text that did not parse, good enough to give advice.
#pragma once

#include <llvm/ADT/StringRef.h>

#include <vector>

#include "ptx/module.h"

namespace ptxng::cli {

/// Without its line end. `number` counts from 1.
llvm::StringRef lineOf(const ptx::Module& module, uint32_t number);

/// Names with the dotted words that touch them, and each other character on its own. Comments are left out.
std::vector<llvm::StringRef> tokensOf(llvm::StringRef text);

struct Declared {
  llvm::StringRef name;
  llvm::StringRef type;  ///< Without its dot. Empty for a label.
  uint32_t count = 0;    ///< 9 for `%r<9>`.

  bool covers(llvm::StringRef used) const {
    uint32_t number = 0;
    return count == 0 ? used == name : used.consume_front(name) && !used.getAsInteger(10, number) && number < count;
  }
};

/// What the function around this line declares, its parameters included.
std::vector<Declared> declarationsAround(const ptx::Module& module, uint32_t line);

}  // namespace ptxng::cli
