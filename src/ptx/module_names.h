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
  const char* declaredAt = nullptr;      ///< Text before this place cannot name it.
  const ModuleSymbol* hidden = nullptr;  ///< What the name means in an earlier input, which keeps it to itself.
};

class ModuleNames {
 public:
  NameTable<ModuleSymbol> symbols;
  std::deque<std::string> madeUp;  ///< Text that no input holds, such as the names that `x<3>` declares.
  std::deque<ModuleSymbol> hidden;
  mutable SpellingCache spellings;
};

/// Without a byte order mark and final NULs.
std::string_view withoutPadding(std::string_view text);
/// Adds the header and the declarations of one input, which starts at `line`. Returns false after a fatal message.
bool parseText(Module& module, ModuleNames& names, std::string_view text, uint32_t line, Diagnostics& diagnostics);

}  // namespace ptxng::ptx
