#include "ptx/scopes.h"

#include <algorithm>
#include <bit>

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

constexpr uint64_t kEachByte = 0x0101010101010101;
constexpr uint64_t kHighBits = 0x80 * kEachByte;

/// The high bit of each of eight characters that is no digit.
uint64_t nonDigits(uint64_t characters) {
  const uint64_t values = characters ^ '0' * kEachByte;
  return (values | ((values & ~kHighBits) + (0x80 - 10) * kEachByte)) & kHighBits;
}

/// Of eight digits or null bytes, the first in the lowest byte. Neighbours are joined three times.
uint32_t valueOfDigits(uint64_t digits) {
  digits = (digits & 0x0f * kEachByte) * (10 << 8 | 1) >> 8;
  digits = (digits & 0x00ff00ff00ff00ff) * (100 << 16 | 1) >> 16;
  return (digits & 0x0000ffff0000ffff) * (uint64_t{10000} << 32 | 1) >> 32;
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

size_t Scopes::findRegister(std::string_view text, Operand& operand) {
  if (text.size() < 2 * sizeof(uint64_t)) return 0;
  const uint64_t start = HashedName::load(text.data());
  const size_t stemSize = std::countr_zero(~nonDigits(start) & kHighBits) / 8;
  if (stemSize == 0 || stemSize == 8) return 0;
  const uint64_t digits = HashedName::load(&text[stemSize]);
  const size_t digitCount = std::countr_zero(nonDigits(digits)) / 8;
  if (digitCount == 0 || digitCount == 8 || inClass(text[stemSize + digitCount], kNamePart)) return 0;
  // What is no name, such as `%a, %r`, is not in the table.
  const Name* stem = names_.find(HashedName(text.substr(0, stemSize), start));
  if (stem == nullptr || stem->hasNumbered) return 0;
  const uint32_t number = valueOfDigits(digits << (64 - 8 * digitCount));
  const uint32_t family = familyWith(*stem, number);
  if (family == kNone) return 0;
  const Meaning& meaning = bindings_[family].meaning;
  if (!meaning.operand.is(OperandKind::Register) || meaning.vectorSize != 1) return 0;
  operand = meaning.operand;
  operand.index = memberOf(bindings_[family], number);
  return stemSize + digitCount;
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
