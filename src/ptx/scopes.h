// The names of one body, in nested scopes.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <optional>
#include <vector>

#include "ptx/body.h"
#include "ptx/name_table.h"

namespace ptxng::ptx {

/// What a name stands for.
struct Meaning {
  Operand operand;
  uint8_t vectorSize = 1;  ///< Of a register, whose components have the ids from operand.reg() on.
};

class Scopes {
 public:
  /// `textSize` bounds the memory that families such as `%r<N>` may take before they are used.
  Scopes(Body& body, size_t textSize) : body_(body), denseBudget_(textSize + 1024) {}

  void open() {
    scopeStarts_.push_back({static_cast<uint32_t>(bindings_.size()), static_cast<uint32_t>(uses_.size())});
  }
  void close();
  size_t depth() const { return scopeStarts_.size(); }

  /// These return false if the innermost scope has the name already.
  bool bind(std::string_view name, const Operand& operand);
  bool declare(Variable&& variable);
  bool declareFamily(const Variable& pattern, uint32_t count);

  /// How many families a search may have to pass after the one that was declared last.
  uint32_t widerFamilies() const { return bindings_.back().widerCount; }

  /// Registers and members of families get their ids when they are first found.
  bool find(std::string_view name, Meaning& meaning);
  /// A quick `find` of the name that `text` starts with, if that is a short one such as `%rd12` and in a family of
  /// scalar registers. Returns its length, or 0 for any other.
  size_t findRegister(std::string_view text, Operand& operand);

  /// Notes a use of a label, which may be defined further down. Returns the number of the use.
  uint32_t useLabel(std::string_view name, uint32_t line);

  struct LabelUse {
    uint32_t name;
    uint32_t line;
    uint32_t previous;  ///< The use before it of the same name that still has no label.
    LabelId label;
  };
  const std::vector<LabelUse>& labelUses() const { return uses_; }
  std::string_view nameOf(const LabelUse& use) const { return names_.nameAt(use.name); }

 private:
  static constexpr uint32_t kNone = ~0U;

  struct Name {
    uint32_t binding = kNone;
    uint32_t family = kNone;  ///< The binding of `name<N>`.
    uint32_t openUse = kNone;
    bool hasNumbered = false;   ///< Some name that is this one plus digits was bound on its own.
    uint32_t numbered = kNone;  ///< The latest such binding, while its scope is open.
    uint64_t leastNumber = 0;   ///< Among those of its scope.
  };

  struct Binding {
    uint32_t name = 0;
    uint32_t stem = kNone;  ///< The name without its final digits, if it has any.
    uint32_t shadowed = kNone;
    Meaning meaning;
    bool isFamily = false;
    uint32_t count = 0;
    uint32_t wider = kNone;  ///< The nearest family that it shadows and that has more members.
    uint32_t widerCount = 0;
    uint32_t serial = 0;          ///< Unlike a binding's index, it is not used again after the scope closes.
    uint32_t firstDense = kNone;  ///< Where denseMembers_ has the family's ids; kNone if sparseMembers_ does.
    uint32_t pattern = kNone;     ///< For a family that is not of registers, its entry in patterns_.
  };

  struct ScopeStart {
    uint32_t binding;
    uint32_t use;
  };

  bool isInnermost(uint32_t binding) const { return binding != kNone && binding >= scopeStarts_.back().binding; }
  uint32_t familyWith(const Name& stem, uint64_t number) const;
  uint32_t memberOf(const Binding& family, uint32_t number);
  uint32_t addRegister(std::string_view name, uint32_t number, const Meaning& meaning);

  Body& body_;
  NameTable<Name> names_;
  std::vector<Binding> bindings_;
  std::vector<ScopeStart> scopeStarts_;
  std::vector<LabelUse> uses_;
  std::vector<Variable> patterns_;
  std::vector<uint32_t> denseMembers_;
  llvm::DenseMap<std::pair<uint32_t, uint32_t>, uint32_t> sparseMembers_;
  size_t denseBudget_;
  uint32_t familyCount_ = 0;
};

}  // namespace ptxng::ptx
