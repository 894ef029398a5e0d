// Which PTX registers hold variables of the source, and between which labels, according to the PTX's own DWARF.
#pragma once

#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>

#include <string>
#include <string_view>
#include <vector>

#include "ptx/body.h"

namespace ptxng::debug {

/// A register that a debugger will ask for between two positions in `Body::instrs`.
struct Scope {
  ptx::RegId reg;
  uint32_t begin = 0;
  uint32_t end = 0;
};

struct ScopeMember {
  std::string reg;
  std::string_view endLabel;
};
using MembersByLabel = llvm::StringMap<llvm::SmallVector<ScopeMember, 1>>;

class Scopes {
 public:
  /// DWARF that cannot be read gives no scopes from there on. Variables are then known only until their last use.
  explicit Scopes(const ptx::Module& module);

  /// Sorted by `begin`.
  std::vector<Scope> of(const ptx::Body& body) const;
  /// Whether a section takes the address of a variable or parameter of that name.
  bool names(std::string_view variable) const { return symbols_.contains(variable); }

 private:
  MembersByLabel byFirstLabel_;
  llvm::StringSet<> symbols_;
};

/// That of the whole vector, for a component of one.
std::string registerName(const ptx::Register& reg);

}  // namespace ptxng::debug
