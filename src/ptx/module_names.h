// What the parsers of a module's bodies share.
#pragma once

#include <deque>
#include <string>

#include "ptx/module.h"
#include "ptx/name_table.h"
#include "ptx/signatures.h"

namespace ptxng::ptx {

struct ModuleSymbol {
  Base base = Base::None;  ///< ModuleVariable or Function.
  uint32_t index = 0;
  const char* declaredAt = nullptr;  ///< Text before this place cannot name it.
};

class ModuleNames {
 public:
  NameTable<ModuleSymbol> symbols;
  std::deque<std::string> madeUp;  ///< The names that `x<3>` declares, which the text does not hold.
  mutable SpellingCache spellings;
};

}  // namespace ptxng::ptx
