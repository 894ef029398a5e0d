#include "ptx/scopes.h"

#include <algorithm>

#include "ptx/scanner.h"

namespace ptxng::ptx {
namespace {

struct NumberedName {
  std::string_view stem;
  uint64_t number = 0;
};

NumberedName splitNumber(std::string_view name) {
  constexpr uint64_t kTooLarge = uint64_t{1} << 32;
  NumberedName split{name};
  uint64_t weight = 1;
  while (inClass(split.stem.back(), kDigit)) {  // A name never starts with a digit.
    split.number += weight * static_cast<uint64_t>(split.stem.back() - '0');
    weight = std::min(weight * 10, kTooLarge);
    split.stem.remove_suffix(1);
  }
  return split;
}

}  // namespace

void Scopes::close() {
  for (; bindings_.size() > scopeStarts_.back().binding; bindings_.pop_back()) {
    const Binding& binding = bindings_.back();
    Name& name = names_[binding.name];
    (binding.isFamily ? name.family : name.binding) = binding.shadowed;
    if (binding.stem != kNone) names_[binding.stem].numbered = kNone;
    if (!binding.meaning.operand.is(OperandKind::Label)) continue;
    // Only now is it known that no nearer label of this name follows a use.
    for (uint32_t& open = name.openUse; open != kNone && open >= scopeStarts_.back().use; open = uses_[open].previous) {
      uses_[open].label = binding.meaning.operand.label();
    }
  }
  scopeStarts_.pop_back();
}

uint32_t Scopes::familyWith(const Name& stem, uint64_t number) const {
  uint32_t family = stem.family;
  while (family != kNone && number >= bindings_[family].count) family = bindings_[family].wider;
  return family;
}

bool Scopes::bind(std::string_view name, const Operand& operand) {
  bool isNew = true;
  Binding binding;
  if (const NumberedName split = splitNumber(name); split.stem.size() < name.size()) {
    binding.stem = names_.intern(HashedName(split.stem));
    Name& stem = names_[binding.stem];
    stem.leastNumber = isInnermost(stem.numbered) ? std::min(stem.leastNumber, split.number) : split.number;
    stem.numbered = static_cast<uint32_t>(bindings_.size());
    stem.hasNumbered = true;
    isNew = !isInnermost(familyWith(stem, split.number));
  }
  binding.name = names_.intern(HashedName(name));
  binding.shadowed = names_[binding.name].binding;
  binding.meaning.operand = operand;
  names_[binding.name].binding = static_cast<uint32_t>(bindings_.size());
  bindings_.push_back(binding);
  return isNew && !isInnermost(binding.shadowed);
}

bool Scopes::declare(Variable&& variable) {
  const std::string_view name = variable.name;
  if (variable.space != Space::Reg) {
    const VariableId id = body_.variables.add(std::move(variable));
    return bind(name, {.kind = OperandKind::Symbol, .base = Base::BodyVariable, .index = id.index()});
  }
  const bool isNew =
      bind(name, {.kind = OperandKind::Register, .base = Base::Register, .type = variable.type, .index = kNone});
  bindings_.back().meaning.vectorSize = variable.vectorSize;
  return isNew;
}

bool Scopes::declareFamily(const Variable& pattern, uint32_t count) {
  Binding binding;
  binding.name = names_.intern(HashedName(pattern.name));
  binding.shadowed = names_[binding.name].family;
  binding.isFamily = true;
  binding.count = count;
  binding.wider = familyWith(names_[binding.name], count);
  if (binding.wider != kNone) binding.widerCount = bindings_[binding.wider].widerCount + 1;
  if (pattern.space == Space::Reg) {
    binding.meaning = {{.kind = OperandKind::Register, .base = Base::Register, .type = pattern.type},
                       pattern.vectorSize};
  } else {
    binding.meaning.operand = {.kind = OperandKind::Symbol, .base = Base::BodyVariable};
    binding.pattern = static_cast<uint32_t>(patterns_.size());
    patterns_.push_back(pattern);
  }
  binding.serial = familyCount_++;
  if (count <= denseBudget_ - denseMembers_.size()) {
    binding.firstDense = static_cast<uint32_t>(denseMembers_.size());
    denseMembers_.resize(denseMembers_.size() + count, kNone);
  }
  Name& stem = names_[binding.name];
  stem.family = static_cast<uint32_t>(bindings_.size());
  bindings_.push_back(binding);
  return !isInnermost(binding.shadowed) && !(isInnermost(stem.numbered) && stem.leastNumber < count);
}

uint32_t Scopes::addRegister(std::string_view name, uint32_t number, const Meaning& meaning) {
  const auto first = static_cast<uint32_t>(body_.registers.size());
  for (uint8_t component = 0; component < meaning.vectorSize; ++component) {
    body_.registers.add({.name = name, .number = number, .type = meaning.operand.type, .component = component});
  }
  return first;
}

uint32_t Scopes::memberOf(const Binding& family, uint32_t number) {
  uint32_t& id = family.firstDense != kNone ? denseMembers_[family.firstDense + number]
                                            : sparseMembers_.try_emplace({family.serial, number}, kNone).first->second;
  if (id == kNone) {
    id = family.pattern == kNone ? addRegister(names_.nameAt(family.name), number, family.meaning)
                                 : body_.variables.add(patterns_[family.pattern]).index();
  }
  return id;
}

bool Scopes::find(std::string_view name, Meaning& meaning) {
  const NumberedName split = splitNumber(name);
  const Name* entry = names_.find(HashedName(split.stem));
  if (entry == nullptr) return false;
  uint32_t found = entry->binding;
  if (split.stem.size() < name.size()) {
    const Name* whole = entry->hasNumbered ? names_.find(HashedName(name)) : nullptr;
    found = whole != nullptr ? whole->binding : kNone;
    const uint32_t family = familyWith(*entry, split.number);
    if (family != kNone && (found == kNone || family > found)) {
      meaning = bindings_[family].meaning;
      meaning.operand.index = memberOf(bindings_[family], static_cast<uint32_t>(split.number));
      return true;
    }
  }
  if (found == kNone) return false;
  Meaning& bound = bindings_[found].meaning;
  if (bound.operand.index == kNone) bound.operand.index = addRegister(name, Register::kUnnumbered, bound);
  meaning = bound;
  return true;
}

uint32_t Scopes::useLabel(std::string_view name, uint32_t line) {
  const auto number = static_cast<uint32_t>(uses_.size());
  const uint32_t index = names_.intern(HashedName(name));
  Name& entry = names_[index];
  if (isInnermost(entry.binding) && bindings_[entry.binding].meaning.operand.is(OperandKind::Label)) {
    uses_.push_back({index, line, kNone, bindings_[entry.binding].meaning.operand.label()});
  } else {
    uses_.push_back({index, line, entry.openUse, LabelId()});
    entry.openUse = number;
  }
  return number;
}

}  // namespace ptxng::ptx
