// What the parsers of a module's bodies share.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <deque>
#include <mutex>
#include <string>
#include <tuple>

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

/// A `.target` inside a body holds from there on, in later functions too.
struct Retargeting {
  const char* from = nullptr;
  Module header;
  mutable SpellingCache spellings;
};

/// File, line and column.
using SourcePlace = std::tuple<uint32_t, uint32_t, uint32_t>;

class ModuleNames {
 public:
  NameTable<ModuleSymbol> symbols;
  std::deque<std::string> madeUp;  ///< Text that no input holds, such as the names that `x<3>` declares.
  std::deque<ModuleSymbol> hidden;
  mutable SpellingCache spellings;
  NameTable<uint32_t> sectionLabels;  ///< Their lines.
  /// Where each directive starts and ends that stands in a body but belongs to the module.
  llvm::DenseMap<const char*, const char*> hoisted;
  std::deque<Retargeting> retargetings;  ///< Empty, or starting with the header's target.
  mutable std::once_flag placesListed;
  mutable llvm::DenseMap<SourcePlace, const char*> places;  ///< The first `.loc` of each, listed on demand.
};

/// Without a byte order mark and final NULs.
std::string_view withoutPadding(std::string_view text);
/// Adds the header and the declarations of one input, which starts at `line`. Returns false after a fatal message.
bool parseText(Module& module, ModuleNames& names, std::string_view text, uint32_t line, Diagnostics& diagnostics);

}  // namespace ptxng::ptx
